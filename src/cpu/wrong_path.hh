#pragma once

#include <random>

#include "cpu/pipeline.hh"

namespace wp {

// Follows committed branches through the predictor, and really executes what it gets wrong.
class Speculator {
public:
    Speculator(const Params& params, x86::Cpu& cpu, Core& core, Pipeline& pipeline,
               pred::ThreadPredictor& predictor, Witness& witness, const StatGroup& stats);

    // Call when the branch that ends `block` has executed and been timed.
    void commit_branch(const x86::Block& block, VirtAddr page, Cycle resolved);
    // The same without time: the predictor learns, and no wrong path runs.
    void warm_branch(const x86::Block& block, VirtAddr page);
    void serialize(const Archive& archive) { archive.field("random", random_state_); }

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
    void walk(const pred::Branch& branch, const pred::Prediction& prediction, Cycle squash);
    End run_until(Cycle squash);
    Execution execute(const x86::Block& block, VirtAddr page, Cycle squash);
    void blame(const pred::Branch& branch, const pred::Prediction& prediction);

    x86::Cpu& cpu_;
    Core& core_;
    Pipeline& pipeline_;
    pred::ThreadPredictor& predictor_;
    Witness& witness_;
    Mode mode_;
    bool falls_through_;
    unsigned queue_entries_;
    unsigned depth_ = 0;
    Witness::Cause cause_;
    std::minstd_rand random_state_;

    Counter mispredicts_;
    Counter squashed_;
    Counter walks_;
    Counter faults_;
    Counter fills_;
    CounterVector<End> ends_;
};

} // namespace wp
