#pragma once

#include "base/stats.hh"

namespace wp {

// What a thread can lose cycles to. The difference between two runs explains a loss.
enum class Stall : u8 {
    Msr,         // WRMSR and RDMSR, with whatever the policies charge
    Serialising, // other fences and instructions that drain the pipeline
    Direction,
    Indirect,
    Return,
    Flush, // a branch of any kind whose entry was there until a flush
    Tlb,
    MemoryOrder,
    Held, // accesses and branches that a policy holds back while they are speculative
    Count
};

// Stalls overlap with each other and with useful work, so these are estimates. A branch is charged
// the cycles for which it leaves rename without instructions, and the TLBs those in which a walk is
// under way.
class StallLedger {
public:
    explicit StallLedger(const StatGroup& stats)
        : user_(stats, "stallCycles.user", "cycles lost in user mode", names),
          kernel_(stats, "stallCycles.kernel", "cycles lost in the kernel", names) {}

    void charge(Stall cause, bool user, Cycle cycles) { (user ? user_ : kernel_)[cause] += cycles; }

private:
    static constexpr const char* names[] = {"msr",      "serialising", "direction",
                                            "indirect", "return",      "flush",
                                            "tlb",      "memoryOrder", "held"};

    CounterVector<Stall> user_;
    CounterVector<Stall> kernel_;
};

} // namespace wp
