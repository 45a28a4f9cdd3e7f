#pragma once

#include <random>

#include "cpu/instruments.hh"
#include "cpu/pipeline.hh"
#include "cpu/snapshot.hh"

namespace wp {

// Follows committed branches through the predictor, and really executes what it gets wrong. A
// load that faults, or that passes a store, starts a wrong path too.
class Speculator {
public:
    Speculator(const Params& params, x86::Cpu& cpu, Core& core, Pipeline& pipeline,
               pred::ThreadPredictor& predictor, Instruments& instruments, Recorder& recorder,
               const StatGroup& stats);

    // Times instructions `first` to `end` of a block, which began with the registers `before`.
    // Returns when the last of them completed.
    [[gnu::always_inline]] Cycle commit(FrontEnd::Code code, unsigned first, unsigned end,
                                        const Snapshot& before) {
        Pipeline::Stretch stretch{code, first, end, cpu_.mmu.effects.begin()};
        for (;;) {
            const Pipeline::Progress& progress = pipeline_.commit(stretch);
            if (!progress.passed) [[likely]]
                return progress.completed;
            replay_committed({before, {code, first, end, cpu_.mmu.effects.begin()}}, stretch.first,
                             *progress.passed);
        }
    }
    // Call when the branch that ends `block` has executed and been timed.
    void commit_branch(const x86::Block& block, VirtAddr page, Cycle resolved);
    // Call when the instruction at RIP has faulted, and all before it has been timed.
    void run_past_fault();
    // The same as commit_branch() without time: the predictor learns, and no wrong path runs.
    void warm_branch(const x86::Block& block, VirtAddr page);

    // What a wrong path's RDTSC reads, while one runs, and otherwise 0.
    Cycle wrong_path_time() const { return cpu_.mmu.transient() ? pipeline_.next_dispatch() : 0; }
    void serialize(const Archive& archive) {
        archive.field("random", random_state_);
        archive.field("next_disturbance", next_disturbance_);
    }

private:
    enum class Mode : u8 { Off, On, Random };
    // Why a walk stopped executing. The last two are the engine's reasons, not the hardware's.
    enum class End : u8 {
        Resolved,
        WindowFull,
        NoPrediction,
        Fence,
        SystemInstruction,
        FetchFault,
        Garbage,
        Unimplemented,
        Limit,
        Count
    };
    static constexpr const char* end_names[] = {"resolved", "windowFull",        "noPrediction",
                                                "fence",    "systemInstruction", "fetchFault",
                                                "garbage",  "unimplemented",     "limit"};

    // Instructions that have just executed, and the registers that they began with.
    struct Executed {
        const Snapshot& before;
        Pipeline::Stretch stretch;
    };

    struct Entered {
        Cycle completed;
        unsigned count; // of a block's instructions that got into the window
        bool full;
    };

    pred::Prediction predict(const pred::Branch& branch, bool transient);
    void steer(const pred::Branch& branch, const pred::Prediction& prediction);
    void charge_since(Cycle unhindered, Stall cause);
    void observe(const x86::Block& block, const pred::Branch& branch,
                 const pred::Prediction& prediction, Cycle resolved);
    void disturb(Cycle now);
    template <class Body> void transiently(const Body& body);
    template <class Start> void explore(Cycle squash, const Start& start);
    void walk(const pred::Branch& branch, const pred::Prediction& prediction, Cycle squash);
    End run_until(Cycle squash, Snapshot& saved);
    Entered execute(FrontEnd::Code code, Cycle squash);
    void replay_committed(const Executed& executed, unsigned load, LoadStoreUnit::Store& passed);
    void pass_store(const Executed& executed, unsigned load, LoadStoreUnit::Store& passed,
                    Cycle squash);
    void blame(const pred::Branch& branch, const pred::Prediction& prediction);
    // Issue goes on for a while after what started a wrong path has come to light.
    Cycle squash_after(Cycle resolved, Cycle outer = never) const {
        return std::min(resolved + squash_cycles_, outer);
    }

    x86::Cpu& cpu_;
    Core& core_;
    Pipeline& pipeline_;
    pred::ThreadPredictor& predictor_;
    Instruments& instruments_;
    Recorder& recorder_;
    const Mode mode_;
    const bool falls_through_;
    const unsigned queue_entries_;
    const Cycle squash_cycles_;
    const Cycle replay_cycles_;
    const Noise noise_;
    Cycle next_disturbance_;
    Witness::Cause cause_;
    std::minstd_rand random_state_;

    Counter mispredicts_;
    Counter replays_;
    Counter squashed_;
    Counter walks_;
    Counter faults_;
    Counter fills_;
    Counter disturbances_;
    CounterVector<End> ends_;
};

} // namespace wp
