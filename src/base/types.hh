#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <tuple>
#include <utility>

#include "base/generators.hh"

namespace wp {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i8 = std::int8_t;
using i16 = std::int16_t;
using i32 = std::int32_t;
using i64 = std::int64_t;
using u128 = __uint128_t;
using i128 = __int128_t;

// Core clock cycles since power-on.
using Cycle = u64;
// Later than any real cycle, with room to add latencies and to shift into fixed point.
inline constexpr Cycle never = Cycle{1} << 50;

inline constexpr unsigned page_bits = 12;
inline constexpr u64 page_size = u64{1} << page_bits;
inline constexpr u64 page_mask = page_size - 1;
inline constexpr unsigned line_bits = 6;
inline constexpr u64 line_size = u64{1} << line_bits;
inline constexpr u64 lines_per_page = page_size / line_size;

// Guests compute with virtual addresses, so those are plain integers. Physical ones are not:
// passing a virtual address where a physical one belongs does not compile.
using VirtAddr = u64;

class PhysAddr {
public:
    constexpr PhysAddr() = default;
    constexpr explicit PhysAddr(u64 value) : value_(value) {}

    constexpr u64 value() const { return value_; }
    constexpr u64 frame() const { return value_ >> page_bits; }
    constexpr u64 offset() const { return value_ & page_mask; }
    constexpr u64 line() const { return value_ >> line_bits; }
    constexpr PhysAddr operator+(u64 bytes) const { return PhysAddr{value_ + bytes}; }
    constexpr bool operator==(const PhysAddr&) const = default;

private:
    u64 value_ = 0;
};

constexpr u64 bit(unsigned n) { return u64{1} << n; }
constexpr u64 low_bits(unsigned n) { return n >= 64 ? ~u64{0} : bit(n) - 1; }

template <class T> T load_bytes(const void* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class T> void store_bytes(void* to, const T& value) {
    std::memcpy(to, &value, sizeof value);
}

} // namespace wp
