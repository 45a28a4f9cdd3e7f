// Generated code for the commonest vector instructions. It uses SSE2 alone, a lane at a time.

#include "jit/x86_64/semantics.hh"

namespace wp::jit {

using x86::Kind;
using enum Operation::Kind;

void Semantics::check_vector_unit() {
    if (std::exchange(unit_checked_[insn().vex], true)) return;
    a.test(at_(cpu_.system.cr0), x86::cr0::ts | (insn().vex ? 0 : x86::cr0::em));
    bail_if(If::Unequal);
    a.test(at_(cpu_.system.cr4), insn().vex ? x86::cr4::osxsave : x86::cr4::osfxsr);
    bail_if(If::Equal);
    if (!insn().vex) return;
    a.test(at_(cpu_.system.xcr0), x86::xcr0::avx);
    bail_if(If::Equal);
}

Address Semantics::lane_of(unsigned number, unsigned lane) const {
    return at_(lane ? cpu_.regs.upper[number] : cpu_.regs.xmm[number]);
}

// The second source goes to XMM2 and XMM3.
void Semantics::load_vector() {
    if (in_memory(1)) place(1);
    for (unsigned lane = 0; lane < lanes(); ++lane)
        a.movups(lane ? xmm3 : xmm2,
                 in_memory(1) ? ptr[memory_ + 16 * lane] : lane_of(insn().reg[1], lane));
}

// To the register of operand 0. It uses XMM3 if there is one lane.
void Semantics::store_vector(const Xbyak::Xmm& low, const Xbyak::Xmm& high) {
    a.movups(lane_of(insn().reg[0], 0), low);
    if (!insn().vex) return;
    if (!insn().wide) a.pxor(xmm3, xmm3);
    a.movups(lane_of(insn().reg[0], 1), insn().wide ? high : xmm3);
}

void Semantics::vector(Operation::Kind kind) {
    check_vector_unit();
    if (kind == MoveLow || kind == MoveDouble) return move_low();
    if (kind == ClearUpper) {
        a.pxor(xmm0, xmm0);
        for (unsigned number = 0; number < 16; ++number) a.movups(lane_of(number, 1), xmm0);
        return;
    }
    if (in_memory(0)) place(0, false, true);
    load_vector();
    switch (kind) {
    case CombineVectors: return combine_vectors();
    case BroadcastByte:
        a.punpcklbw(xmm2, xmm2);
        a.pshuflw(xmm2, xmm2, 0);
        a.pshufd(xmm2, xmm2, 0);
        return store_vector(xmm2, xmm2);
    case GatherSigns:
        a.pmovmskb(edx, xmm2);
        if (insn().wide) {
            a.pmovmskb(eax, xmm3);
            a.shl(eax, 16);
            a.or_(edx, eax);
            host_flags_ = 0;
        }
        return store(rdx);
    default:
        if (!in_memory(0)) return store_vector(xmm2, xmm3);
        a.movups(ptr[memory_], xmm2);
        if (insn().wide) a.movups(ptr[memory_ + 16], xmm3);
    }
}

void Semantics::combine_vectors() {
    for (unsigned lane = 0; lane < lanes(); ++lane) {
        a.movups(lane ? xmm1 : xmm0, lane_of(insn().first_source(), lane));
        const u8 registers = lane ? 0xcb : 0xc2; // XMM1 and XMM3, or XMM0 and XMM2
        for (const u8 part : {u8{0x66}, u8{0x0f}, operations_[index_].opcode, registers})
            a.db(part);
    }
    store_vector(xmm0, xmm1);
}

void Semantics::move_low() {
    if (insn().kind(0) == Kind::Xmm) {
        load(rdx, 1);
        a.movq(xmm0, rdx);
        return store_vector(xmm0, xmm0);
    }
    place(0, false, true);
    a.mov(part(rdx, bytes()), ptr[at_.of(&cpu_.regs.xmm[insn().reg[1]])]);
    store(rdx);
}

} // namespace wp::jit
