#pragma once

#include "arch/x86/dataflow.hh"
#include "arch/x86/state.hh"

namespace wp::x86 {

class Cpu;
struct Insn;

// Executes one instruction, then tail-calls the next one's handler.
using Handler = void (*)(Cpu&, const Insn*);

enum class Kind : u8 { None, Reg, Imm, Mem, Xmm, Mmx, St, Segment, Control, Debug };
enum class Repeat : u8 { None, WhileEqual, WhileUnequal };

// A decoded instruction. It holds no virtual address, so every mapping of its page shares it.
struct Insn {
    Handler run = nullptr;   // `plain`, or generated code that runs this and more instructions
    Handler plain = nullptr; // the compiled handler of this one
    i64 imm = 0;             // a branch target is relative to the code page
    union {
        i64 disp = 0; // also the second immediate of ENTER and far jumps
        // Of a direct branch, or of a block's closing handler: the next block's first instruction,
        // once it is known and if it is in the same page, where no mapping can change it.
        mutable const Insn* link;
    };
    u16 offset = 0;
    u8 base = Zero;
    u8 index = Zero;
    u8 scale = 0;     // a shift count
    u8 reg[3] = {};   // for Kind::Reg a byte offset into the file, which is how AH is named
    u8 remaining = 0; // instructions to the end of the block, this one included
    u8 length = 0;
    u8 variant = 0; // the position of the mnemonic in its row
    u8 memory_bytes = 0;
    u32 kinds : 12 = 0;
    u32 segment : 5 = Zero;
    u32 address_bytes : 4 = 8;
    u32 width : 4 = 0; // bytes of the first integer register, or else the operand size
    u32 repeat : 2 = 0;
    u32 writes_memory : 1 = 0;
    u32 aligned : 1 = 0; // the memory operand faults unless it is aligned to its size
    u32 vex : 1 = 0;     // of AVX: it clears the upper lane of an XMM destination
    u32 wide : 1 = 0;    // it works on two lanes

    Kind kind(unsigned operand) const { return static_cast<Kind>(kinds >> (4 * operand) & 15); }
    // The vector register that is read as operand 0: see vex.hh.
    u8 first_source() const { return reg[2]; }
    unsigned last_byte() const { return offset + length - 1U; }
    bool uses_mmx() const { return kind(0) == Kind::Mmx || kind(1) == Kind::Mmx; }
};
static_assert(sizeof(Insn) == 48);

enum class BranchKind : u8 {
    None,
    Conditional,
    Jump,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    Count
};

constexpr bool is_direct(BranchKind kind) {
    return kind >= BranchKind::Conditional && kind <= BranchKind::Call;
}
constexpr bool is_call(BranchKind kind) {
    return kind == BranchKind::Call || kind == BranchKind::IndirectCall;
}

inline constexpr unsigned max_block_insns = 48;
inline constexpr unsigned max_insn_bytes = 15;

// Generated code for a block, beside its handlers. When the block dies, `code` becomes null.
struct Attachment {
    const u8* code = nullptr;
    Attachment* next_of_block = nullptr;
};

// Straight-line code within one page. In memory it is followed by its instructions and a closing
// handler that falls through. Their dataflow lies apart, where fast timing never touches it.
struct Block {
    PhysAddr address;
    PhysAddr second_page; // where an instruction that straddles two pages goes on
    Block* next_in_bucket = nullptr;
    const Dataflow* dataflow = nullptr;
    mutable const void* lowered = nullptr; // belongs to the timing model
    mutable Attachment* attachments = nullptr;
    mutable u8 runs[5] = {}; // of each way to time it, until it has code for that
    u16 bytes = 0;
    u8 count = 0;
    CodeSize code_size = CodeSize::Bits64;
    BranchKind branch = BranchKind::None; // of the last instruction
    bool alone = false;                   // one instruction that changes system state
    bool invalid = false;                 // the bytes are no instruction
    bool undefined = false;               // they are one, but not one that the engine has
    bool floats = false;                  // it may change the vector or x87 registers
    bool dead = false;

    bool straddles() const { return address.offset() + bytes > page_size; }
    Insn* insns() { return reinterpret_cast<Insn*>(this + 1); }
    const Insn* insns() const { return reinterpret_cast<const Insn*>(this + 1); }
    const Dataflow* flows() const { return dataflow; }
};
static_assert(sizeof(Block) == 64);

} // namespace wp::x86
