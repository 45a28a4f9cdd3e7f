#pragma once

#include <vector>

#include "arch/x86/decoder.hh"

namespace wp::jit {

// The instructions that generated code executes itself. It calls the handlers of all others.
struct Operation {
    enum Kind : u8 {
        Other,
        // clang-format off
        Add, Or, AddWithCarry, SubtractWithBorrow, And, Subtract, Xor, Compare, Test,
        Increment, Decrement, Negate, Not, Multiply,
        ShiftLeft, ShiftRight, ShiftSigned, RotateLeft, RotateRight, BitTest,
        FirstBit, LastBit, TrailingZeros, PlainShiftLeft, PlainShiftRight, PlainShiftSigned,
        Move, ZeroExtend, SignExtend, LoadAddress, MoveIf, SetIf, Exchange, SwapBytes,
        ExtendAccumulator, SpreadSign, Nothing, Push, Pop, Leave,
        MoveVector, MoveLow, MoveDouble, CombineVectors, BroadcastByte, ClearUpper, GatherSigns,
        JumpIf, Jump, Call, Return,
        // clang-format on
    };

    Kind kind = Other;
    u8 bytes[2] = {}; // of the first two operands, if they are in integer registers or memory
    u8 opcode = 0; // after 66 0F, of the host's instruction that combines vectors in the same way
};

// Tells the operation of an instruction from the name of its form.
class Operations {
public:
    explicit Operations(const x86::Decoder& decoder) : decoder_(decoder) {}

    Operation of(const x86::Block& block, unsigned index);

private:
    const x86::Decoder& decoder_;
    std::vector<Operation> by_form_;
};

} // namespace wp::jit
