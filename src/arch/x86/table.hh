#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "arch/x86/insn.hh"

namespace wp::x86 {

// A decoded instruction before it has a handler.
struct Shape {
    Insn insn;
    u8 bytes[3] = {}; // of each operand
    u8 stack_bytes = 8;
    bool long_mode = true;
    bool simple_address = true; // base + index * scale + disp in 64 bits, and nothing more

    Kind kind(unsigned operand) const { return insn.kind(operand); }
    bool indexed() const { return insn.index != Zero; }
};

// Picks the handler for a shape, or null if the instruction has no such form.
using Binder = Handler (*)(const Shape&);

// Sets of values that an instruction reads or writes besides its operands.
namespace implicit {
inline constexpr u64 rax = bit(Rax), rcx = bit(Rcx), rdx = bit(Rdx), rbx = bit(Rbx), rsp = bit(Rsp),
                     rbp = bit(Rbp), rsi = bit(Rsi), rdi = bit(Rdi), xmm0 = bit(Xmm0),
                     carry = bit(Carry), other_flags = bit(OtherFlags), flags = carry | other_flags,
                     float_stack = bit(FloatStack);
}

namespace trait {
enum : u16 {
    Alone = 1,        // see Block::alone
    Privileged = 2,   // the same, and of no use outside ring 0
    Pushes = 4,       // writes the stack, with RSP kept by the stack engine
    Pops = 8,         // reads it
    ZeroIdiom = 16,   // with two equal registers, depends on neither
    Fuses = 32,       // with a conditional branch after it
    Conditional = 64, // reads the flags of condition number `variant`
    Unaligned = 128,  // takes a 16-byte operand at any address
    Copies = 256,     // with memory, is nothing but the load or the store
    Lockable = 512,   // takes LOCK when its destination is memory
    Counted = 1024,   // its last operand is a count: CL or an immediate
};
}

// One line of the instruction table.
struct Row {
    // Capstone's mnemonics, separated by commas. Forms that it does not tell apart have a suffix.
    std::string_view names;
    Binder bind;
    // A letter for each operand: r(ead), w(ritten), m(odified), p(artly written, if a register),
    // a(ddress only) or - (ignored).
    // Of several such words, the one with as many letters as there are operands applies.
    std::string_view operands;
    Unit unit;
    u64 writes = 0;
    u64 reads = 0;
    u16 traits = 0;
    BranchKind branch = BranchKind::None;
};

struct Mnemonic {
    std::string_view name;
    const Row* row;
    u8 variant;
};

const std::vector<Mnemonic>& all_mnemonics();
const Mnemonic* find_mnemonic(std::string_view name);

// The families in insts/.
std::span<const Row> arithmetic_rows();
std::span<const Row> multiply_rows();
std::span<const Row> shift_rows();
std::span<const Row> bit_rows();
std::span<const Row> move_rows();
std::span<const Row> branch_rows();
std::span<const Row> string_rows();
std::span<const Row> system_rows();
std::span<const Row> segment_rows();
std::span<const Row> vector_move_rows();
std::span<const Row> vector_integer_rows();
std::span<const Row> vector_float_rows();
std::span<const Row> float_state_rows();
std::span<const Row> x87_rows();

} // namespace wp::x86
