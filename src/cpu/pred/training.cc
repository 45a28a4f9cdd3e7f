// What a resolved branch teaches the predictors, and when.

#include "cpu/pred/predictor.hh"

namespace wp::pred {

namespace {

// Beside the structures: the BTB is to note that there is a branch, even if it gets no target.
constexpr u8 presence = 1U << static_cast<unsigned>(Structure::Count);
// A policy is to hear what became of the branch.
constexpr u8 report = presence << 1;

} // namespace

void ThreadPredictor::learn(const Branch& branch, const Prediction& prediction, VirtAddr target,
                            Cycle when) {
    const bool wrong = prediction.misses(target);
    mispredicted_[branch.kind] += wrong;
    unpredicted_[branch.kind] += !prediction.made;
    if (spared_call_ && wrong && branch.kind == BranchKind::Return) [[unlikely]]
        spared_call_ = rsb_.flush_guests(false);

    u8 structures = 0;
    DirectionPredictor::Ticket late_ticket;
    if (branch.kind == BranchKind::Conditional) {
        const bool taken = target != branch.next();
        if (prediction.unknown ? taken : wrong || !prediction.settled)
            structures |= mask_of(Structure::Direction);
        if (prediction.unknown && taken) guess_direction(branch, late_ticket);
    }
    if (x86::is_direct(branch.kind) && target == branch.direct_target &&
        (prediction.unknown || prediction.from_decode))
        structures |= mask_of(Structure::Btb);
    if (prediction.unknown && !x86::is_direct(branch.kind)) structures |= presence;
    if (prediction.looked_up_targets) structures |= tables_for_target(prediction, wrong);
    if (prediction.source == Structure::Btb && !prediction.looked_up_targets) [[unlikely]] {
        const Query query{Structure::Btb, branch.kind, branch.pc, domain_};
        core_.btb_.erase(core_.shaped(query, core_.btb_key_(branch.pc)));
    }
    const Structure source = branch.kind == BranchKind::Conditional ? Structure::Direction
                             : x86::is_direct(branch.kind)          ? Structure::Btb
                                                                    : prediction.source;
    if (prediction.was_settled && !wrong) structures = 0;
    if (core_.subscriptions_.branch_resolved & subscription(source, branch.kind))
        structures |= report;
    if (structures == 0) return;

    // A mere report holds up no training behind it.
    Update& update = queue(branch, target, structures == report ? 0 : when, structures);
    update.source = source;
    update.predicted = prediction.made ? prediction.target : 0;
    if (structures & mask_of(Structure::Direction))
        update.ticket = prediction.unknown ? late_ticket : prediction.ticket;
    if (structures & mask_of(Structure::Indirect)) update.history_keys = prediction.history_keys;
}

// History is spent only on branches that their address alone does not predict.
u8 ThreadPredictor::tables_for_target(const Prediction& prediction, bool wrong) const {
    const bool by_history = prediction.source == Structure::Indirect ||
                            (wrong && prediction.made) || core_.indirect_design_;
    return mask_of(Structure::Btb) | (by_history ? mask_of(Structure::Indirect) : 0);
}

void ThreadPredictor::resolve_transient(const Branch& branch, const Prediction& prediction,
                                        VirtAddr target, Cycle when) {
    Update& update = queue(branch, target, when, tables_for_target(prediction, true));
    update.source = prediction.source;
    update.predicted = prediction.made ? prediction.target : 0;
    update.history_keys = prediction.history_keys;
}

// The caller adds what the structures need in order to find their entries.
ThreadPredictor::Update& ThreadPredictor::queue(const Branch& branch, VirtAddr target, Cycle when,
                                                u8 structures) {
    if (static_cast<u8>(newest_ + 1) == oldest_) apply_oldest();
    if (newest_ == oldest_) next_due_ = std::min(next_due_, when);
    Update& update = pending_[newest_++];
    update.when = when;
    update.pc = branch.pc;
    update.target = target;
    update.domain = domain_;
    update.kind = branch.kind;
    update.structures = structures;
    return update;
}

void ThreadPredictor::store_in_btb(Key key, const Entry& entry) {
    core_.btb_.store(key, entry);
    if (core_.marks_) core_.marks_->mark(entry.trainer());
}

template <class Store>
void ThreadPredictor::store(Structure structure, const Update& update, const Store& put) {
    const Query query{structure, update.kind, update.pc, update.domain};
    const bool far = (update.target ^ query.pc) & ~core_.target_mask_;
    Entry entry = trained_by(query, far ? update.target : update.target & core_.target_mask_, far);
    if (!core_.may_train(query, entry)) return;
    put(query, entry);
    if (recorder_.on()) [[unlikely]] {
        Event& event = recorder_.add(Event::Training, update.domain, update.pc, update.when);
        event.set_detail(structure, update.kind);
        event.address = update.target;
    }
}

inline void ThreadPredictor::train_direction(const Update& update, Designed::Place place) {
    const Query query{Structure::Direction, update.kind, update.pc, update.domain};
    const bool taken = update.target != update.pc + 1;
    if (!core_.sees_training_ && !core_.watched(&Subscriptions::allow, query)) [[likely]]
        return core_.direction_.train(update.ticket, taken);
    Entry entry = trained_by(query, taken, false);
    if (!core_.may_train(query, entry)) return;
    if (!core_.direction_design_)
        return core_.train_direction(update.ticket, entry.target & 1, entry);
    designs_outcome_.evicted_directions +=
        core_.direction_design_->train(place, entry, update.predicted != update.target);
}

void ThreadPredictor::apply(const Update& update, Designed::Place place) {
    const auto store_by_history = [&](Key key) {
        store(Structure::Indirect, update, [&](const Query& query, const Entry& entry) {
            core_.indirect_.store(core_.shaped(query, key), entry);
        });
    };
    if (update.structures & mask_of(Structure::Direction)) train_direction(update, place);
    if (update.structures & mask_of(Structure::Btb))
        store(Structure::Btb, update, [&](const Query& query, const Entry& entry) {
            store_in_btb(core_.shaped(query, core_.btb_key_(update.pc)), entry);
        });
    if (update.structures & mask_of(Structure::Indirect) && core_.indirect_design_) {
        store(Structure::Indirect, update, [&](const Query&, const Entry& entry) {
            designs_outcome_.evicted_targets +=
                core_.indirect_design_->train(place, entry, update.predicted != update.target);
        });
    } else if (update.structures & mask_of(Structure::Indirect)) {
        if (core_.short_history_) store_by_history(update.history_keys[1]);
        store_by_history(update.history_keys[0]);
    }
    if (update.structures & presence && !knows({update.kind, update.pc, 0})) {
        Entry entry = trained_by({Structure::Btb, update.kind, update.pc, update.domain}, 0, false);
        entry.indirect = false;
        entry.by_return = false;
        store_in_btb(core_.btb_key_(update.pc), entry);
    }
}

void ThreadPredictor::apply_and_report(const Update& update, Designed::Place place) {
    const auto evicted_targets = [&] {
        return core_.btb_.evictions() + core_.indirect_.evictions();
    };
    const u64 targets = evicted_targets(), directions = core_.direction_.evictions();
    BranchOutcome& outcome = designs_outcome_ = {update.predicted, update.target, 0, 0};
    apply(update, place);
    outcome.evicted_targets += static_cast<unsigned>(evicted_targets() - targets);
    outcome.evicted_directions += static_cast<unsigned>(core_.direction_.evictions() - directions);
    const Query query{update.source, update.kind, update.pc, update.domain};
    core_.consult(&Subscriptions::branch_resolved, query, [&](Policy& policy) {
        policy.branch_resolved(query, outcome);
        return true;
    });
}

void ThreadPredictor::apply_oldest() {
    const Designed::Place place{domain_.thread, oldest_++};
    const Update& update = pending_[place.slot];
    if (update_cycles_ && !x86::is_direct(update.kind) &&
        update.structures & mask_of(Structure::Btb)) {
        if (static_cast<u8>(newest_late_ - oldest_late_) == late_.size()) apply_oldest_late();
        Late& delayed = late(newest_late_++) = {update, place.slot};
        delayed.update.when += update_cycles_;
        return note_next_due();
    }
    note_next_due();
    update.structures& report ? apply_and_report(update, place) : apply(update, place);
}

// It goes by the state of its thread as it lands.
void ThreadPredictor::apply_oldest_late() {
    auto& [update, slot] = late(oldest_late_++);
    const Designed::Place place{domain_.thread, slot};
    note_next_due();
    update.domain = domain_;
    update.structures& report ? apply_and_report(update, place) : apply(update, place);
}

void ThreadPredictor::apply_next() {
    next_due_ == oldest_due() ? apply_oldest() : apply_oldest_late();
}

// Every event waits for older work, so what that trains is in the tables before a policy hears of
// the event. Otherwise a policy that only changes a key would file old training under the new one.
// That is just what happens to a late update, on a core that does not wait for those.
void ThreadPredictor::finish_older(Cycle now) {
    while (oldest_ != newest_) apply_oldest();
    catch_up(events_wait_for_late_ ? never : now);
    overtaken_ += oldest_late_ != newest_late_;
}

void ThreadPredictor::cancel_updates(Structure structure) {
    for (u8 n = oldest_; n != newest_; ++n)
        pending_[n].structures &= static_cast<u8>(~mask_of(structure));
}

} // namespace wp::pred
