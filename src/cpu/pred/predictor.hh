#pragma once

#include "cpu/pred/core_predictor.hh"
#include "cpu/pred/recorder.hh"
#include "cpu/pred/rsb.hh"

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
    bool from_decode = false; // the BTB missed, and the decoders redirected fetch late
    bool unknown = false;     // the BTB did not know that there was a branch
    bool flushed = false;     // an entry would have served, but for a flush
    bool overrides = false;   // a slower predictor has overruled a quicker one
    bool settled = false;     // if it proves right, there is nothing to learn
    bool was_settled = false; // but a policy is to hear of it all the same
    bool looked_up_targets = false;
    bool confused = false; // the BTB first took it for another branch
    Structure source = Structure::Direction;
    bool phantom = false; // there is no such branch
    DirectionPredictor::Ticket ticket;
    std::array<Key, 2> history_keys; // for the long history, and for the short one
    Cycle delay = 0;                 // charged by the policies
    const char* refusal = nullptr;   // the control that withheld an entry

    bool misses(VirtAddr actual) const { return !made || target != actual; }
};

// A branch that only the BTB takes to be there, and the entry that said so.
struct Phantom {
    Branch branch;
    Entry entry;
};

inline Entry trained_by(const Query& query, u64 target, bool far) {
    return {.thread = query.domain.thread,
            .state = Entry::State::Valid,
            .indirect = !x86::is_direct(query.kind),
            .far = far,
            .kind_number = static_cast<u8>(query.kind),
            .target = target,
            .pc = query.pc & low_bits(62),
            .by_return = query.kind == BranchKind::Return,
            .user = query.domain.user,
            .address_space = query.domain.address_space};
}

// One thread's view. A branch goes through predict(), follow() and, if it commits, resolve().
class ThreadPredictor {
public:
    struct Checkpoint {
        History history;
        Rsb::Mark rsb;
    };

    ThreadPredictor(const Params& params, CorePredictor& core, Recorder& recorder,
                    const StatGroup& stats);

    [[gnu::always_inline]] Prediction predict(const Branch& branch, bool transient) {
        ++lookups_[branch.kind];
        Prediction prediction;
        if (!predict_ordinary(branch, prediction)) predict_any(branch, prediction);
        btb_hits_ += !prediction.unknown;
        if (x86::is_call(branch.kind)) push_return(branch, transient);
        if (core_.owed_) [[unlikely]]
            prediction.delay = std::exchange(core_.owed_, 0);
        return prediction;
    }
    // The entry behind the last prediction that came from a table of targets.
    Entry& last_entry() { return last_entry_; }
    // Fetch goes on at `target`.
    [[gnu::always_inline]] void follow(const Branch& branch, const Prediction& prediction,
                                       VirtAddr target) {
        const bool conditional = branch.kind == BranchKind::Conditional;
        const bool taken = target != branch.next() || !conditional;
        if (core_.follows_slowly_) [[unlikely]]
            return follow_slowly(branch, prediction, target, taken);
        if (!taken && (prediction.unknown || !history_.has_directions())) return;
        if (!taken) return history_.record_not_taken();
        history_.record_taken(core_.footprint_(branch.pc, target), conditional);
    }
    // Queues the training, which takes effect at cycle `when`.
    [[gnu::always_inline]] void resolve(const Branch& branch, const Prediction& prediction,
                                        VirtAddr target, Cycle when) {
        ++committed_[branch.kind];
        if (!prediction.settled || prediction.target != target)
            learn(branch, prediction, target, when);
    }
    // The same for an indirect branch that a wrong path has found to be mispredicted.
    void resolve_transient(const Branch& branch, const Prediction& prediction, VirtAddr target,
                           Cycle when);
    // Applies the training that is due by `now`.
    void catch_up(Cycle now) {
        while (next_due_ <= now) apply_next();
    }
    // Call before an event, such as a change of privilege, with the cycle of that.
    void finish_older(Cycle now);

    // The first phantom from `from` to before `end`, on a core that has BtbMarks. It is forgotten.
    std::optional<Phantom> find_phantom(VirtAddr from, VirtAddr end);
    // The one behind the last prediction that was `confused`.
    const Phantom& confusion() const { return confusion_; }
    Prediction predict_phantom(const Phantom& phantom);
    // Moves the RSB. Call after checkpoint(), and keep_phantom_calls() after the last squash().
    void enter_phantom(const Branch& branch);
    void keep_phantom_calls() {
        if (!phantom_calls_.empty()) [[unlikely]]
            push_phantom_calls();
    }

    // Other software has run, and has taken this share of what was learnt about histories.
    void disturb(u64 seed, unsigned percent);

    // Each is followed by one squash(), the youngest first.
    Checkpoint checkpoint() {
        if (core_.has_design_) [[unlikely]]
            push_design_histories();
        return {history_, rsb_.mark()};
    }
    void squash(const Checkpoint& checkpoint) {
        if (core_.has_design_) [[unlikely]]
            pop_design_histories();
        history_ = checkpoint.history;
        rsb_.repair(checkpoint.rsb);
    }

