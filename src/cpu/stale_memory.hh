#pragma once

#include <array>
#include <vector>

#include "arch/x86/cpu.hh"

namespace wp {

// Brings back the state that a load saw when it passed a store, after its whole block has executed.
//
// Keeping that for every block would halve the simulator's speed. So the first such load only marks
// its block and the store's as suspects, and for a while those are rehearsed before they run. A
// load's first bypass therefore costs its replay, but leaks nothing.
class StaleMemory {
public:
    explicit StaleMemory(x86::Cpu& cpu) : cpu_(cpu) {}

    // Names a block by its end, which is the same for what is left of it after a pause.
    static VirtAddr name(const x86::Block& block, VirtAddr page) {
        return page + block.address.offset() + block.bytes;
    }

    void suspect(VirtAddr block, Cycle now) {
        constexpr Cycle a_while = 1'000'000;
        state_.suspects[slot(block)] = {block, state_.last_expiry = now + a_while};
    }

    // Call before the first `count` instructions of a block execute.
    [[gnu::always_inline]] void prepare(const x86::Block& block, VirtAddr page, unsigned count,
                                        Cycle now) {
        if (now < state_.last_expiry || rehearsed_) rehearse(block, name(block, page), count, now);
    }

    // On a wrong path, goes back to before instruction `load` of the block that has just executed,
    // as if the block `storer` had not stored to the range. False if that is not known.
    bool rewind_to(const x86::Block& block, unsigned load, VirtAddr storer, VirtAddr address,
                   u64 bytes);

    void serialize(const Archive& archive) {
        keep_overwritten();
        archive.newer_field("stale_memory", state_);
    }

private:
    struct Suspect {
        VirtAddr block = 0;
        Cycle until = 0;
    };
    struct OldByte {
        PhysAddr address;
        VirtAddr block = 0; // that overwrote it
        u64 value = 0;
    };
    struct State {
        std::array<Suspect, 64> suspects;
        std::array<OldByte, 256> old_bytes;
        Cycle last_expiry = 0;
    };

    static unsigned slot(VirtAddr block) { return (block ^ block >> 6) % 64; }
    void rehearse(const x86::Block& block, VirtAddr which, unsigned count, Cycle now);
    void keep_overwritten();

    x86::Cpu& cpu_;
    State state_;
    // Of the last block, if it was rehearsed.
    VirtAddr rehearsed_ = 0;
    x86::Registers registers_;
    std::vector<std::pair<PhysAddr, u8>> overwritten_;
};

} // namespace wp
