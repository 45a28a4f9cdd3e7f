// How generated code sets and reads the guest's flags. A routine saves them in the Cpu, and a
// handler defers them.

#include "jit/x86_64/semantics.hh"

namespace wp::jit {

using x86::Kind;

// Flags are seen by what reads them, and by whatever may be left to a handler.
void Semantics::find_live_flags() {
    bool live = true;
    for (unsigned index = block_.count; index-- > 0;) {
        live_flags_ |= u64{live} << index;
        const x86::Dataflow& flow = block_.flows()[index];
        const Operation::Kind kind = operations_[index].kind;
        const bool shifts = kind >= Operation::ShiftLeft && kind <= Operation::RotateRight;
        const bool sets_all = !(~flow.writes & x86::implicit::flags) &&
                              !(shifts && block_.insns()[index].kind(1) == Kind::Reg);
        const bool may_bail = !covers(index) || flow.floats ||
                              (flow.memory && groups_[index].role != GroupedAccess::Follows);
        live = (live && !sets_all) || may_bail || flow.reads & x86::implicit::flags;
    }
}

// Up to condition(), only settle() changes the host's flags.
void Semantics::defer(DeferredFlags::Kind kind, const Reg64& left,
                      const std::variant<Reg64, i32>& right) {
    const Residence& kept = *residence_;
    const DeferredFlags& flags = kept.scratch.flags;
    const i32* constant = std::get_if<i32>(&right);
    recipe_ = {.operation = DeferredFlags::operation_of(kind, bytes())};
    a.mov(kept(flags.left), left);
    if (!constant) {
        a.mov(kept(flags.right), std::get<Reg64>(right));
    } else if (*constant != static_cast<i8>(*constant)) {
        a.mov(kept(flags.right), static_cast<u64>(i64{*constant}));
    } else {
        recipe_.operation |= DeferredFlags::small;
        recipe_.constant = static_cast<i8>(*constant);
    }
    a.mov(kept(flags.recipe), std::bit_cast<u32>(recipe_));
    settled_ = false;
}

void Semantics::defer_step(DeferredFlags::Kind kind, const Reg64& value) {
    const Residence& kept = *residence_;
    a.mov(kept(kept.scratch.flags.stepped), value);
    a.mov(kept(kept.scratch.flags.recipe.step), DeferredFlags::operation_of(kind, bytes()));
    recipe_ = {}, settled_ = false;
}

// The host's CF becomes the guest's. It uses RAX.
void Semantics::save_carry() {
    if (settled_) return a.setc(at_(cpu_.regs.flags.cf));
    a.setc(al);
    a.lea(eax, ptr[rax + 1]);
    a.mov((*residence_)(residence_->scratch.flags.recipe.carry), al);
    recipe_ = {};
}

// Call before some of the Cpu's flags are written.
void Semantics::settle() {
    if (std::exchange(settled_, true)) return;
    residence_->settle_flags();
    host_flags_ = AllFlags;
}

// Call when all of them are.
void Semantics::replace_flags() {
    if (!std::exchange(settled_, true)) a.mov((*residence_)(residence_->scratch.flags.recipe), 0);
}

void Semantics::save_result(const Reg& result) {
    if (result.isBit(64)) return a.mov(at_(cpu_.regs.flags.result_), result);
    result.isBit(32) ? a.movsxd(rax, result) : a.movsx(rax, result);
    a.mov(at_(cpu_.regs.flags.result_), rax);
}

void Semantics::save_flags(bool with_carry) {
    const x86::Flags& flags = cpu_.regs.flags;
    if (with_carry) a.setc(at_(flags.cf));
    a.seto(at_(flags.of));
    a.lahf();
    a.movzx(eax, ah);
    a.mov(at_(flags.extra_), ax);
}

// Returns a condition of the host's that holds if the guest's does. It uses only RAX.
If Semantics::condition(If wanted) {
    // clang-format off
    constexpr u8 needs[] = {Overflow, Carry, ZeroAndSign, Carry | ZeroAndSign, ZeroAndSign, Parity,
                            ZeroAndSign | Overflow, ZeroAndSign | Overflow};
    // clang-format on
    const u8 needed = needs[static_cast<u8>(wanted) / 2];
    if ((host_flags_ & needed) == needed) return wanted;
    if (settled_) return host_flags_ = 0, saved_condition(wanted);
    recall_flags(needed == Parity);
    return wanted;
}

void Semantics::recall_flags(bool with_parity) {
    const Residence& kept = *residence_;
    const unsigned kind = recipe_.operation & DeferredFlags::kind_mask;
    if (kind != DeferredFlags::Subtract && kind != DeferredFlags::Add) {
        if (with_parity) return settle();
        residence_->recall_flags();
        host_flags_ = AllFlags & ~Parity;
        return;
    }
    const unsigned width = 8 - (recipe_.operation & DeferredFlags::unused_mask) / 8;
    const auto redo = [&](const auto& right) {
        kind == DeferredFlags::Add ? a.add(part(rax, width), right)
                                   : a.cmp(part(rax, width), right);
    };
    a.mov(rax, kept(kept.scratch.flags.left));
    if (recipe_.operation & DeferredFlags::small)
        redo(static_cast<u32>(recipe_.constant));
    else
        redo(ptr[kept(kept.scratch.flags.right).getRegExp()]);
    host_flags_ = AllFlags;
}

// The twin of Flags::holds().
If Semantics::saved_condition(If wanted) {
    const x86::Flags& flags = cpu_.regs.flags;
    const RegExp result = at_.of(&flags.result_), extra = at_.of(&flags.extra_);
    const auto is_zero = [&] { a.cmp(at_(flags.result_), 0); };
    const auto sign = [&] {
        a.movzx(eax, byte[result + 7]);
        a.xor_(al, byte[extra + 1]);
        a.shr(eax, 7);
    };
    If holds = If::Unequal;
    switch (static_cast<If>(static_cast<u8>(wanted) & ~1)) {
    case If::Overflow: a.cmp(at_(flags.of), 0); break;
    case If::Below: a.cmp(at_(flags.cf), 0); break;
    case If::Equal: is_zero(), holds = If::Equal; break;
    case If::NotAbove: is_zero(), a.sete(al), a.or_(al, at_(flags.cf)); break;
    case If::Sign: sign(); break;
    case If::Parity:
        a.movzx(eax, byte[extra + 1]);
        a.and_(eax, x86::Flags::flip_parity >> 8);
        a.xor_(al, byte[result]);
        holds = If::Parity;
        break;
    case If::Less: sign(), a.xor_(al, at_(flags.of)); break;
    default:
        sign(), a.xor_(al, at_(flags.of));
        a.cmp(at_(flags.result_), 1);
        a.adc(eax, 0);
    }
    return static_cast<u8>(wanted) & 1 ? !holds : holds;
}

} // namespace wp::jit
