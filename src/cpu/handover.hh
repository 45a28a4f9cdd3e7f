#pragma once

#include "cpu/pipeline.hh"
#include "cpu/snapshot.hh"

namespace wp {

class Speculator;

// How a block is timed.
enum class Pace : u8 {
    Committed,
    Transient,
    Fetched, // on a wrong path, once nothing more can enter the window
    Warming,
    Count
};

constexpr bool commits(Pace pace) { return pace == Pace::Committed || pace == Pace::Warming; }

// Where generated code has stopped, and the C++ that it stands for is to go on.
struct Handover {
    u64 instructions = 0;     // of the blocks that need nothing more
    bool unpredicted = false; // the last of them ended a wrong path in that way
    // If this is set, one more block has executed, and the pipeline has made `progress` with it.
    const x86::Block* block = nullptr;
    VirtAddr page = 0;
    x86::Cpu::Outcome outcome;
    const x86::Effect* effects = nullptr;
    unsigned untimed = 0; // its first instruction that has not been timed
    const x86::Effect* untimed_effects = nullptr;
    Pipeline::Progress progress;
    std::unique_ptr<Snapshot> before; // the block, if one of its loads has passed a store

    Pipeline::Stretch executed() const {
        return {{*block, page}, 0, static_cast<unsigned>(outcome.completed), effects};
    }
    Pipeline::Stretch rest() const {
        return {{*block, page}, untimed, static_cast<unsigned>(outcome.completed), untimed_effects};
    }
};

// Runs and times a thread's hot blocks as generated code, with the same results as the C++.
class BlockRunner {
public:
    // No block is begun after so many instructions, or from a cycle on. That is a cycle of rename,
    // or on a wrong path one of fetch.
    struct Bounds {
        u64 instructions;
        Cycle until;
        Cycle now = 0; // while warming
        Cycle squash = never;
        Snapshot* saved = nullptr; // has to cover each block of a wrong path
    };

    virtual ~BlockRunner() = default;
    // Begins with the block at RIP. False if that has no code yet, or if it is not given and has
    // not been jumped to lately.
    virtual bool run(Pace pace, const x86::Block* block, const Bounds& bounds, Handover& left) = 0;
    // Makes run() return after the current block.
    virtual void call_attention() = 0;
};

// What a runner works on.
struct ThreadParts {
    x86::Cpu& cpu;
    Core& core;
    Pipeline& pipeline;
    pred::ThreadPredictor& predictor;
    Speculator& speculator;
    u64& instructions_ahead; // of the thread's clock, whenever a handler runs
};

} // namespace wp
