#pragma once

#include "base/types.hh"

namespace wp::x86 {

// Bytes of an instruction that hold a number, and decide nothing else unless they are all zero.
struct ConstantField {
    u8 start = 0;
    u8 size = 0;                  // 1 or 4, or 0 if there is none
    bool is_displacement = false; // of a memory operand; otherwise an immediate
};

// Of the commonest instructions in 64-bit mode that have no prefix but REX. It reads three bytes,
// and the field may lie beyond the end of the code.
inline ConstantField constant_field(const u8* bytes) {
    const u8 after_opcode = bytes[0] >> 4 == 4 ? 2 : 1;
    const u8 opcode = bytes[after_opcode - 1];
    const bool wide = after_opcode == 2 && bytes[0] & 8;
    if (after_opcode == 1) {
        if ((opcode & 0xfe) == 0xe8) return {1, 4};              // CALL and JMP
        if (opcode == 0x0f && bytes[1] >> 4 == 8) return {2, 4}; // Jcc
        if (opcode >> 4 == 7 || opcode == 0xeb) return {1, 1};   // their short forms
    }
    if (opcode >> 3 == 0xb8 >> 3 && !wide) return {after_opcode, 4}; // MOV r32, imm32

    const bool has_modrm = (opcode < 0x40 && (opcode & 4) == 0) || opcode == 0x63 ||
                           (opcode >= 0x80 && opcode <= 0x8d) || (opcode & 0xfe) == 0xc6 ||
                           (opcode & 0xf6) == 0xf6;
    if (!has_modrm) return {};
    const unsigned mode = bytes[after_opcode] >> 6, place = bytes[after_opcode] & 7;
    const auto after_modrm = static_cast<u8>(after_opcode + 1);
    if (mode == 3)
        return {after_modrm, u8(opcode == 0x81 || opcode == 0xc7 ? 4 : opcode == 0x83 ? 1 : 0)};
    const u8 size = mode == 1 ? 1 : mode == 2 || place == 5 ? 4 : 0;
    return {static_cast<u8>(after_modrm + (place == 4)), size, true};
}

} // namespace wp::x86
