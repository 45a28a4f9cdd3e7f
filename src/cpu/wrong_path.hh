#pragma once

#include <random>

#include "cpu/instruments.hh"
#include "cpu/pipeline.hh"
#include "cpu/stale_memory.hh"

namespace wp {

// Follows committed branches through the predictor, and really executes what it gets wrong. A
// load that faults, or that passes a store, starts a wrong path too.
class Speculator {
public:
    Speculator(const Params& params, x86::Cpu& cpu, Core& core, Pipeline& pipeline,
               pred::ThreadPredictor& predictor, Instruments& instruments, Recorder& recorder,
               const StatGroup& stats);

    // Call when the branch that ends `block` has executed and been timed.
    void commit_branch(const x86::Block& block, VirtAddr page, Cycle resolved);
    // Call when the pipeline has stopped at instruction `load`, which passed a store.
    void replay_load(const x86::Block& block, VirtAddr page, unsigned load);
    // Call when the instruction at RIP has faulted, and all before it has been timed.
    void run_past_fault();
    // The same as commit_branch() without time: the predictor learns, and no wrong path runs.
    void warm_branch(const x86::Block& block, VirtAddr page);
    void serialize(const Archive& archive) {
        archive.field("random", random_state_);
        stale.serialize(archive);
    }

    StaleMemory stale;

private:
    enum class Mode : u8 { Off, On, Random };
    // Why a walk stopped executing.
    enum class End : u8 {
        Resolved,
        WindowFull,
        NoPrediction,
        Fence,
        SystemInstruction,
        FetchFault,
        Garbage,
        Unimplemented,
        Count
    };
    static constexpr const char* end_names[] = {"resolved", "windowFull",        "noPrediction",
                                                "fence",    "systemInstruction", "fetchFault",
                                                "garbage",  "unimplemented"};

    struct Execution {
        unsigned entered; // instructions that got into the window
        Cycle completed;
    };

    pred::Prediction predict(const pred::Branch& branch, bool transient);
    void steer(const pred::Branch& branch, const pred::Prediction& prediction);
    void charge_since(Cycle unhindered, Stall cause);
    void observe(const x86::Block& block, const pred::Branch& branch,
                 const pred::Prediction& prediction, Cycle resolved);
    template <class Body> void transiently(const Body& body);
    template <class Start> void explore(Cycle squash, const Start& start);
    void walk(const pred::Branch& branch, const pred::Prediction& prediction, Cycle squash);
    End run_until(Cycle squash);
    Execution execute(const x86::Block& block, VirtAddr page, Cycle squash);
    void blame(const pred::Branch& branch, const pred::Prediction& prediction);

    x86::Cpu& cpu_;
    Core& core_;
    Pipeline& pipeline_;
    pred::ThreadPredictor& predictor_;
    Instruments& instruments_;
    Recorder& recorder_;
    Mode mode_;
    bool falls_through_;
    unsigned queue_entries_;
    Witness::Cause cause_;
    std::minstd_rand random_state_;

    Counter mispredicts_;
    Counter replays_;
    Counter squashed_;
    Counter walks_;
    Counter faults_;
    Counter fills_;
    CounterVector<End> ends_;
};

} // namespace wp
