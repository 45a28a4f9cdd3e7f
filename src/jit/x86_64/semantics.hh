#pragma once

#include <variant>

#include "jit/x86_64/access_groups.hh"
#include "jit/x86_64/residence.hh"

namespace wp::jit {

// Writes the code that executes the ordinary instructions of one block of 64-bit code. It is the
// twin of their Direct handlers: an access that the host-pointer tables do not allow is left to
// the handler, before anything has changed.
//
// RDI points into the Cpu. RAX, RCX, RDX and RSI are scratch.
class Semantics {
public:
    // What a handler and a routine do in different ways, for the instruction at an index.
    struct Surroundings {
        const void* origin; // where RDI points
        // Goes on with its compiled handler.
        std::function<void(unsigned index)> bail;
        // Of a routine. Leaves in RCX the distance from the address in RSI to its host memory, or
        // else bails. It keeps RDX and RSI.
        std::function<void(unsigned index, unsigned bytes, bool reads, bool writes)> reach;
        // Of a handler. Without it, the guest's registers and flags stay in the Cpu.
        Residence* residence = nullptr;
    };

    Semantics(Assembler& assembler, Operations& operations, const x86::Cpu& cpu,
              const x86::Block& block, Surroundings surroundings);

    // The twin of Mmu::probe(), for a `reach`. Returns the open jump that a refusal takes.
    static std::size_t probe(Assembler& a, const Operand& table, const RegExp& address,
                             const Reg64& spare, unsigned bytes, bool write);

    bool covers(unsigned index) const { return operations_[index].kind != Operation::Other; }
    // Call before the first instruction, and before each that follows other code.
    void begin(unsigned index);
    // A branch does all but go: an indirect one leaves its target in RDX, and a conditional one
    // leaves host flags for which the result holds if it is taken.
    If execute(unsigned index);

private:
    struct Place {
        operator const Operand&() const {
            return std::visit([](const Operand& each) -> const Operand& { return each; }, where);
        }

        std::variant<Reg, Address> where;
    };
    // Which of the host's flags are the guest's.
    enum HostFlags : u8 { Carry = 1, ZeroAndSign = 2, Overflow = 4, Parity = 8, AllFlags = 15 };

    const x86::Insn& insn() const { return block_.insns()[index_]; }
    unsigned bytes(unsigned operand = 0) const { return operations_[index_].bytes[operand]; }
    bool in_memory(unsigned operand) const { return insn().kind(operand) == x86::Kind::Mem; }
    bool high_byte(unsigned operand) const {
        return insn().kind(operand) == x86::Kind::Reg && insn().reg[operand] % 8;
    }

    // See semantic_operands.cc.
    std::optional<Reg64> home(unsigned number) const;
    std::optional<Reg64> home_of(unsigned operand) const;
    Place slot(unsigned number) const;
    Reg64 fetch(unsigned number, const Reg64& spare);
    void spill_high_bytes();
    void reload_high_bytes();
    RegExp effective_address();
    RegExp pointer(const RegExp& address);
    void bail_if(If condition);
    Address reach(const RegExp& pointer, unsigned bytes, bool reads, bool writes);
    Place place(unsigned operand, bool reads = true, bool writes = false);
    void load(const Reg64& to, unsigned operand, bool writes = false);
    Reg64 value_of(unsigned operand, const Reg64& spare, bool writes = false);
    Reg64 target() const { return home_of(0).value_or(rdx); }
    void store(const Reg64& value);
    void load_count(unsigned number);
    void set_register(unsigned number, const RegExp& value);
    void push(const std::function<Reg64()>& value);
    void pop_from(unsigned number, const Reg64& to);

    // See semantic_flags.cc.
    void find_live_flags();
    bool flags_live() const { return live_flags_ >> index_ & 1; }
    bool defers() const { return residence_ && flags_live(); }
    bool saves() const { return !residence_ && flags_live(); }
    void defer(DeferredFlags::Kind kind, const Reg64& left, const std::variant<Reg64, i32>& right);
    void defer_step(DeferredFlags::Kind kind, const Reg64& value);
    void save_carry();
    void settle();
    void replace_flags();
    void save_result(const Reg& result);
    void save_flags(bool with_carry);
    If condition(If wanted);
    If condition() { return condition(static_cast<If>(insn().variant)); }
    void recall_flags(bool with_parity);
    If saved_condition(If wanted);

    void operate(Operation::Kind kind);
    void binary(Operation::Kind kind);
    void unary(Operation::Kind kind);
    void multiply();
    void shift(Operation::Kind kind);
    void save_shifted(Operation::Kind kind, const Reg64& result);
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
    Residence* const residence_;
    std::array<Operation, x86::max_block_insns> operations_;
    AccessGroups groups_;
    u64 live_flags_ = 0; // a bit for each instruction whose flags can be seen
    unsigned index_ = 0;
    RegExp memory_;                  // where the last access lies in the host
    u32 spilled_ = 0;                // registers that this instruction finds in the Cpu
    u8 distance_in_rcx_ = x86::Zero; // the base of the group whose distance RCX holds
    u8 host_flags_ = 0;
    bool settled_ = true;          // no flags are deferred
    DeferredFlags::Recipe recipe_; // of the deferred flags, if this block has set it
    bool unit_checked_[2] = {};    // for SSE, and for AVX
};

inline Address sized(unsigned bytes, const RegExp& where) {
    return Xbyak::AddressFrame(8 * bytes)[where];
}

// The part of a register that holds so many bytes.
inline Reg part(const Reg64& reg, unsigned bytes) {
    return reg.changeBit(static_cast<int>(8 * bytes));
}

} // namespace wp::jit
