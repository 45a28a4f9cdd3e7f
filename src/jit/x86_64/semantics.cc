#include "jit/x86_64/semantics.hh"

namespace wp::jit {

using x86::Kind;
using enum Operation::Kind;

Semantics::Semantics(Assembler& assembler, Operations& operations, const x86::Cpu& cpu,
                     const x86::Block& block, Surroundings surroundings)
    : a(assembler), cpu_(cpu), block_(block), at_(rdi, surroundings.origin),
      surroundings_(std::move(surroundings)) {
    for (unsigned n = 0; n < block.count; ++n) operations_[n] = operations.of(block, n);
    find_live_flags();
}

If Semantics::execute(unsigned index) {
    index_ = index;
    const Operation::Kind kind = operations_[index].kind;
    const unsigned width = insn().width;
    switch (kind) {
    case Other:
    case Nothing: break;
    case Add ... Test: binary(kind); break;
    case Increment ... Not: unary(kind); break;
    case Multiply: multiply(); break;
    case ShiftLeft ... RotateRight: shift(kind); break;
    case BitTest:
        load(rdx, 0), load(rax, 1);
        a.bt(part(rdx, bytes()), part(rax, bytes()));
        a.setc(at_(cpu_.regs.flags.cf));
        host_has_flags_ = false;
        break;
    case FirstBit:
    case LastBit: scan(kind == FirstBit); break;
    case TrailingZeros: count_trailing_zeros(); break;
    case PlainShiftLeft ... PlainShiftSigned: shift_without_flags(kind); break;
    case Move: move(); break;
    case ZeroExtend:
    case SignExtend: extend(kind == SignExtend); break;
    case LoadAddress:
        effective_address();
        if (bytes() == 4) a.mov(esi, esi);
        a.mov(slot(insn().reg[0] / 8), rsi);
        break;
    case MoveIf: move_if(); break;
    case SetIf:
        in_memory(0) ? static_cast<void>(place(0, false, true)) : load(rdx, 0);
        a.set_if(condition(), dl);
        store();
        break;
    case Exchange:
        load(rdx, 1), load(rax, 0), store();
        a.mov(slot(insn().reg[1] / 8), rax);
        break;
    case SwapBytes:
        load(rdx, 0);
        bytes() == 8 ? a.bswap(rdx) : a.bswap(edx);
        store();
        break;
    case ExtendAccumulator:
        a.mov(rax, slot(x86::Rax));
        width == 8 ? a.cdqe() : a.cwde();
        a.mov(slot(x86::Rax), rax);
        break;
    case SpreadSign:
        a.mov(rax, slot(x86::Rax));
        width == 8 ? a.cqo() : a.cdq();
        a.mov(slot(x86::Rdx), rdx);
        break;
    case Push: load(rdx, 0), push(rdx); break;
    case Pop: pop_from(x86::Rsp), store(); break;
    case Leave: pop_from(x86::Rbp), a.mov(slot(x86::Rbp), rdx); break;
    case MoveVector ... GatherSigns: vector(kind); break;
    case JumpIf: return condition();
    case Jump ... Return: branch(kind); break;
    }
    return {};
}

void Semantics::binary(Operation::Kind kind) {
    const bool keeps = kind != Compare && kind != Test;
    const bool logical = kind == And || kind == Or || kind == Xor || kind == Test;
    const Reg result = part(rdx, bytes());
    const auto compute = [&](const auto& source) {
        if (kind == AddWithCarry || kind == SubtractWithBorrow) {
            a.movzx(eax, at_(cpu_.regs.flags.cf));
            a.neg(eax);
        }
        switch (kind) {
        case Add: return a.add(result, source);
        case Or: return a.or_(result, source);
        case AddWithCarry: return a.adc(result, source);
        case SubtractWithBorrow: return a.sbb(result, source);
        case And:
        case Test: return a.and_(result, source);
        case Xor: return a.xor_(result, source);
        default: return a.sub(result, source);
        }
    };
    load(rdx, 0, keeps);
    const unsigned unused_bits = 32 - 8 * std::min(bytes(), 4U);
    if (insn().kind(1) == Kind::Imm)
        compute(static_cast<u32>(static_cast<i32>(insn().imm << unused_bits) >> unused_bits));
    else
        compute(place(1));
    if (keeps) store();
    host_has_flags_ = true;
    if (!flags_live()) return;
    save_result(result);
    logical ? a.mov(dword[at_.of(&cpu_.regs.flags)], 0) : save_flags(true);
}

void Semantics::unary(Operation::Kind kind) {
    const Reg value = part(rdx, bytes());
    load(rdx, 0, true);
    kind == Increment   ? a.inc(value)
    : kind == Decrement ? a.dec(value)
    : kind == Negate    ? a.neg(value)
                        : a.not_(value);
    store();
    if (kind == Not) return;
    host_has_flags_ = kind == Negate;
    if (flags_live()) save_result(value), save_flags(kind == Negate);
}

void Semantics::multiply() {
    const Reg product = part(rdx, bytes());
    if (insn().kind(2) == Kind::Imm) {
        a.imul(product, place(1), static_cast<i32>(insn().imm));
    } else {
        load(rdx, 0);
        a.imul(product, place(1));
    }
    store();
    host_has_flags_ = false;
    if (!flags_live()) return;
    a.sbb(eax, eax);
    a.and_(eax, 0x101);
    a.mov(dword[at_.of(&cpu_.regs.flags)], eax);
    save_result(product);
}

// Where the manuals leave a flag undefined, this gives what the handlers give.
void Semantics::shift(Operation::Kind kind) {
    const x86::Flags& flags = cpu_.regs.flags;
    const Reg value = part(rdx, bytes());
    const int top = static_cast<int>(8 * bytes()) - 1;
    const bool counted = insn().kind(1) == Kind::Reg;
    const auto compute = [&](const auto& count) {
        kind == ShiftLeft     ? a.shl(value, count)
        : kind == ShiftRight  ? a.shr(value, count)
        : kind == ShiftSigned ? a.sar(value, count)
        : kind == RotateLeft  ? a.rol(value, count)
                              : a.ror(value, count);
    };
    load(rdx, 0, true);
    if (flags_live() && kind == ShiftRight) a.mov(rax, rdx);
    if (counted) a.mov(rcx, slot(x86::Rcx));
    counted ? compute(cl) : compute(static_cast<int>(insn().imm) & top);
    store();
    host_has_flags_ = false;
    if (!flags_live()) return;

    a.setc(sil);
    if (counted) a.test(cl, top);
    const std::size_t unchanged = counted ? a.open_jump(If::Equal) : 0;
    a.mov(at_(flags.cf), sil);
    if (kind == ShiftSigned) a.xor_(eax, eax);
    if (kind == ShiftLeft || kind == RotateLeft) a.mov(rax, rdx);
    if (kind == RotateRight) a.lea(rax, ptr[rdx + rdx]), a.xor_(rax, rdx);
    a.shr(part(rax, bytes()), top);
    if (kind == ShiftLeft || kind == RotateLeft) a.xor_(al, sil);
    a.mov(at_(flags.of), al);
    if (kind <= ShiftSigned) save_result(value), a.mov(at_(flags.extra_), 0);
    if (counted) a.land(unchanged);
}

// Without a set bit, the destination stays whole.
void Semantics::scan(bool forward) {
    load(rdx, 1);
    const Reg value = part(rdx, bytes());
    if (flags_live()) save_result(value), a.mov(dword[at_.of(&cpu_.regs.flags)], 0);
    forward ? a.bsf(value, value) : a.bsr(value, value);
    a.cmovz(rdx, slot(insn().reg[0] / 8));
    store();
    host_has_flags_ = false;
}

// The host may lack BMI, so these two do without.
void Semantics::count_trailing_zeros() {
    const Reg value = part(rdx, bytes());
    load(rdx, 1);
    a.mov(r10d, 8 * bytes());
    a.bsf(value, value);
    a.cmovz(edx, r10d);
    if (flags_live()) {
        a.setz(r10b);
        a.mov(dword[at_.of(&cpu_.regs.flags)], r10d);
        save_result(rdx);
    }
    store();
    host_has_flags_ = false;
}

void Semantics::shift_without_flags(Operation::Kind kind) {
    const Reg value = part(rdx, bytes());
    load(rdx, 1);
    a.mov(rcx, slot(insn().reg[2] / 8));
    kind == PlainShiftLeft    ? a.shl(value, cl)
    : kind == PlainShiftRight ? a.shr(value, cl)
                              : a.sar(value, cl);
    store();
    host_has_flags_ = false;
}

void Semantics::move() {
    const bool constant = insn().kind(1) == Kind::Imm;
    const u64 value = static_cast<u64>(insn().imm) & low_bits(8 * bytes());
    if (in_memory(0) && constant) {
        const Address to = place(0, false, true);
        return a.mov(to, bytes() == 4 ? static_cast<u64>(i64{static_cast<i32>(value)}) : value);
    }
    if (in_memory(0)) {
        place(0, false, true);
        load(rdx, 1);
    } else if (bytes() < 4) {
        load(rdx, 0);
        constant ? a.mov(part(rdx, bytes()), value) : a.mov(part(rdx, bytes()), place(1));
    } else if (constant && Assembler::is_short(value)) {
        return a.mov(slot(insn().reg[0] / 8), value);
    } else {
        constant ? a.mov(rdx, value) : load(rdx, 1);
    }
    store();
}

void Semantics::extend(bool with_sign) {
    const Address from = place(1);
    bytes(1) == 4 ? a.movsxd(rdx, from)
    : with_sign   ? a.movsx(part(rdx, bytes()), from)
                  : a.movzx(edx, from);
    store();
}

void Semantics::move_if() {
    const Address from = place(1);
    load(rdx, 0);
    a.move_if(condition(), part(rdx, bytes()), from);
    store();
}

void Semantics::branch(Operation::Kind kind) {
    if (kind == Return) return pop_from(x86::Rsp);
    if (insn().kind(0) != Kind::Imm) load(rdx, 0);
    if (kind != Call) return;
    a.mov(r10, slot(x86::CodePage));
    a.add(r10, insn().offset + insn().length);
    push(r10);
}

} // namespace wp::jit
