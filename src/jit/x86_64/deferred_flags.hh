#pragma once

#include "arch/x86/flags.hh"

namespace wp::jit {

// Few flags are ever read from the Cpu, so a generated handler only notes how to compute them.
struct DeferredFlags {
    enum Kind : u8 { None, Subtract, Add, ShiftLeft, ShiftRight, ShiftSigned, Multiply };
    // An operation is a Kind, the number of a word's bits that its operands leave unused, and
    // perhaps `small`.
    static constexpr u8 kind_mask = 7, unused_mask = 0x38, small = 0x40;
    static constexpr u8 operation_of(Kind kind, unsigned bytes) {
        return static_cast<u8>(kind | (64 - 8 * bytes));
    }

    // One store replaces all of this. With nothing in it, the Cpu's flags are up to date.
    struct alignas(4) Recipe {
        u8 operation = None;
        u8 step = None;  // a later INC or DEC of `stepped`, as an operation
        u8 carry = 0;    // one more than the CF of a later BT
        i8 constant = 0; // stands for `right` if the operation is small
    };

    void apply(x86::Flags& flags) const;

    Recipe recipe;
    u64 left = 0;
    u64 right = 0;
    u64 stepped = 0;
};

} // namespace wp::jit
