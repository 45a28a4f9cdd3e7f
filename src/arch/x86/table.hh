#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "arch/x86/insn.hh"

namespace wp::x86 {

// A decoded instruction before it has a handler.
struct Shape {
    Insn insn;
    u8 bytes[3] = {};         // of each operand
    Kind fourth = Kind::None; // an operand of AVX's, whose byte is Insn::imm
    u8 index_bytes = 0;       // of a vector that is an index; its number is Insn::imm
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
                     float_status = bit(FloatStatus), float_stack = u64{0xff} << Float0,
                     float_unit = float_status | float_stack, vectors = u64{0xffff} << Xmm0;
}

namespace trait {
inline constexpr unsigned role_shift = 16;
constexpr u32 of(Role role) { return static_cast<u32>(role) << role_shift; }

enum : u32 {
    Alone = 1,          // see Block::alone
    Privileged = 2,     // the same, and of no use outside ring 0
    Pushes = 4,         // writes the stack, with RSP kept by the stack engine
    Pops = 8,           // reads it
    ZeroIdiom = 16,     // with two equal registers, depends on neither
    Displaces = 32,     // its register operand moves its address
    Conditional = 64,   // reads the flags of condition number `variant`
    Unaligned = 128,    // takes a 16-byte operand at any address
    OnesIdiom = 256,    // as ZeroIdiom, but the result still has to be made
    Lockable = 512,     // takes LOCK when its destination is memory
    Counted = 1024,     // its last operand is a count: CL or an immediate
    Aligned = 2048,     // even with VEX, its operand in memory must be aligned
    NoVex = 4096,       // a vector instruction that has no twin in AVX
    ClearsUpper = 8192, // see Dataflow::clears_upper
    // At most one of these.
    ComputesAddress = of(Role::ComputesAddress),
    UsesFloatStack = of(Role::UsesFloatStack),
    Prefetches = of(Role::Prefetches),
    Flushes = of(Role::Flushes),
    BypassesCaches = of(Role::BypassesCaches),
    Streams = of(Role::Streams),
    ChangesMode = of(Role::ChangesMode),
    ReadsTime = of(Role::ReadsTime),
    FencesStores = of(Role::FencesStores),
    ReadsTimeInOrder = of(Role::ReadsTimeInOrder),
    FencesLoads = of(Role::FencesLoads),
    FencesMemory = of(Role::FencesMemory),
    Enters = of(Role::Enters),
    Drains = of(Role::Drains),
    UsesMsr = of(Role::UsesMsr),
    Serialises = of(Role::Serialises),
};
} // namespace trait

// One line of the instruction table.
struct Row {
    // Capstone's mnemonics, separated by commas. Forms that it does not tell apart have a suffix.
    // Those of SSE also stand for their twins in AVX: see vex.hh.
    std::string_view names;
    Binder bind;
    // A letter for each operand: r(ead), w(ritten), m(odified), p(artly written, if a register),
    // s(calar: partly written, unless the source is memory), a(ddress only) or - (ignored).
    // Of several such words, the one with as many letters as there are operands applies.
    std::string_view operands;
    u64 writes = 0;
    u64 reads = 0;
    u32 traits = 0;
    BranchKind branch = BranchKind::None;

    Role role() const { return static_cast<Role>(traits >> trait::role_shift); }
};

struct Mnemonic {
    std::string name;
    const Row* row;
    u8 variant;
    bool floats; // see Dataflow::floats

    bool is_avx() const { return floats && name[0] == 'v'; }
    bool is_twin() const { return is_avx() && row->names[0] != 'v'; }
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
std::span<const Row> port_rows();
std::span<const Row> svm_rows();
std::span<const Row> vmx_rows();
std::span<const Row> vector_move_rows();
std::span<const Row> vector_integer_rows();
std::span<const Row> vector_float_rows();
std::span<const Row> vector_across_rows();
std::span<const Row> vector_masked_rows();
std::span<const Row> vector_fused_rows();
std::span<const Row> vector_crypto_rows();
std::span<const Row> float_state_rows();
std::span<const Row> xsave_rows();
std::span<const Row> x87_rows();

} // namespace wp::x86
