#pragma once

#include <memory>

#include "base/types.hh"

namespace wp::x86 {

// One thing that an instruction did, and that its bytes alone do not tell.
struct Effect {
    static constexpr unsigned most_bytes = 32;

    enum Kind : u8 {
        Load,
        Store,
        Hint,      // a prefetch or a flush of `address`
        Quotient,  // of a division: `address` is its number of bits
        Registers, // of the x87 stack: `address` has the Values read, `physical` those written
        Exchange,  // `address` has two Values that change places
    };
    enum class Target : u8 {
        Memory,
        Device,
        Forbidden, // the page tables do not allow it
    };

    VirtAddr address;
    PhysAddr physical;
    u8 insn; // its Insn::remaining, which is never 0
    Kind kind;
    u8 bytes; // all within one page
    Target target;
    bool continues;                     // the store before it, in the next page
    alignas(8) u8 replaced[most_bytes]; // by a store

    bool changed_memory() const { return kind == Store && target == Target::Memory; }
};

// The effects of the running block, in order, and after them those of the wrong paths behind it.
// Timing reads them, and a squash undoes stores from them.
class EffectLog {
public:
    // A compare of two pages, byte by byte, has the most.
    static constexpr std::size_t most_for_a_block = 2 * page_size + 64;

    Effect* begin() const { return effects_.get(); }
    Effect* end() const { return end_; }
    void truncate(Effect* end) { end_ = end; }
    void clear() { end_ = begin(); }
    bool has_room_for_a_block() const { return end_ < crowded_; }
    // Puts something that belongs to no instruction after the last, so that readers need no bound.
    void seal() { end_->insn = 0; }

    [[gnu::always_inline]] Effect& add(Effect::Kind kind, u8 insn, VirtAddr address,
                                       PhysAddr physical = {}, unsigned bytes = 0,
                                       Effect::Target target = Effect::Target::Memory) {
        Effect& effect = *end_++;
        effect.address = address;
        effect.physical = physical;
        effect.insn = insn;
        effect.kind = kind;
        effect.bytes = static_cast<u8>(bytes);
        effect.target = target;
        effect.continues = false;
        return effect;
    }

    bool on = false;
    u8 running = 0; // the Insn::remaining of an instruction that takes its General handler

private:
    friend class jit::TimingCode;
    friend class jit::BranchCode;

    static constexpr std::size_t capacity = 4 * most_for_a_block;

    std::unique_ptr<Effect[]> effects_ = std::make_unique<Effect[]>(capacity);
    Effect* end_ = begin();
    const Effect* crowded_ = begin() + capacity - most_for_a_block;
};

} // namespace wp::x86
