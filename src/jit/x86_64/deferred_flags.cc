#include "jit/x86_64/deferred_flags.hh"

#include "arch/x86/insts/alu.hh"

namespace wp::jit {

namespace {

template <class T> void compute(x86::Flags& flags, unsigned kind, T left, T right) {
    const unsigned count = right & (x86::bits_of<T> - 1);
    switch (kind) {
    case DeferredFlags::Subtract: x86::subtract(flags, left, right); break;
    case DeferredFlags::Add: x86::add(flags, left, right); break;
    case DeferredFlags::ShiftLeft: x86::shift_left(flags, left, count); break;
    case DeferredFlags::ShiftRight: x86::shift_right<false>(flags, left, count); break;
    case DeferredFlags::ShiftSigned: x86::shift_right<true>(flags, left, count); break;
    case DeferredFlags::Multiply: x86::product<true>(flags, left, right); break;
    default: break;
    }
}

void redo(x86::Flags& flags, u8 operation, u64 left, u64 right) {
    const unsigned kind = operation & DeferredFlags::kind_mask;
    switch (operation & DeferredFlags::unused_mask) {
    case 0: return compute<u64>(flags, kind, left, right);
    case 32: return compute<u32>(flags, kind, left, right);
    case 48: return compute<u16>(flags, kind, left, right);
    default: return compute<u8>(flags, kind, left, right);
    }
}

} // namespace

void DeferredFlags::apply(x86::Flags& flags) const {
    redo(flags, recipe.operation, left,
         recipe.operation & small ? static_cast<u64>(recipe.constant) : right);
    const bool carry = recipe.carry ? recipe.carry - 1 : flags.cf;
    if (recipe.step) redo(flags, recipe.step, stepped, 1);
    flags.cf = carry;
}

} // namespace wp::jit
