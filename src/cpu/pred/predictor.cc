#include "cpu/pred/predictor.hh"

namespace wp::pred {

ThreadPredictor::ThreadPredictor(const Params& params, CorePredictor& core, Recorder& recorder,
                                 const StatGroup& stats)
    : core_(core), recorder_(recorder), domain_(core.domains_.at(core.members_.size())),
      btb_overrides_returns_(params.flag("rsb.btb_overrides")),
      shortcuts_(params.flag("sim.shortcuts")),
      takes_upper_half_(params.flag("btb.half_line_targets")),
      keeps_phantom_calls_(params.flag("rsb.keeps_phantom_calls")),
      events_wait_for_late_(params.flag("isolation.late_updates")),
      update_cycles_(params["btb.update_cycles"]), history_(params), rsb_(params), stats_(stats) {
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
    if (takes_upper_half_ && !x86::is_direct(branch.kind)) [[unlikely]]
        take_from_upper_half(branch, prediction);
    if (prediction.confused && !x86::is_direct(branch.kind)) [[unlikely]] {
        prediction.unknown = prediction.from_decode = true;
        prediction.settled = false;
    }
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
bool ThreadPredictor::allowed(const Query& query, Prediction& prediction) {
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
    if (!found) return false;
    if (found->indirect == x86::is_direct(query.kind)) {
        if (core_.marks_ && found->valid() && found->kind() != query.kind)
            confuse(*found, query, prediction);
        return false;
    }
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

DirectionPredictor::Guess ThreadPredictor::guess_direction(const Branch& branch,
                                                           DirectionPredictor::Ticket& ticket) {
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

// With the policies' say.
DirectionPredictor::Guess ThreadPredictor::guess_taken(const Branch& branch,
                                                       Prediction& prediction) {
    const Query query{Structure::Direction, branch.kind, branch.pc, domain_};
    auto guess = guess_direction(branch, prediction.ticket);
    if (core_.watched(&Subscriptions::allow, query)) [[unlikely]] {
        if (!core_.direction_design_)
            last_entry_ = core_.direction_entries_[core_.direction_.provider(prediction.ticket)];
        last_entry_.target = guess.taken;
        guess.taken = allowed(query, prediction) && last_entry_.target & 1;
    }
    return guess;
}

// Fetch runs straight through a conditional branch that the BTB does not know.
inline void ThreadPredictor::predict_direction(const Branch& branch, Prediction& prediction) {
    predict_direct(branch, prediction);
    if (prediction.unknown) {
        prediction.from_decode = false;
        prediction.target = branch.next();
        return;
    }
    const auto guess = guess_taken(branch, prediction);
    prediction.settled = guess.settled && !prediction.from_decode;
    prediction.overrides = guess.overrides;
    if (guess.taken) return;
    prediction.target = branch.next();
    prediction.from_decode = false;
}

// The decoders correct a wrong or missing direct target.
inline void ThreadPredictor::predict_direct(const Branch& branch, Prediction& prediction) {
    const Query query{Structure::Btb, branch.kind, branch.pc, domain_};
    const Entry* found = core_.btb_.find(core_.shaped(query, core_.btb_key_(branch.pc)));
    const bool hit = use(found, query, prediction);
    if (hit && core_.marks_ && prediction.target != branch.direct_target)
        confuse(*found, query, prediction);
    prediction.unknown = !hit || prediction.confused;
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
        prediction.made = look_up(core_.btb_, query, core_.btb_key_(branch.pc), prediction);
    }
    prediction.source = query.structure;
}

// The BTB is read before anything is decoded, and some cores believe what it says the branch is.
bool ThreadPredictor::override_return(const Branch& branch, Prediction& prediction) {
    const Query query{Structure::Btb, branch.kind, branch.pc, domain_};
    Prediction other;
    const bool hit = look_up(core_.btb_, query, core_.btb_key_(branch.pc), other);
    prediction.confused = other.confused;
    if (!hit || last_entry_.by_return) return false;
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
    if (core_.marks_ && !btb_overrides_returns_ && !prediction.unknown) {
        const Key key = core_.btb_key_(branch.pc);
        if (const Entry& entry = *core_.btb_.peek(key); entry.kind() != BranchKind::Return) {
            prediction.confused = true;
            confusion_ = take(entry, branch.pc, key);
        }
    }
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

template <class Hook> Cycle ThreadPredictor::announce(const Hook& hook) {
    while (oldest_ != newest_) apply_oldest();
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

Cycle ThreadPredictor::set_machine(const Domain& domain) {
    while (oldest_ != newest_) apply_oldest();
    const bool was_user = domain_.user;
    assume(domain);
    spared_call_ = false;
    return announce([&](Policy& policy) {
        domain_.machine() ? policy.vm_entered(domain_) : policy.vm_exited(domain_);
        if (domain_.user != was_user) policy.privilege_changed(domain_);
        policy.address_space_changed(domain_);
    });
}

void ThreadPredictor::disturb(u64 seed, unsigned percent) {
    std::minstd_rand random{static_cast<u32>(seed)};
    core_.direction_.forget_some(random, percent);
    core_.indirect_.forget_some(random, percent);
    core_.for_each_design([&](Designed& design) { design.forget_some(random, percent); });
    for (u64& word : lend_history()) {
        word = 0;
        for (const unsigned shift : {33, 16, 0}) word ^= u64{random()} << shift;
    }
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
    archive.newer_field("late_updates", late_);
    archive.newer_field("oldest_late", oldest_late_);
    archive.newer_field("newest_late", newest_late_);
    archive.newer_field("spared_call", spared_call_);
    note_next_due();
    const auto check = [&](const Update& update) {
        archive.require((core_.direction_design_ || core_.direction_.fits(update.ticket)) &&
                            update.kind < BranchKind::Count && update.source < Structure::Count,
                        "updates");
    };
    std::ranges::for_each(pending_, check);
    std::ranges::for_each(late_, check, &Late::update);
}

} // namespace wp::pred
