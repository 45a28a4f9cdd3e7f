#pragma once

#include <memory>

#include "base/stats.hh"
#include "cpu/pred/direction.hh"
#include "cpu/pred/rsb.hh"
#include "cpu/pred/targets.hh"

namespace wp::pred {

// gem5's names for the kinds of branch.
inline constexpr const char* branch_kind_names[] = {"NoBranch",   "DirectCond",     "DirectUncond",
                                                    "CallDirect", "IndirectUncond", "CallIndirect",
                                                    "Return"};

struct Branch {
    BranchKind kind;
    VirtAddr pc;            // of its last byte
    VirtAddr direct_target; // if it has one

    VirtAddr next() const { return pc + 1; }
};

struct Prediction {
    VirtAddr target = 0;
    bool made = true;         // otherwise fetch has nowhere to go until the branch resolves
    bool from_decode = false; // the BTB missed, and the decoder supplied a direct target late
    bool settled = false;
    bool looked_up_targets = false;
    Structure source = Structure::Direction;
    DirectionPredictor::Ticket ticket;
    Key history_key;
};

class ThreadPredictor;

// The tables that a core's threads share, and the policies that guard them.
class CorePredictor final : public Controls {
public:
    explicit CorePredictor(const Params& params);

    void add_policy(std::unique_ptr<Policy> policy);
    std::span<const Domain> threads() const override { return {domains_.data(), members_.size()}; }
    void flush(Structure structure, Scope scope, u8 thread) override;
    void serialize(const Archive& archive);

private:
    friend class ThreadPredictor;

    bool watched(Structure structure, BranchKind kind) const {
        return subscriptions_ & subscription(structure, kind);
    }
    // True if `hook` is for every policy that subscribes to the query.
    template <class Hook> bool consult(const Query& query, const Hook& hook) const {
        if (!watched(query.structure, query.kind)) return true;
        for (const auto& [policy, wanted] : policies_)
            if (wanted & subscription(query.structure, query.kind) && !hook(*policy)) return false;
        return true;
    }
    template <class Hook> Cycle announce(const Hook& hook) {
        Cycle cost = 0;
        for (const auto& member : policies_) cost += hook(*member.first);
        return cost;
    }

    DirectionPredictor direction_;
    TargetTable btb_;
    TargetTable indirect_;
    Footprint footprint_;
    History::Window indirect_history_;
    u64 target_mask_;
    u32 subscriptions_ = 0;
    std::vector<std::pair<std::unique_ptr<Policy>, u32>> policies_;
    std::array<Domain, 2> domains_;
    std::vector<ThreadPredictor*> members_;
};

// One thread's view. A branch goes through predict(), follow() and, if it commits, resolve().
class ThreadPredictor {
public:
    struct Checkpoint {
        History history;
        Rsb::Mark rsb;
    };

    ThreadPredictor(const Params& params, CorePredictor& core, const StatGroup& stats);

    Prediction predict(const Branch& branch, bool transient);
    // The entry behind the last prediction that came from a table of targets.
    const Entry& last_entry() const { return last_entry_; }
    // Fetch goes on at `target`.
    void follow(const Branch& branch, VirtAddr target) {
        if (target != branch.next() || branch.kind != BranchKind::Conditional)
            history_.record(core_.footprint_(branch.pc, target));
    }
    // Queues the training, which takes effect at cycle `when`.
    void resolve(const Branch& branch, const Prediction& prediction, VirtAddr target, Cycle when);
    // Applies the training that is due by `now`.
    void catch_up(Cycle now) {
        while (oldest_ != newest_ && pending_[oldest_].when <= now) apply(pending_[oldest_++]);
    }

    Checkpoint checkpoint() const { return {history_, rsb_.mark()}; }
    void squash(const Checkpoint& checkpoint) {
        history_ = checkpoint.history;
        rsb_.repair(checkpoint.rsb);
    }

    // These return the cycles that the policies charge.
    Cycle write_spec_ctrl(u64 value);
    Cycle write_pred_cmd(u64 value);
    Cycle set_privilege(bool user);
    Cycle set_address_space(u32 address_space);
    // Takes on a thread's state without any event, after a restore.
    void assume(u32 address_space, u64 spec_ctrl, bool user);

    const Domain& domain() const { return domain_; }
    void serialize(const Archive& archive);

private:
    friend class CorePredictor;

    struct Update {
        Cycle when;
        VirtAddr pc;
        VirtAddr target;
        Domain domain; // of the branch itself, not of whatever runs when the update lands
        Key history_key;
        DirectionPredictor::Ticket ticket;
        BranchKind kind;
        u8 structures; // a bit for each that is still to be trained
    };

    Key shaped(const Query& query, Key key) const;
    bool look_up(TargetTable& table, const Query& query, Key key, Prediction& prediction);
    void predict_direction(const Branch& branch, Prediction& prediction);
    void predict_direct(const Branch& branch, Prediction& prediction);
    void predict_indirect(const Branch& branch, Prediction& prediction);
    void predict_return(const Branch& branch, Prediction& prediction);
    void store(TargetTable& table, const Query& query, Key key, VirtAddr target);
    void apply(const Update& update);

    CorePredictor& core_;
    Domain& domain_;
    History history_;
    Rsb rsb_;
    Entry last_entry_;
    std::array<Update, 256> pending_{};
    u8 oldest_ = 0;
    u8 newest_ = 0;

    CounterVector<BranchKind> lookups_;
    CounterVector<BranchKind> committed_;
    CounterVector<BranchKind> mispredicted_;
    CounterVector<BranchKind> unpredicted_;
    Counter btb_lookups_;
    Counter btb_hits_;
    Counter indirect_lookups_;
    Counter indirect_hits_;
    Counter refused_;
    Counter rsb_pushes_;
    Counter rsb_pops_;
    Counter rsb_underflows_;
};

} // namespace wp::pred
