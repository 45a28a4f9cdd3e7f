#pragma once

#include <random>

#include "cpu/handover.hh"
#include "cpu/instruments.hh"

namespace wp {

// Follows committed branches through the predictor, and really executes what it gets wrong. A
// load that faults, or that passes a store, starts a wrong path too.
class Speculator {
public:
    Speculator(const Params& params, x86::Cpu& cpu, Core& core, Pipeline& pipeline,
               pred::ThreadPredictor& predictor, Instruments& instruments, Recorder& recorder,
               const StatGroup& stats);

    // Instructions that have just executed, and the registers that they began with.
    struct Executed {
        const Snapshot* before; // needed only if one of their loads passes a store
        Pipeline::Stretch stretch;
    };

    // The pipeline has made `progress` with them. Times the `rest`, and returns when the last of
    // them completed.
    [[gnu::always_inline]] Cycle commit(const Executed& executed, Pipeline::Stretch rest,
                                        const Pipeline::Progress* progress) {
        for (; progress->passed; progress = &pipeline_.commit(rest))
            replay_committed(executed, rest.first, *progress->passed);
        return progress->completed;
    }
    // A branch that has just executed and been timed.
    struct Resolved {
        const x86::Block& block;
        pred::Branch branch;
        Cycle when;
        const pred::Prediction* guess = nullptr; // if the predictor has been asked already
    };
    static pred::Branch branch_of(FrontEnd::Code code) {
        const x86::Insn& last = code.block.insns()[code.block.count - 1];
        return {code.block.branch, code.page + last.last_byte(),
                code.page + static_cast<u64>(last.imm)};
    }

    // The cycles at which a path's fetch stops, and its issue.
    struct Reach {
        Cycle redirect = never;
        Cycle squash = never;
    };

    // Call before a block executes.
    void approach(FrontEnd::Code code, const Reach& reach) {
        if (core_.predictor.marks()) meet_phantoms(code, reach);
    }
    void commit_branch(const Resolved& resolved);
    // The same on a wrong path, where it may only have been fetched. False if fetch cannot go on.
    bool follow_branch(const Resolved& resolved, bool executed, const Reach& reach);
    void witness_read(VirtAddr reader) {
        if (reader) instruments_.witness.record(reader, cause_);
    }
    // Call when the instruction at RIP has faulted, and all before it has been timed.
    void run_past_fault();
    // The same as commit_branch() without time: the predictor learns, and no wrong path runs.
    void warm_branch(const Resolved& resolved);

    // Other software disturbs the predictors while they warm, too. Returns when it next does.
    Cycle warm_noise(Cycle now) {
        if (now >= next_disturbance_) disturb(now);
        return next_disturbance_;
    }

    // What a wrong path's RDTSC reads, while one runs, and otherwise 0.
    Cycle wrong_path_time() const { return cpu_.mmu.transient() ? pipeline_.next_dispatch() : 0; }
    void serialize(const Archive& archive) {
        archive.field("random", random_state_);
        archive.field("next_disturbance", next_disturbance_);
    }
    const Cycle& next_disturbance() const { return next_disturbance_; }
    // Generated code does not record, share a core or hold accesses back.
    bool can_use_runner() const {
        return runner && mode_ != Mode::Random && !core_.shared() && !recorder_.on() &&
               !instruments_.crossings.on && !core_.predictor.guards_accesses();
    }

    BlockRunner* runner = nullptr;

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
    void count_crossing(const pred::Branch& branch, const pred::Prediction& prediction, u64 code,
                        bool resolved);
    void record_prediction(const pred::Branch& branch, const pred::Prediction& prediction, u64 code,
                           VirtAddr target, Cycle resolved);
    void disturb(Cycle now);
    template <class Body> void transiently(const Body& body);
    template <class Start> void explore(u8 shadow, const Reach& reach, const Start& start);
    void walk(const pred::Branch& branch, const pred::Prediction& prediction, Cycle squash);
    End run_until(Reach reach, Snapshot& saved);
    Entered execute(FrontEnd::Code code, unsigned first, Cycle squash, unsigned wanted);
    Entered take_over(const Handover& left, Cycle squash);
    std::optional<Entered> speculate(const Executed& executed, Pipeline::Stretch rest,
                                     const Pipeline::Progress* progress, bool faulted,
                                     Cycle squash);
    void replay_committed(const Executed& executed, unsigned load, LoadStoreUnit::Store& passed);
    void pass_store(const Executed& executed, unsigned load, LoadStoreUnit::Store& passed,
                    Cycle squash);
    void blame(const pred::Branch& branch, const pred::Prediction& prediction);
    // Issue goes on for a while after what started a wrong path has come to light.
    Cycle squash_after(Cycle resolved, Cycle outer = never) const {
        return std::min(resolved + squash_cycles_, outer);
    }
    // Fetch is redirected before issue stops. What it brought later could not issue anyway.
    Reach until(Cycle squash) const {
        return {squash - std::min(squash_cycles_, pipeline_.front_end.depth()), squash};
    }

    // See phantom_paths.cc.
    void meet_phantoms(FrontEnd::Code code, const Reach& outer);
    void follow_confusion(const Resolved& resolved, const Reach& outer);
    Cycle follow_phantom(pred::Phantom phantom, FrontEnd::Code code, unsigned before,
                         const Reach& outer);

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
    const Cycle decode_cycles_;
    const Cycle phantom_cycles_;
    const bool wrong_paths_train_;
    const Noise noise_;
    Cycle next_disturbance_;
    Witness::Cause cause_;
    std::minstd_rand random_state_;

    StatGroup stats_;
    Counter mispredicts_{stats_, "commit.branchMispredicts",
                         "committed branches that redirected fetch"};
    Counter replays_{stats_, "iew.memOrderViolationEvents",
                     "loads that passed a store to their bytes"};
    Counter squashed_{stats_, "commit.commitSquashedInsts", "instructions executed on wrong paths"};
    Counter walks_{stats_, "wrongPath.walks", "wrong paths taken, nested ones included"};
    Counter faults_{stats_, "wrongPath.faults", "wrong-path instructions that faulted"};
    Counter fills_{stats_, "wrongPath.fills", "lines that wrong paths brought into the L1D"};
    Counter disturbances_{stats_, "branchPred.disturbances",
                          "times that noise went through the predictors"};
    CounterVector<End> ends_{stats_, "wrongPath.ended", "why wrong paths stopped executing",
                             end_names};
};

} // namespace wp