    // These return the cycles that the policies charge.
    Cycle write_spec_ctrl(u64 value);
    Cycle write_pred_cmd(u64 value);
    Cycle set_privilege(bool user);
    Cycle set_address_space(u32 address_space);
    // An entry or an exit, which can change all of the domain.
    Cycle set_machine(const Domain& domain);
    void set_automatic_ibrs(bool enabled) { domain_.automatic_ibrs = enabled; }
    void set_halted(bool halted) { domain_.halted = halted; }
    // Takes on a thread's state without any event, after a restore.
    void assume(Domain domain);

    const Domain& domain() const { return domain_; }
    void serialize(const Archive& archive);

private:
    friend class jit::BranchCode;
    friend class jit::Runner;
    friend class CorePredictor;

    struct Update {
        Cycle when;
        VirtAddr pc;
        VirtAddr target;
        Domain domain; // of the branch itself, unless the update is late
        std::array<Key, 2> history_keys;
        DirectionPredictor::Ticket ticket;
        BranchKind kind;
        u8 structures; // a bit for each that is still to be trained
        // Only for a design, and for a policy that hears of resolutions.
        Structure source;
        VirtAddr predicted;

        auto bools() const { return std::tie(domain.user, domain.automatic_ibrs, domain.halted); }
    };

    // A target on its way into the tables, and the slot that it had in `pending_`.
    struct Late {
        Update update;
        u8 slot;

        auto bools() const { return std::tie(update); }
    };

    static constexpr u8 mask_of(Structure structure) {
        return 1U << static_cast<unsigned>(structure);
    }

    // A direct branch that no policy watches, and that the BTB either lacks or has exactly. Most
    // are. For any other this returns false, and has changed nothing that matters.
    [[gnu::always_inline]] bool predict_ordinary(const Branch& branch, Prediction& prediction) {
        constexpr u64 direct = on({Structure::Btb, Structure::Direction},
                                  {BranchKind::Conditional, BranchKind::Jump, BranchKind::Call});
        if (!x86::is_direct(branch.kind) || !shortcuts_ || core_.learns_from_all_ ||
            (core_.subscriptions_.shape | core_.subscriptions_.allow) & direct)
            return false;
        const bool conditional = branch.kind == BranchKind::Conditional;
        const Entry* found = core_.btb_.find(core_.btb_key_(branch.pc));
        if (!found) {
            if (!conditional || branch.direct_target == branch.next()) return false;
            prediction.unknown = prediction.settled = true;
            prediction.target = branch.next();
            return true;
        }
        if (!found->valid() || found->indirect ||
            target_of(*found, branch.pc) != branch.direct_target)
            return false;
        prediction.target = branch.direct_target;
        prediction.settled = true;
        if (!conditional) return true;
        const auto guess =
            core_.direction_.predict(static_cast<u32>(branch.pc), history_, prediction.ticket);
        prediction.settled = guess.settled;
        prediction.overrides = guess.overrides;
        prediction.target = guess.taken ? branch.direct_target : branch.next();
        return true;
    }
    VirtAddr target_of(const Entry& entry, VirtAddr pc) const {
        const u64 stored = entry.far ? ~u64{0} : core_.target_mask_;
        return (pc & ~stored) | (entry.target & stored);
    }
    // What predict_ordinary() makes of a conditional branch for which generated code has guessed.
    Prediction prediction_from(const Branch& branch, DirectionPredictor::Guess guess,
                               const u64* hashes) const {
        Prediction prediction;
        prediction.target = guess.taken ? branch.direct_target : branch.next();
        prediction.overrides = guess.overrides;
        prediction.settled = guess.settled;
        core_.direction_.fill_in(prediction.ticket, static_cast<u32>(branch.pc), hashes);
        return prediction;
    }
    void predict_any(const Branch& branch, Prediction& prediction);
    void push_return(const Branch& branch, bool transient);
    template <class Hook> Cycle announce(const Hook& hook);
    void follow_slowly(const Branch& branch, const Prediction& prediction, VirtAddr target,
                       bool taken);
    // The designs catch up with whatever is done to the history, before they are next used.
    HistoryBits& lend_history();
    void settle_history() {
        if (history_before_lending_) [[unlikely]]
            replace_design_histories();
    }
    void replace_design_histories();
    void push_design_histories();
    void pop_design_histories();
    Designed::Place next_place() const { return {domain_.thread, newest_}; }
    bool allowed(const Query& query, Prediction& prediction);
    bool override_return(const Branch& branch, Prediction& prediction);
    void blame_flush(const Query& query, const Entry& entry, Prediction& prediction);
    bool look_up(TargetTable& table, const Query& query, Key key, Prediction& prediction);
    bool use(const Entry* found, const Query& query, Prediction& prediction);
    bool look_up_by_history(const Query& query, Prediction& prediction);
    DirectionPredictor::Guess guess_direction(const Branch& branch,
                                              DirectionPredictor::Ticket& ticket);
    DirectionPredictor::Guess guess_taken(const Branch& branch, Prediction& prediction);
    // Whether the BTB knows of a branch here. A policy has no say, since no target comes of it.
    bool knows(const Branch& branch) {
        const Entry* found = core_.btb_.find(core_.btb_key_(branch.pc));
        return found && found->valid();
    }
    void predict_direction(const Branch& branch, Prediction& prediction);
    void predict_direct(const Branch& branch, Prediction& prediction);
    void predict_indirect(const Branch& branch, Prediction& prediction);
    void predict_return(const Branch& branch, Prediction& prediction);
    Entry return_entry(const Branch& branch) const;

