#pragma once

// An instruction of AVX shares its row and its body with its twin in SSE. Where SSE reads its
// destination, AVX names one more register. So `vpaddb a, b, c` is held as `paddb a, c`, with `b`
// as its Insn::first_source(). That of any other vector instruction is its operand 0.

#include "arch/x86/table.hh"

namespace wp::x86 {

// Of a shape whose operands are still as the manuals list them.
inline bool names_first_source(const Mnemonic& mnemonic, const Shape& shape) {
    return mnemonic.is_avx() && shape.kind(1) == Kind::Xmm && shape.kind(2) != Kind::None &&
           (shape.kind(2) != Kind::Imm || mnemonic.row->operands[0] == 'm');
}

inline void arrange_as_sse(const Mnemonic& mnemonic, Shape& shape) {
    Insn& insn = shape.insn;
    insn.vex = mnemonic.is_avx();
    insn.wide =
        insn.vex && (std::ranges::count(shape.bytes, sizeof(Wide)) || shape.index_bytes > 16);
    if (names_first_source(mnemonic, shape)) {
        const Kind last = shape.fourth == Kind::Imm ? Kind::Imm : Kind::None;
        insn.kinds = (static_cast<u32>(insn.kind(0)) | static_cast<u32>(insn.kind(2)) << 4 |
                      static_cast<u32>(last) << 8) &
                     0xfff;
        std::swap(insn.reg[1], insn.reg[2]);
        std::swap(shape.bytes[1], shape.bytes[2]);
    } else if (insn.kind(0) == Kind::Xmm && !shape.index_bytes) { // a gather's mask stays there
        insn.reg[2] = insn.reg[0];
    }
}

} // namespace wp::x86
