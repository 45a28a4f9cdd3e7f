#pragma once

// The x87 state in the layout of FNSAVE, whose first part is that of FNSTENV.

#include "arch/x86/state.hh"
#include "base/host.hh"

namespace wp::x86 {

struct X87Environment {
    u32 control;
    u32 status;
    u32 tags;
    u32 instruction_pointer;
    u16 code_selector;
    u16 opcode;
    u32 data_pointer;
    u32 data_selector;
};

inline constexpr unsigned x87_environment_bytes = sizeof(X87Environment);
inline constexpr std::size_t packed_float_bytes = 10;

inline u32 tag_of(const Float80& value) {
    const unsigned exponent = value.sign_exponent & 0x7fffU;
    if (exponent == 0 && value.mantissa == 0) return 1;
    return exponent == 0 || exponent == 0x7fff || value.mantissa >> 63 == 0 ? 2 : 0;
}

inline host::X87Image to_image(X87State& x87) {
    constexpr u32 filler = 0xffff0000;
    host::X87Image image{};
    u32 tags = filler;
    for (unsigned n = 0; n < 8; ++n) {
        tags |= (x87.in_use >> n & 1 ? tag_of(x87.physical[n]) : 3) << (2 * n);
        std::memcpy(image.bytes + x87_environment_bytes + n * packed_float_bytes, &x87.st(n),
                    packed_float_bytes);
    }
    store_bytes(image.bytes,
                X87Environment{filler | x87.control, filler | x87.status_word(), tags,
                               static_cast<u32>(x87.instruction_pointer), 0, x87.opcode,
                               static_cast<u32>(x87.data_pointer), filler});
    return image;
}

inline void from_image(X87State& x87, const host::X87Image& image, bool with_registers) {
    const auto environment = load_bytes<X87Environment>(image.bytes);
    x87.set_control(environment.control);
    x87.status = static_cast<u16>(environment.status);
    x87.opcode = environment.opcode & 0x7ff;
    x87.instruction_pointer = environment.instruction_pointer;
    x87.data_pointer = environment.data_pointer;
    x87.in_use = 0;
    for (unsigned n = 0; n < 8; ++n) {
        if ((environment.tags >> (2 * n) & 3) != 3) x87.in_use |= static_cast<u16>(1U << n);
        const u8* packed = image.bytes + x87_environment_bytes + n * packed_float_bytes;
        if (with_registers) x87.st(n) = {load_bytes<u64>(packed), load_bytes<u16>(packed + 8)};
    }
}

} // namespace wp::x86