    // See confusion.cc.
    std::optional<Phantom> take_entry(VirtAddr pc);
    Phantom take(const Entry& entry, VirtAddr pc, Key key);
    void confuse(const Entry& entry, const Query& query, Prediction& prediction);
    void push_phantom_calls();
    bool lacks_own_entry(const Branch& branch);
    void take_from_upper_half(const Branch& branch, Prediction& prediction);

    // See training.cc.
    void learn(const Branch& branch, const Prediction& prediction, VirtAddr target, Cycle when);
    u8 tables_for_target(const Prediction& prediction, bool wrong) const;
    Update& queue(const Branch& branch, VirtAddr target, Cycle when, u8 structures);
    void cancel_updates(Structure structure);
    void store_in_btb(Key key, const Entry& entry);
    template <class Store> void store(Structure structure, const Update& update, const Store& put);
    void train_direction(const Update& update, Designed::Place place);
    void apply(const Update& update, Designed::Place place);
    void apply_and_report(const Update& update, Designed::Place place);
    void apply_oldest();
    void apply_oldest_late();
    void apply_next();
    Cycle oldest_due() const { return oldest_ == newest_ ? ~Cycle{0} : pending_[oldest_].when; }
    Late& late(u8 count) { return late_[count % late_.size()]; }
    void note_next_due() {
        next_due_ = oldest_due();
        if (oldest_late_ != newest_late_) [[unlikely]]
            next_due_ = std::min(next_due_, late(oldest_late_).update.when);
    }

    CorePredictor& core_;
    Recorder& recorder_;
    Domain& domain_;
    const bool btb_overrides_returns_;
    const bool shortcuts_;
    const bool takes_upper_half_;
    const bool keeps_phantom_calls_;
    const bool events_wait_for_late_;
    const Cycle update_cycles_;
    History history_;
    std::optional<HistoryBits> history_before_lending_;
    BranchOutcome designs_outcome_{}; // counts their evictions
    Rsb rsb_;
    Entry last_entry_;
    std::array<Update, 256> pending_{};
    u8 oldest_ = 0;
    u8 newest_ = 0;
    u8 oldest_late_ = 0;
    u8 newest_late_ = 0;
    Cycle next_due_ = ~Cycle{0}; // the time of the oldest of either queue

    StatGroup stats_;
    CounterVector<BranchKind> lookups_{stats_, "lookups_0", "predictions, wrong paths included",
                                       branch_kind_names};
    CounterVector<BranchKind> committed_{stats_, "committed_0", "branches committed",
                                         branch_kind_names};
    CounterVector<BranchKind> mispredicted_{stats_, "mispredicted_0",
                                            "committed branches predicted wrongly or not at all",
                                            branch_kind_names};
    CounterVector<BranchKind> unpredicted_{
        stats_, "unpredicted_0", "committed branches that had no prediction", branch_kind_names};
    Counter btb_hits_{stats_, "BTBHits", "lookups for which the BTB knew the branch"};
    Counter indirect_lookups_{stats_, "indirectLookups",
                              "lookups in the history-indexed predictor"};
    Counter indirect_hits_{stats_, "indirectHits", "hits in the history-indexed predictor"};
    Counter refused_{stats_, "refusedByPolicy", "entries that matched, but that a policy withheld"};
    Counter rsb_pushes_{stats_, "ras.pushes", "RSB pushes"};
    Counter rsb_pops_{stats_, "ras.pops", "RSB pops"};
    Counter rsb_underflows_{stats_, "ras.underflows", "returns that the RSB had nothing for"};
    Counter phantoms_{stats_, "phantoms", "branches that fetch followed, and that were not there"};
    Counter half_line_targets_{stats_, "halfLineTargets",
                               "targets taken from the other half of a line"};
    Counter overtaken_{stats_, "overtakenUpdates", "times that an event overtook a late update"};

    Phantom confusion_{};
    std::vector<Branch> phantom_calls_;
    std::array<Late, 64> late_{};
    bool spared_call_ = false; // see CorePredictor::forget_guests_calls()
};

} // namespace wp::pred
