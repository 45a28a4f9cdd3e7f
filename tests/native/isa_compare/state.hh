#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "arch/x86/state.hh"

namespace wp::test {

// Both sides see a page of code and a page of data here, with nothing mapped around them.
inline constexpr VirtAddr code_page = 0x1000'0000, data_page = 0x1000'4000;
inline constexpr VirtAddr start = code_page + 0x800;
inline constexpr u8 int3 = 0xcc;

// What one instruction starts from, or leaves behind.
struct State {
    std::array<u64, 16> integer{};
    u64 rip = start;
    u64 flags = 0;
    x86::VectorRegisters vectors;
    u32 mxcsr = 0x1f80;
    x86::X87State x87;
    std::array<u8, page_size> data{};
    std::optional<u8> fault;
    VirtAddr fault_address = 0;
};

inline constexpr u64 compared_flags = x86::rflags::status | x86::rflags::df | x86::rflags::ac;

using Code = std::vector<u8>;

bool host_is_intel();
// With `wide`, for its form of 256 bits.
bool host_has(std::string_view mnemonic, bool wide);
void run_on_host(const Code& code, State& state);
void run_in_engine(const Code& code, State& state);

} // namespace wp::test
