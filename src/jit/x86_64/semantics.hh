#pragma once

#include "arch/x86/cpu.hh"
#include "jit/x86_64/assembler.hh"
#include "jit/x86_64/operations.hh"

namespace wp::jit {

// Writes the code that executes the ordinary instructions of one block of 64-bit code. It is the
// twin of their Direct handlers: the guest's registers stay in the Cpu, and an access that the
// host-pointer tables do not allow is left to the handler, before anything has changed.
//
// RDI points into the Cpu. RAX, RCX, RDX, RSI and R9 to R11 are scratch.
class Semantics {
public:
    // What a handler and a routine do in different ways, for the instruction at an index.
    struct Surroundings {
        const void* origin; // where RDI points
        // Goes on with its compiled handler.
        std::function<void(unsigned index)> bail;
        // Leaves in RCX the distance from the address in RSI to its host memory, or else bails. It
        // keeps RDX, RSI and R10.
        std::function<void(unsigned index, unsigned bytes, bool reads, bool writes)> reach;
    };

    Semantics(Assembler& assembler, Operations& operations, const x86::Cpu& cpu,
              const x86::Block& block, Surroundings surroundings);

    // The twin of Mmu::probe(), for a `reach`. Returns the open jump that a refusal takes.
    static std::size_t probe(Assembler& a, const Base& at, const x86::Mmu& mmu, unsigned bytes,
                             bool write);

    bool covers(unsigned index) const { return operations_[index].kind != Operation::Other; }
    // A branch does all but go: an indirect one leaves its target in RDX, and a conditional one
    // leaves host flags for which the result holds if it is taken.
    If execute(unsigned index);
    // Other code comes next.
    void pause() { host_has_flags_ = unit_checked_[0] = unit_checked_[1] = false; }

private:
    const x86::Insn& insn() const { return block_.insns()[index_]; }
    unsigned bytes(unsigned operand = 0) const { return operations_[index_].bytes[operand]; }
    bool in_memory(unsigned operand) const { return insn().kind(operand) == x86::Kind::Mem; }
    bool high_byte(unsigned operand) const {
        return insn().kind(operand) == x86::Kind::Reg && insn().reg[operand] % 8;
    }
    Address slot(unsigned number) const { return at_(cpu_.regs.file[number]); }

    // See semantic_operands.cc.
    void effective_address();
    void bail_if(If condition);
    Address reach(unsigned bytes, bool reads, bool writes);
    Address place(unsigned operand, bool reads = true, bool writes = false);
    void load(const Reg64& to, unsigned operand, bool writes = false);
    void store(unsigned operand = 0);
    void push(const Reg64& value);
    void pop_from(unsigned pointer);
    void find_live_flags();
    bool flags_live() const { return live_flags_ >> index_ & 1; }
    void save_result(const Reg& result);
    void save_flags(bool with_carry);
    If condition();

    void binary(Operation::Kind kind);
    void unary(Operation::Kind kind);
    void multiply();
    void shift(Operation::Kind kind);
    void scan(bool forward);
    void count_trailing_zeros();
    void shift_without_flags(Operation::Kind kind);
    void move();
    void extend(bool with_sign);
    void move_if();
    void branch(Operation::Kind kind);

    // See semantic_vectors.cc.
    unsigned lanes() const { return insn().wide ? 2 : 1; }
    Address lane_of(unsigned number, unsigned lane) const;
    void check_vector_unit();
    void load_vector();
    void store_vector(const Xbyak::Xmm& low, const Xbyak::Xmm& high);
    void vector(Operation::Kind kind);
    void combine_vectors();
    void move_low();

    Assembler& a;
    const x86::Cpu& cpu_;
    const x86::Block& block_;
    const Base at_;
    const Surroundings surroundings_;
    std::array<Operation, x86::max_block_insns> operations_;
    u64 live_flags_ = 0; // a bit for each instruction whose flags can be seen
    unsigned index_ = 0;
    bool host_has_flags_ = false;
    bool unit_checked_[2] = {}; // for SSE, and for AVX
};

inline Address sized(unsigned bytes, const RegExp& where) {
    return Xbyak::AddressFrame(8 * bytes)[where];
}

// The part of a register that holds so many bytes.
inline Reg part(const Reg64& reg, unsigned bytes) {
    return reg.changeBit(static_cast<int>(8 * bytes));
}

} // namespace wp::jit
