#pragma once

#include <optional>

#include "arch/x86/cpu.hh"

namespace wp::x86 {

// A GDT or LDT entry. Bases and types are honoured; limits are not, as in 64-bit mode.
class Descriptor {
public:
    explicit Descriptor(u64 bits) : bits_(bits) {}

    u64 bits() const { return bits_; }
    u64 base() const { return (bits_ >> 16 & 0xffffff) | (bits_ >> 56) << 24; }
    u32 limit() const {
        const auto units = static_cast<u32>((bits_ & 0xffff) | (bits_ >> 32 & 0xf0000));
        return bits_ & bit(55) ? units << 12 | 0xfff : units;
    }
    unsigned type() const { return bits_ >> 40 & 31; }
    u8 dpl() const { return bits_ >> 45 & 3; }
    bool present() const { return bits_ & bit(47); }
    bool is_system() const { return !(type() & 16); }
    bool is_code() const { return (type() & 24) == 24; }
    bool conforming() const { return is_code() && type() & 4; }
    bool readable() const { return !is_system() && (!is_code() || type() & 2); }
    bool writable() const { return !is_system() && !is_code() && type() & 2; }
    bool is_64_bit() const { return bits_ & bit(53); }
    bool is_32_bit() const { return bits_ & bit(54); }
    SegmentCache cached() const {
        return {limit(), static_cast<u16>((bits_ >> 40 & 0xf0ff) | present())};
    }

private:
    u64 bits_;
};

// What SYSCALL and SYSRET load without reading a table, at privilege 0.
namespace flat {
inline constexpr u64 code_64 = 0x00af9b000000ffff, code_32 = 0x00cf9b000000ffff,
                     data = 0x00cf93000000ffff;
inline constexpr u64 for_user = u64{3} << 45;
} // namespace flat

constexpr bool is_null(u16 selector) { return selector < 4; }
constexpr u32 error_code_for(u16 selector) { return selector & ~3U; }

// Nothing if the selector is null or lies outside its table.
std::optional<Descriptor> find_descriptor(Cpu& cpu, u16 selector);

// These check, and fault, without changing anything.
Descriptor checked_code_segment(Cpu& cpu, u16 selector, u8 cpl);
Descriptor checked_stack_segment(Cpu& cpu, u16 selector, u8 cpl, bool to_64_bit);

void enter_code_segment(Cpu& cpu, u16 selector, Descriptor descriptor, u8 cpl, u64 offset);
void set_data_segment(Cpu& cpu, SegmentId which, u16 selector, Descriptor descriptor);
void load_data_segment(Cpu& cpu, SegmentId which, u16 selector);
void far_jump(Cpu& cpu, u16 selector, u64 offset);
// For LLDT and LTR: `type` is what the 16-byte descriptor must be.
SystemTable checked_system_segment(Cpu& cpu, u16 selector, unsigned type);

} // namespace wp::x86
