#include "jit/x86_64/semantics.hh"

namespace wp::jit {

using x86::Kind;
using enum Operation::Kind;

Semantics::Semantics(Assembler& assembler, Operations& operations, const x86::Cpu& cpu,
                     const x86::Block& block, Surroundings surroundings)
    : a(assembler), cpu_(cpu), block_(block), at_(rdi, surroundings.origin),
      surroundings_(std::move(surroundings)), residence_(surroundings_.residence) {
    for (unsigned n = 0; n < block.count; ++n) operations_[n] = operations.of(block, n);
    if (residence_) groups_ = group_accesses(block, operations_);
    find_live_flags();
}

// Only at its start can a block be entered from another handler, with flags that are deferred.
void Semantics::begin(unsigned index) {
    host_flags_ = 0;
    settled_ = !residence_ || index != 0;
    recipe_ = {};
    distance_in_rcx_ = x86::Zero;
    unit_checked_[0] = unit_checked_[1] = false;
}

If Semantics::execute(unsigned index) {
    index_ = index;
    if (operations_[index].kind == JumpIf) return condition();
    spill_high_bytes();
    operate(operations_[index].kind);
    reload_high_bytes();
    return {};
}

void Semantics::operate(Operation::Kind kind) {
    const unsigned width = insn().width;
    switch (kind) {
    case Other:
    case JumpIf:
    case Nothing: break;
    case Add ... Test: return binary(kind);
    case Increment ... Not: return unary(kind);
    case Multiply: return multiply();
    case ShiftLeft ... RotateRight: return shift(kind);
    case BitTest: {
        const Reg64 value = value_of(0, rdx);
        a.bt(part(value, bytes()), part(value_of(1, rax), bytes()));
        host_flags_ = Carry;
        return save_carry();
    }
    case FirstBit:
    case LastBit: return scan(kind == FirstBit);
    case TrailingZeros: return count_trailing_zeros();
    case PlainShiftLeft ... PlainShiftSigned: return shift_without_flags(kind);
    case Move: return move();
    case ZeroExtend:
    case SignExtend: return extend(kind == SignExtend);
    case LoadAddress:
        a.lea(part(target(), bytes()), ptr[effective_address()]);
        return store(target());
    case MoveIf: return move_if();
    case SetIf:
        in_memory(0) ? static_cast<void>(place(0, false, true))
                     : static_cast<void>(value_of(0, rdx));
        a.set_if(condition(), part(target(), 1));
        return store(target());
    case Exchange:
        load(rdx, 1), load(rax, 0), store(rdx);
        return a.mov(slot(insn().reg[1] / 8), rax);
    case SwapBytes:
        value_of(0, rdx);
        bytes() == 8 ? a.bswap(target()) : a.bswap(target().cvt32());
        return store(target());
    case ExtendAccumulator:
        a.mov(rax, slot(x86::Rax));
        width == 8 ? a.cdqe() : a.cwde();
        return a.mov(slot(x86::Rax), rax);
    case SpreadSign:
        a.mov(rax, slot(x86::Rax));
        width == 8 ? a.cqo() : a.cdq();
        return a.mov(slot(x86::Rdx), rdx);
    case Push: return push([value = value_of(0, rdx)] { return value; });
    case Pop: {
        const Reg64 value = insn().reg[0] / 8 == x86::Rsp ? rdx : target();
        pop_from(x86::Rsp, value);
        return store(value);
    }
    case Leave: pop_from(x86::Rbp, rdx); return a.mov(slot(x86::Rbp), rdx);
    case MoveVector ... GatherSigns: return vector(kind);
    case Jump ... Return: return branch(kind);
    }
}

void Semantics::binary(Operation::Kind kind) {
    const bool keeps = kind != Compare && kind != Test;
    const bool logical = kind == And || kind == Or || kind == Xor || kind == Test;
    const bool carries = kind == AddWithCarry || kind == SubtractWithBorrow;
    const bool same = insn().kind(0) == Kind::Reg && insn().kind(1) == Kind::Reg &&
                      insn().reg[0] == insn().reg[1];
    const bool spoils = kind == Test && !same; // a register that the guest keeps
    const Reg64 left = spoils ? (load(rdx, 0), rdx) : value_of(0, rdx, keeps);
    const Reg result = part(left, bytes());
    const auto compute = [&](const auto& source) {
        if (carries && !(host_flags_ & Carry)) {
            a.set_if(condition(If::Below), al);
            a.neg(al);
        }
        switch (kind) {
        case Add: return a.add(result, source);
        case Or: return a.or_(result, source);
        case AddWithCarry: return a.adc(result, source);
        case SubtractWithBorrow: return a.sbb(result, source);
        case And: return a.and_(result, source);
        case Test: return spoils ? a.and_(result, source) : a.test(result, result);
        case Xor: return a.xor_(result, source);
        default: return keeps || saves() ? a.sub(result, source) : a.cmp(result, source);
        }
    };
    const bool deferred = defers() && !logical && !carries;
    const auto recipe = kind == Add ? DeferredFlags::Add : DeferredFlags::Subtract;
    const unsigned unused_bits = 32 - 8 * std::min(bytes(), 4U);
    if (insn().kind(1) == Kind::Imm) {
        const i32 constant = static_cast<i32>(insn().imm << unused_bits) >> unused_bits;
        if (deferred) defer(recipe, left, constant);
        compute(static_cast<u32>(constant));
    } else if (deferred) {
        const Reg64 right = value_of(1, rax);
        defer(recipe, left, right);
        compute(part(right, bytes()));
    } else if (kind == Test && same && defers()) {
        defer(recipe, left, 0);
        compute(result);
    } else {
        compute(static_cast<const Operand&>(place(1)));
    }
    if (keeps) store(left);
    host_flags_ = AllFlags;
    // A logical result has the flags of its comparison with zero.
    if (defers() && logical && (keeps || spoils)) defer(recipe, left, 0);
    if (!flags_live() || (defers() && !carries)) return;
    replace_flags();
    save_result(result);
    logical ? a.mov(dword[at_.of(&cpu_.regs.flags)], 0) : save_flags(true);
}

void Semantics::unary(Operation::Kind kind) {
    const Reg64 whole = value_of(0, rdx, true);
    const Reg value = part(whole, bytes());
    if (defers() && kind == Negate) a.mov(eax, 0), defer(DeferredFlags::Subtract, rax, whole);
    if (defers() && kind <= Decrement)
        defer_step(kind == Increment ? DeferredFlags::Add : DeferredFlags::Subtract, whole);
    kind == Increment   ? a.inc(value)
    : kind == Decrement ? a.dec(value)
    : kind == Negate    ? a.neg(value)
                        : a.not_(value);
    store(whole);
    if (kind == Not) return;
    host_flags_ |= kind == Negate ? AllFlags : AllFlags & ~Carry;
    if (saves()) save_result(value), save_flags(kind == Negate);
}

void Semantics::multiply() {
    const Reg product = part(target(), bytes());
    const Reg64 factor = value_of(1, rsi);
    if (insn().kind(2) == Kind::Imm) {
        if (defers()) defer(DeferredFlags::Multiply, factor, static_cast<i32>(insn().imm));
        a.imul(product, part(factor, bytes()), static_cast<i32>(insn().imm));
    } else {
        value_of(0, rdx);
        if (defers()) defer(DeferredFlags::Multiply, target(), factor);
        a.imul(product, part(factor, bytes()));
    }
    store(target());
    host_flags_ = saves() ? 0 : Carry | Overflow;
    if (!saves()) return;
    a.sbb(eax, eax);
    a.and_(eax, 0x101);
    a.mov(dword[at_.of(&cpu_.regs.flags)], eax);
    save_result(product);
}

void Semantics::shift(Operation::Kind kind) {
    const int top = static_cast<int>(8 * bytes()) - 1;
    const int constant = static_cast<int>(insn().imm) & top;
    const bool counted = insn().kind(1) == Kind::Reg, rotates = kind >= RotateLeft;
    const bool saved = flags_live() && (rotates || !residence_);
    if (saved) settle();
    const Reg64 whole = value_of(0, rdx, true);
    const Reg value = part(whole, bytes());
    const auto compute = [&](const auto& count) {
        kind == ShiftLeft     ? a.shl(value, count)
        : kind == ShiftRight  ? a.shr(value, count)
        : kind == ShiftSigned ? a.sar(value, count)
        : kind == RotateLeft  ? a.rol(value, count)
                              : a.ror(value, count);
    };
    // A count of zero changes no flag.
    const auto unless_zero = [&](const auto& write) {
        if (!counted) return write();
        a.test(cl, top);
        const std::size_t zero = a.open_jump(If::Equal);
        write();
        a.land(zero);
        recipe_ = {};
    };
    if (counted) load_count(x86::Rcx);
    if (saved && kind == ShiftRight) a.mov(rax, whole);
    if (defers() && !rotates)
        unless_zero([&] {
            const auto how = DeferredFlags::Kind(DeferredFlags::ShiftLeft + (kind - ShiftLeft));
            counted ? defer(how, whole, rcx) : defer(how, whole, constant);
        });
    counted ? compute(cl) : compute(constant);
    store(whole);
    host_flags_ = counted || rotates || saved ? 0 : AllFlags & ~Overflow;
    if (!saved) return;
    a.setc(sil);
    unless_zero([&] { save_shifted(kind, whole); });
}

// SIL has the carry, and after SHR, RAX has the old value. Where the manuals leave a flag
// undefined, this gives what the handlers give.
void Semantics::save_shifted(Operation::Kind kind, const Reg64& result) {
    const x86::Flags& flags = cpu_.regs.flags;
    a.mov(at_(flags.cf), sil);
    if (kind == ShiftSigned) a.xor_(eax, eax);
    if (kind == ShiftLeft || kind == RotateLeft) a.mov(rax, result);
    if (kind == RotateRight) a.lea(rax, ptr[result + result]), a.xor_(rax, result);
    a.shr(part(rax, bytes()), static_cast<int>(8 * bytes()) - 1);
    if (kind == ShiftLeft || kind == RotateLeft) a.xor_(al, sil);
    a.mov(at_(flags.of), al);
    if (kind <= ShiftSigned) save_result(part(result, bytes())), a.mov(at_(flags.extra_), 0);
}

// Without a set bit, the destination stays whole.
void Semantics::scan(bool forward) {
    load(rdx, 1);
    const Reg value = part(rdx, bytes());
    if (flags_live())
        replace_flags(), save_result(value), a.mov(dword[at_.of(&cpu_.regs.flags)], 0);
    forward ? a.bsf(value, value) : a.bsr(value, value);
    a.cmovz(rdx, slot(insn().reg[0] / 8));
    store(rdx);
    host_flags_ = 0;
}

// The host may lack BMI, so these two do without.
void Semantics::count_trailing_zeros() {
    const Reg value = part(rdx, bytes());
    load(rdx, 1);
    a.mov(esi, 8 * bytes());
    a.bsf(value, value);
    a.cmovz(edx, esi);
    if (flags_live()) {
        replace_flags();
        a.setz(sil);
        a.mov(dword[at_.of(&cpu_.regs.flags)], esi);
        save_result(rdx);
    }
    store(rdx);
    host_flags_ = 0;
}

void Semantics::shift_without_flags(Operation::Kind kind) {
    const Reg value = part(rdx, bytes());
    load(rdx, 1);
    load_count(insn().reg[2] / 8);
    kind == PlainShiftLeft    ? a.shl(value, cl)
    : kind == PlainShiftRight ? a.shr(value, cl)
                              : a.sar(value, cl);
    store(rdx);
    host_flags_ = 0;
}

void Semantics::move() {
    const bool constant = insn().kind(1) == Kind::Imm;
    const u64 value = static_cast<u64>(insn().imm) & low_bits(8 * bytes());
    if (in_memory(0)) {
        const Place to = place(0, false, true);
        if (!constant) return store(value_of(1, rdx));
        return a.mov(to, bytes() == 4 ? static_cast<u64>(i64{static_cast<i32>(value)}) : value);
    }
    if (bytes() < 4) {
        const Reg to = part(value_of(0, rdx), bytes());
        constant ? a.mov(to, value) : a.mov(to, place(1));
    } else if (constant && Assembler::is_short(value)) {
        return a.mov(slot(insn().reg[0] / 8), value);
    } else if (bytes() == 8 && home_of(1)) {
        return store(value_of(1, rdx));
    } else {
        constant ? a.mov(target(), value) : load(target(), 1);
    }
    store(target());
}

void Semantics::extend(bool with_sign) {
    const Place from = place(1);
    bytes(1) == 4 ? a.movsxd(target(), from)
    : with_sign   ? a.movsx(part(target(), bytes()), from)
                  : a.movzx(target().cvt32(), from);
    store(target());
}

void Semantics::move_if() {
    const Place from = place(1);
    value_of(0, rdx);
    a.move_if(condition(), part(target(), bytes()), from);
    store(target());
}

void Semantics::branch(Operation::Kind kind) {
    if (kind == Return) return pop_from(x86::Rsp, rdx);
    if (insn().kind(0) != Kind::Imm) load(rdx, 0);
    if (kind != Call) return;
    push([this] {
        a.mov(rax, slot(x86::CodePage));
        a.add(rax, insn().offset + insn().length);
        return rax;
    });
}

} // namespace wp::jit
