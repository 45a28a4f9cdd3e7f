#pragma once

#include <bit>

#include "cpu/uops/table.hh"

namespace wp {

// Calls `visit` with each x86::Value of a set, such as Dataflow::reads.
template <class Visit> void for_each_value(u64 values, const Visit& visit) {
    for (; values != 0; values &= values - 1)
        visit(static_cast<unsigned>(std::countr_zero(values)));
}

// What an instruction holds from rename until it retires.
enum class Held : u8 { Rob, IntegerRegister, VectorRegister, FlagRegister, Load, Branch, Count };
using Needs [[gnu::vector_size(8)]] = u8; // by Held

// Where it waits from rename until it issues. The counts of all share a word. Where micro-ops are
// steered, the three after Integer belong to ports 1 to 3.
enum class Scheduler : u8 { Integer, Vector = 4, Memory };
inline constexpr unsigned scheduler_bits = 10;

// An instruction as one core sees it. All that can be worked out beforehand is, so that timing an
// ordinary one takes only additions and maxima.
struct Step {
    enum Flag : u16 {
        Stores = 1,
        Calls = 2,         // what it stores is known at once, however late its target is
        Floats = 4,        // its accesses are the vector unit's
        FirstDecoder = 8,  // no other can decode it
        Elaborate = 16,    // only `timing` and the instruction's Dataflow describe it in full
        Renames = 32,      // its load can take a store's register
        WaitsForData = 64, // it keeps its place in the schedulers until its load has data
        Steered = 128,     // it is given one of its ports at rename
        Indexed = 256,     // its store's address has an index
        Modifies = 512,    // it stores where it has loaded
    };
    // The commonest kinds have routines of their own, which leave out what they do not need.
    enum class Shape : u8 {
        Computes,
        Loads,
        Stores,
        Fused, // a branch or a NOP, for which the instruction before it stands
        Other,
    };
    // Of its address, if it has no index.
    enum class Base : u8 { Other, Stack, Frame };
    using Sources = std::array<u8, 2>;

    static constexpr u64 memory_wait =
        bit(scheduler_bits * static_cast<unsigned>(Scheduler::Memory));

    // What it takes of an entry of the micro-op cache, as three counts in a word.
    static constexpr unsigned fill_bits = 10;
    static constexpr u32 filling(u32 uops, u32 constants, u32 both) {
        return uops | constants << fill_bits | both << 2 * fill_bits;
    }
    // Above the counts, so that no carry clears it. The top bit is FrontEnd::approach()'s.
    static constexpr u32 new_window = 1U << 3 * fill_bits;
    static constexpr u32 overfull =
        (1U | 1U << fill_bits | 1U << 2 * fill_bits) << (fill_bits - 1) | 3 * new_window;

    Needs needs = {};
    const FormTiming* timing = nullptr;
    u64 waits = 0;       // entries of each Scheduler
    u32 fills = 0;       // with `new_window` if the step before it lies in another
    u32 rename_time = 0; // as Fine, like the next four
    u32 retire_time = 0;
    u16 cached_time = 0; // out of the micro-op cache
    u16 decode_time = 0;
    u16 bytes_time = 0; // for its bytes to reach the decoders
    u16 end = 0;        // the page offset of its last byte
    u16 ports = 0;
    u16 flags = 0;
    std::array<u8, 3> sources = {x86::NoSource, x86::NoSource, x86::NoSource};
    std::array<u8, 3> targets = {x86::NoTarget, x86::NoTarget, x86::NoTarget};
    Sources load_address = {x86::NoSource, x86::NoSource};
    Sources store_address = {x86::NoSource, x86::NoSource};
    Base base = Base::Other;
    u8 latency = 0;
    u8 load_delay = 0; // beyond the cache's latency
    u8 length = 0;
    u8 remaining = 0; // see Insn
    Shape shape = Shape::Other;

    // Beyond the one that every instruction counts as.
    unsigned extra_uops() const { return needs[static_cast<unsigned>(Held::Rob)] - 1U; }
    // In an entry of the micro-op cache.
    unsigned cached_slots() const { return fills & low_bits(fill_bits - 1); }
};
static_assert(sizeof(Step) == 64);

} // namespace wp
