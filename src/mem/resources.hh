#pragma once

// What requests queue for. They come in program order, not in the order of time, so neither of
// these may let a request that is late in time hold up an earlier one.

#include <array>
#include <bit>
#include <vector>

#include "base/archive.hh"

namespace wp {

// A few equal things that are each held for a while, such as fill buffers or page walkers.
class Pool {
public:
    explicit Pool(u64 size) : free_from_(size) {}

    bool empty() const { return free_from_.empty(); }
    // The cycle from which one is free, for the caller to replace with the one at which it is done.
    // Of those free by `wanted` this is the last one freed, so that a chain of dependent requests
    // reuses one and leaves the rest to younger requests that come earlier.
    Cycle& best_for(Cycle wanted) {
        Cycle* best = free_from_.data();
        Cycle least = ~Cycle{0};
        for (Cycle& from : free_from_) {
            const Cycle distance = from <= wanted ? wanted - from : never + from;
            best = distance < least ? &from : best;
            least = std::min(least, distance);
        }
        return *best;
    }

    void serialize(const Archive& archive, const std::string& name) {
        archive.field(name, free_from_);
    }

private:
    std::vector<Cycle> free_from_;
};

// A path that carries one line in so many cycles, or any number if that is 0.
class Link {
public:
    explicit Link(Cycle line_cycles) : line_cycles_(line_cycles) {}

    // Books the first free turn from `wanted`, and returns when it begins.
    Cycle take(Cycle wanted) {
        if (line_cycles_ == 0) return wanted;
        const u64 turn = wanted / line_cycles_;
        u64 eligible = ~u64{0} << turn % 64;
        for (u64 number = turn / 64;; ++number, eligible = ~u64{0}) {
            Word& word = words_[number % words_.size()];
            if (word.number != number) word = {number, 0};
            const u64 free = eligible & ~word.taken;
            if (free == 0) continue;
            word.taken |= free & -free;
            return std::max(wanted, (number * 64 + std::countr_zero(free)) * line_cycles_);
        }
    }

    void serialize(const Archive& archive, const std::string& name) { archive.field(name, words_); }

private:
    struct Word {
        u64 number = 0;
        u64 taken = 0; // a bit for each of 64 turns
    };

    Cycle line_cycles_;
    std::array<Word, 128> words_{};
};

} // namespace wp
