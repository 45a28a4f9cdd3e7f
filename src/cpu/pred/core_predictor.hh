#pragma once

#include <memory>
#include <optional>

#include "base/stats.hh"
#include "cpu/pred/btb_marks.hh"
#include "cpu/pred/designed.hh"
#include "cpu/pred/direction.hh"

namespace wp::pred {

class ThreadPredictor;

// The tables that a core's threads share, and the policies that guard them.
class CorePredictor final : public Controls {
public:
    CorePredictor(const Params& params, const StatGroup& stats);
    CorePredictor(const CorePredictor&) = delete;

    // The profile's own controls come first, unless the new policy replaces them.
    void add_policy(std::unique_ptr<Policy> policy, bool replaces = false);
    // It takes the place of the vendor's direction predictor, or of its history-indexed table.
    void set_design(std::unique_ptr<DesignCalls> calls);
    u64 storage_bits(Structure structure) const;
    bool guards_accesses() const { return guards_accesses_; }
    // Null unless the BTB predicts branches where there are none.
    const BtbMarks* marks() const { return marks_.get(); }
    void judge(MemoryAccess& access, bool stores);

    std::span<const Domain> threads() const override { return {domains_.data(), members_.size()}; }
    void flush(Structure structure, Scope scope, u8 thread, const Filter& filter = {}) override;
    HistoryBits& history(u8 thread) override;
    SavedDirections save_directions(bool only_base = false) override;
    void restore_directions(const SavedDirections& saved) override;
    void charge(Cycle cycles) override;
    u64& counter(const std::string& name) override;
    // A thread is inside a barrier from its write until it next runs. The earliest thread always
    // runs first, so its sibling has then caught up with it, to within a quantum.
    void set_in_barrier(u8 thread, bool inside) { in_barrier_[thread] = inside; }
    bool in_barrier(u8 thread) const { return in_barrier_[thread]; }
    // Takes what virtual machines have pushed out of a thread's RSB. With `spare_last`, their last
    // call stays until the first return that is mispredicted, which is the first unbalanced one.
    void forget_guests_calls(u8 thread, bool spare_last);
    // What is left of a policy's key, or of a near target, once it is cut to a table's widths.
    Key kept_bits(Structure structure) const;
    u64 kept_target_bits() const { return target_mask_; }
    void serialize(const Archive& archive);

private:
    friend class jit::BranchCode;
    friend class jit::Runner;
    friend class ThreadPredictor;
    using Hook = u64 Subscriptions::*;

    struct Member {
        std::unique_ptr<Policy> policy;
        Subscriptions wanted;
    };

    bool watched(Hook hook, const Query& query) const {
        return subscriptions_.*hook & subscription(query.structure, query.kind);
    }
    // Calls each policy that subscribes to the query, and returns the first that says no.
    template <class Call> const Policy* consult(Hook hook, const Query& query, const Call& call) {
        if (!watched(hook, query)) return nullptr;
        for (const auto& [policy, wanted] : policies_)
            if (wanted.*hook & subscription(query.structure, query.kind) && !call(*policy))
                return policy.get();
        return nullptr;
    }
    Key shaped(const Query& query, Key key) {
        consult(&Subscriptions::shape, query, [&](Policy& policy) {
            policy.shape(query, key);
            return true;
        });
        return key;
    }
    const Policy* refuser(const Query& query, Entry& entry) {
        return consult(&Subscriptions::allow, query,
                       [&](Policy& policy) { return policy.allow(query, entry); });
    }
    bool may_train(const Query& query, Entry& entry) {
        return !consult(&Subscriptions::train, query,
                        [&](Policy& policy) { return policy.train(query, entry); });
    }
    // Whether the profile's own controls would let an entry through. This has no effects.
    bool would_serve(const Query& query, Entry entry);
    void train_direction(const DirectionPredictor::Ticket& ticket, bool taken, const Entry& entry);
    ThreadPredictor& member(u8 thread);
    void note_needs();
    template <class Call> void for_each_design(const Call& call) {
        if (direction_design_) call(*direction_design_);
        if (indirect_design_) call(*indirect_design_);
    }

    DirectionPredictor direction_;
    TargetTable btb_;
    TargetTable indirect_;
    Footprint footprint_;
    History::Window indirect_history_;
    std::optional<History::Window> short_history_;
    u64 target_mask_;
    Subscriptions subscriptions_;
    u32 watched_kinds_ = 0; // a bit for each kind of branch whose usual prediction a policy sees
    bool has_design_ = false;
    bool learns_from_all_ = false; // even from a branch whose prediction is settled
    bool follows_slowly_ = false;  // a design or a policy sees the history
    bool sees_training_ = false;
    bool guards_accesses_ = false;
    std::unique_ptr<Designed> direction_design_;
    std::unique_ptr<Designed> indirect_design_;
    std::vector<Member> policies_;
    bool replaced_ = false;
    Cycle owed_ = 0; // charged by the policies, and not yet taken by a thread
    std::array<u8, 2> in_barrier_{};
    std::array<Domain, 2> domains_;
    std::vector<ThreadPredictor*> members_;
    StatGroup stats_;
    std::map<std::string, u64> counters_;
    // Who last trained each counter of the direction predictor. It is empty unless a policy asks.
    std::vector<Entry> direction_entries_;
    std::unique_ptr<BtbMarks> marks_;
    BtbIndex btb_key_;
};

} // namespace wp::pred
