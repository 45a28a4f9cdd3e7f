#include "cpu/pred/predictor.hh"

namespace wp::pred {

namespace {

// Beside the structures: the BTB is to note that there is a branch, even if it gets no target.
constexpr u8 presence = 1U << static_cast<unsigned>(Structure::Count);
// A policy is to hear what became of the branch.
constexpr u8 report = presence << 1;

} // namespace

ThreadPredictor::ThreadPredictor(const Params& params, CorePredictor& core, Recorder& recorder,
                                 const StatGroup& stats)
    : core_(core), recorder_(recorder), domain_(core.domains_.at(core.members_.size())),
      btb_overrides_returns_(params.flag("rsb.btb_overrides")),
      shortcuts_(params.flag("sim.shortcuts")), history_(params), rsb_(params),
      lookups_(stats, "lookups_0", "predictions, wrong paths included", branch_kind_names),
      committed_(stats, "committed_0", "branches committed", branch_kind_names),
      mispredicted_(stats, "mispredicted_0", "committed branches predicted wrongly or not at all",
                    branch_kind_names),
      unpredicted_(stats, "unpredicted_0", "committed branches that had no prediction",
                   branch_kind_names),
      btb_hits_(stats, "BTBHits", "lookups for which the BTB knew the branch"),
      indirect_lookups_(stats, "indirectLookups", "lookups in the history-indexed predictor"),
      indirect_hits_(stats, "indirectHits", "hits in the history-indexed predictor"),
      refused_(stats, "refusedByPolicy", "entries that matched, but that a policy withheld"),
      rsb_pushes_(stats, "ras.pushes", "RSB pushes"), rsb_pops_(stats, "ras.pops", "RSB pops"),
      rsb_underflows_(stats, "ras.underflows", "returns that the RSB had nothing for") {
    stats.add_sum("BTBLookups", "BTB lookups, one for each branch that is predicted",
                  lookups_.terms());
    domain_.thread = static_cast<u8>(core.members_.size());
    core.members_.push_back(this);
}

void ThreadPredictor::predict_any(const Branch& branch, Prediction& prediction) {
    settle_history();
    if (branch.kind == BranchKind::Conditional)
        predict_direction(branch, prediction);
    else if (x86::is_direct(branch.kind))
        predict_direct(branch, prediction);
    else if (prediction.from_decode = prediction.unknown = !knows(branch);
             branch.kind == BranchKind::Return)
        predict_return(branch, prediction);
    else
        predict_indirect(branch, prediction);
    if (core_.learns_from_all_) prediction.was_settled = std::exchange(prediction.settled, false);
}

Entry ThreadPredictor::return_entry(const Branch& branch) const {
    return trained_by({Structure::Rsb, branch.kind, branch.pc, domain_}, branch.next(), true);
}

void ThreadPredictor::push_return(const Branch& branch, bool transient) {
    const Query query{Structure::Rsb, branch.kind, branch.pc, domain_};
    Entry& entry = *new (&rsb_.push(transient)) Entry(return_entry(branch));
    core_.shaped(query, {}); // a stack has no key: a policy that changes one is told so
    if (!core_.may_train(query, entry)) entry.state = Entry::State::Empty;
    ++rsb_pushes_;
}

// A flush is not to blame for an entry that IBRS would have withheld anyway.
void ThreadPredictor::blame_flush(const Query& query, const Entry& entry, Prediction& prediction) {
    if (entry.state != Entry::State::Flushed || !core_.would_serve(query, entry)) return;
    prediction.flushed = true;
    last_entry_ = entry;
}

// Asks the policies about `last_entry_`.
inline bool ThreadPredictor::allowed(const Query& query, Prediction& prediction) {
    const Policy* refuser = core_.refuser(query, last_entry_);
    if (!refuser) [[likely]]
        return true;
    ++refused_;
    prediction.refusal = refuser->reason();
    return false;
}

inline bool ThreadPredictor::look_up(TargetTable& table, const Query& query, Key key,
                                     Prediction& prediction) {
    return use(table.find(core_.shaped(query, key)), query, prediction);
}

inline bool ThreadPredictor::use(const Entry* found, const Query& query, Prediction& prediction) {
    if (!found || found->indirect == x86::is_direct(query.kind)) return false;
    if (!found->valid()) [[unlikely]] {
        blame_flush(query, *found, prediction);
        return false;
    }
    if (found->indirect || core_.watched(&Subscriptions::allow, query)) {
        last_entry_ = *found;
        found = &last_entry_;
        if (!allowed(query, prediction)) return false;
    }
    prediction.target = target_of(*found, query.pc);
    return true;
}

// That there is a branch at all. A policy has no say in this, since no target comes of it.
inline bool ThreadPredictor::knows(const Branch& branch) {
    const Entry* found = core_.btb_.find(core_.btb_.key_by_address(branch.pc));
    return found && found->valid();
}

inline DirectionPredictor::Guess
ThreadPredictor::guess_direction(const Branch& branch, DirectionPredictor::Ticket& ticket) {
    const Query query{Structure::Direction, branch.kind, branch.pc, domain_};
    const u32 address = core_.shaped(query, {static_cast<u32>(branch.pc), 0}).index;
    if (!core_.direction_design_) [[likely]]
        return core_.direction_.predict(address, history_, ticket);

    Designed& design = *core_.direction_design_;
    ticket.base = address;
    if (!core_.watched(&Subscriptions::allow, query))
        return {design.predict_direction(next_place(), address), false, false};
    const auto allow = [&](Entry entry) {
        const bool refused = core_.refuser(query, entry) != nullptr;
        refused_ += refused;
        return !refused;
    };
    return {design.predict_direction(next_place(), address, allow, last_entry_), false, false};
}

// Fetch runs straight through a conditional branch that the BTB does not know.
inline void ThreadPredictor::predict_direction(const Branch& branch, Prediction& prediction) {
    predict_direct(branch, prediction);
    if (prediction.unknown) {
        prediction.from_decode = false;
        prediction.target = branch.next();
        return;
    }
    const Query query{Structure::Direction, branch.kind, branch.pc, domain_};
    auto guess = guess_direction(branch, prediction.ticket);
    prediction.settled = guess.settled && !prediction.from_decode;
    prediction.overrides = guess.overrides;
    if (core_.watched(&Subscriptions::allow, query)) [[unlikely]] {
        if (!core_.direction_design_)
            last_entry_ = core_.direction_entries_[core_.direction_.provider(prediction.ticket)];
        last_entry_.target = guess.taken;
        guess.taken = allowed(query, prediction) && last_entry_.target & 1;
    }
    if (guess.taken) return;
    prediction.target = branch.next();
    prediction.from_decode = false;
}

// The decoder corrects a wrong or missing direct target before anything behind it issues.
inline void ThreadPredictor::predict_direct(const Branch& branch, Prediction& prediction) {
    const Query query{Structure::Btb, branch.kind, branch.pc, domain_};
    const bool hit = look_up(core_.btb_, query, core_.btb_.key_by_address(branch.pc), prediction);
    prediction.unknown = !hit;
    prediction.from_decode = !hit || prediction.target != branch.direct_target;
    prediction.target = branch.direct_target;
}

inline bool ThreadPredictor::look_up_by_history(const Query& query, Prediction& prediction) {
    if (core_.indirect_design_) [[unlikely]] {
        const u64 seen = core_.indirect_.seen_address(query.pc);
        const Key key = core_.shaped(query, {static_cast<u32>(seen), static_cast<u32>(seen >> 32)});
        return use(
            core_.indirect_design_->predict_target(next_place(), u64{key.tag} << 32 | key.index),
            query, prediction);
    }
    auto& [long_key, short_key] = prediction.history_keys;
    long_key = core_.indirect_.key_by_history(query.pc, history_, core_.indirect_history_);
    if (core_.short_history_)
        short_key = core_.indirect_.key_by_history(~query.pc, history_, *core_.short_history_);
    return look_up(core_.indirect_, query, long_key, prediction) ||
           (core_.short_history_ && look_up(core_.indirect_, query, short_key, prediction));
}

void ThreadPredictor::predict_indirect(const Branch& branch, Prediction& prediction) {
    Query query{Structure::Indirect, branch.kind, branch.pc, domain_};
    prediction.looked_up_targets = true;
    ++indirect_lookups_;
    if (look_up_by_history(query, prediction)) {
        ++indirect_hits_;
        prediction.overrides = true;
    } else {
        query.structure = Structure::Btb;
        prediction.made =
            look_up(core_.btb_, query, core_.btb_.key_by_address(branch.pc), prediction);
    }
    prediction.source = query.structure;
}

// The BTB is read before anything is decoded, and some cores believe what it says the branch is.
bool ThreadPredictor::override_return(const Branch& branch, Prediction& prediction) {
    const Query query{Structure::Btb, branch.kind, branch.pc, domain_};
    Prediction other;
    if (!look_up(core_.btb_, query, core_.btb_.key_by_address(branch.pc), other) ||
        last_entry_.by_return)
        return false;
    prediction.source = Structure::Btb;
    prediction.target = other.target;
    return true;
}

void ThreadPredictor::predict_return(const Branch& branch, Prediction& prediction) {
    ++rsb_pops_;
    const Query query{Structure::Rsb, branch.kind, branch.pc, domain_};
    core_.shaped(query, {});
    const Entry* top = rsb_.pop();
    if (btb_overrides_returns_ && override_return(branch, prediction)) return;
    prediction.source = Structure::Rsb;
    if (top && top->valid()) [[likely]] {
        last_entry_ = *top;
        prediction.made = allowed(query, prediction);
        prediction.target = last_entry_.target;
        prediction.settled = prediction.made && !prediction.unknown;
        return;
    }
    if (top) blame_flush(query, *top, prediction);
    ++rsb_underflows_;
    prediction.made = rsb_.underflow == Rsb::Underflow::Fallback;
    for (const auto& [policy, wanted] : core_.policies_)
        if (!policy->rsb_underflow(query) && std::exchange(prediction.made, false))
            prediction.refusal = policy->reason();
    if (prediction.made) predict_indirect(branch, prediction);
}

void ThreadPredictor::learn(const Branch& branch, const Prediction& prediction, VirtAddr target,
                            Cycle when) {
    const bool wrong = !prediction.made || prediction.target != target;
    mispredicted_[branch.kind] += wrong;
    unpredicted_[branch.kind] += !prediction.made;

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
    if (prediction.looked_up_targets) {
        structures |= mask_of(Structure::Btb);
        // History is spent only on branches that their address alone does not predict.
        if (prediction.source == Structure::Indirect || (wrong && prediction.made) ||
            core_.indirect_design_)
            structures |= mask_of(Structure::Indirect);
    }
    if (prediction.source == Structure::Btb && !prediction.looked_up_targets) [[unlikely]] {
        const Query query{Structure::Btb, branch.kind, branch.pc, domain_};
        core_.btb_.erase(core_.shaped(query, core_.btb_.key_by_address(branch.pc)));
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

// The caller adds what the structures need in order to find their entries.
ThreadPredictor::Update& ThreadPredictor::queue(const Branch& branch, VirtAddr target, Cycle when,
                                                u8 structures) {
    if (static_cast<u8>(newest_ + 1) == oldest_) apply_oldest();
    if (newest_ == oldest_) next_due_ = when;
    Update& update = pending_[newest_++];
    update.when = when;
    update.pc = branch.pc;
    update.target = target;
    update.domain = domain_;
    update.kind = branch.kind;
    update.structures = structures;
    return update;
}

template <class Store>
void ThreadPredictor::store(Structure structure, const Update& update, const Store& put) {
    const Query query{structure, update.kind, update.pc, update.domain};
    const bool far = (update.target ^ query.pc) & ~core_.target_mask_;
    Entry entry = trained_by(query, far ? update.target : update.target & core_.target_mask_, far);
    if (!core_.may_train(query, entry)) return;
    put(query, entry);
    if (recorder_.on() && entry.indirect) [[unlikely]] {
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
    const auto store_in = [&](TargetTable& table, Structure structure, Key key) {
        store(structure, update, [&](const Query& query, const Entry& entry) {
            table.store(core_.shaped(query, key), entry);
        });
    };
    if (update.structures & mask_of(Structure::Direction)) train_direction(update, place);
    if (update.structures & mask_of(Structure::Btb))
        store_in(core_.btb_, Structure::Btb, core_.btb_.key_by_address(update.pc));
    if (update.structures & mask_of(Structure::Indirect) && core_.indirect_design_) {
        store(Structure::Indirect, update, [&](const Query&, const Entry& entry) {
            designs_outcome_.evicted_targets +=
                core_.indirect_design_->train(place, entry, update.predicted != update.target);
        });
    } else if (update.structures & mask_of(Structure::Indirect)) {
        if (core_.short_history_)
            store_in(core_.indirect_, Structure::Indirect, update.history_keys[1]);
        store_in(core_.indirect_, Structure::Indirect, update.history_keys[0]);
    }
    if (update.structures & presence && !knows({update.kind, update.pc, 0}))
        core_.btb_.store(
            core_.btb_.key_by_address(update.pc),
            trained_by({Structure::Btb, BranchKind::Jump, update.pc, update.domain}, 0, false));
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
    note_next_due();
    update.structures& report ? apply_and_report(update, place) : apply(update, place);
}

void ThreadPredictor::cancel_updates(Structure structure) {
    for (u8 n = oldest_; n != newest_; ++n)
        pending_[n].structures &= static_cast<u8>(~mask_of(structure));
}

// Every event waits for older work, so what that trains is in the tables before a policy hears of
// the event. Otherwise a policy that only changes a key would file old training under the new one.
template <class Hook> Cycle ThreadPredictor::announce(const Hook& hook) {
    catch_up(never);
    for (const auto& [policy, wanted] : core_.policies_) hook(*policy);
    return std::exchange(core_.owed_, 0);
}

Cycle ThreadPredictor::write_spec_ctrl(u64 value) {
    domain_.spec_ctrl = value;
    return announce([&](Policy& policy) { policy.spec_ctrl_written(domain_); });
}

Cycle ThreadPredictor::write_pred_cmd(u64 value) {
    return announce([&](Policy& policy) { policy.pred_cmd_written(domain_, value); });
}

Cycle ThreadPredictor::set_privilege(bool user) {
    domain_.user = user;
    return announce([&](Policy& policy) { policy.privilege_changed(domain_); });
}

Cycle ThreadPredictor::set_address_space(u32 address_space) {
    domain_.address_space = address_space;
    return announce([&](Policy& policy) { policy.address_space_changed(domain_); });
}

void ThreadPredictor::disturb(u64 seed, unsigned percent) {
    std::minstd_rand random{static_cast<u32>(seed)};
    core_.direction_.forget_some(random, percent);
    core_.indirect_.forget_some(random, percent);
    core_.for_each_design([&](Designed& design) { design.forget_some(random, percent); });
    for (u64& word : lend_history()) word = u64{random()} << 33 ^ u64 { random() } << 16 ^ random();
}

void ThreadPredictor::assume(Domain domain) {
    domain.thread = domain_.thread;
    domain_ = domain;
}

void ThreadPredictor::serialize(const Archive& archive) {
    history_.serialize(archive);
    rsb_.serialize(archive.child("rsb"));
    archive.field("updates", pending_);
    archive.field("oldest_update", oldest_);
    archive.field("newest_update", newest_);
    note_next_due();
    for (const Update& update : pending_)
        archive.require((core_.direction_design_ || core_.direction_.fits(update.ticket)) &&
                            update.kind < BranchKind::Count && update.source < Structure::Count,
                        "updates");
}

} // namespace wp::pred
