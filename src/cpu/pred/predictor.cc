#include "cpu/pred/predictor.hh"

#include "cpu/pred/spec_ctrl_policy.hh"

namespace wp::pred {

namespace {

constexpr u8 mask_of(Structure structure) { return 1U << static_cast<unsigned>(structure); }

Entry trained_by(const Query& query, u64 target, bool far) {
    return {.thread = query.domain.thread,
            .valid = true,
            .indirect = !x86::is_direct(query.kind),
            .far = far,
            .target = target,
            .pc = query.pc & low_bits(63),
            .user = query.domain.user,
            .address_space = query.domain.address_space};
}

} // namespace

CorePredictor::CorePredictor(const Params& params)
    : direction_(params), btb_(params, "btb"), indirect_(params, "indirect"), footprint_(params),
      indirect_history_(params.count("indirect.history_bits")),
      target_mask_(low_bits(params.count("btb.target_bits"))) {
    add_policy(make_spec_ctrl_policy(params));
}

void CorePredictor::add_policy(std::unique_ptr<Policy> policy) {
    const u32 wanted = policy->subscriptions();
    subscriptions_ |= wanted;
    policies_.emplace_back(std::move(policy), wanted);
}

void CorePredictor::flush(Structure structure, Scope scope, u8 thread) {
    ThreadPredictor& member = *members_.at(thread);
    for (u8 n = member.oldest_; n != member.newest_; ++n)
        member.pending_[n].structures &= static_cast<u8>(~mask_of(structure));
    switch (structure) {
    case Structure::Direction: return direction_.clear();
    case Structure::Btb: return btb_.flush(scope);
    case Structure::Indirect: return indirect_.flush(scope);
    default: return member.rsb_.flush();
    }
}

void CorePredictor::serialize(const Archive& archive) {
    direction_.serialize(archive.child("direction"));
    btb_.serialize(archive.child("btb"));
    indirect_.serialize(archive.child("indirect"));
}

ThreadPredictor::ThreadPredictor(const Params& params, CorePredictor& core, const StatGroup& stats)
    : core_(core), domain_(core.domains_.at(core.members_.size())),
      history_(params.count("history.bits")), rsb_(params),
      lookups_(stats, "lookups_0", "predictions, wrong paths included", branch_kind_names),
      committed_(stats, "committed_0", "branches committed", branch_kind_names),
      mispredicted_(stats, "mispredicted_0", "committed branches predicted wrongly or not at all",
                    branch_kind_names),
      unpredicted_(stats, "unpredicted_0", "committed branches that had no prediction",
                   branch_kind_names),
      btb_lookups_(stats, "BTBLookups", "BTB lookups"), btb_hits_(stats, "BTBHits", "BTB hits"),
      indirect_lookups_(stats, "indirectLookups", "lookups in the history-indexed predictor"),
      indirect_hits_(stats, "indirectHits", "hits in the history-indexed predictor"),
      refused_(stats, "refusedByPolicy", "entries that matched, but that a policy withheld"),
      rsb_pushes_(stats, "ras.pushes", "RSB pushes"), rsb_pops_(stats, "ras.pops", "RSB pops"),
      rsb_underflows_(stats, "ras.underflows", "returns that the RSB had nothing for") {
    domain_.thread = static_cast<u8>(core.members_.size());
    core.members_.push_back(this);
}

Prediction ThreadPredictor::predict(const Branch& branch, bool transient) {
    ++lookups_[branch.kind];
    Prediction prediction;
    if (branch.kind == BranchKind::Conditional)
        predict_direction(branch, prediction);
    else if (x86::is_direct(branch.kind))
        predict_direct(branch, prediction);
    else if (branch.kind == BranchKind::Return)
        predict_return(branch, prediction);
    else
        predict_indirect(branch, prediction);

    if (x86::is_call(branch.kind)) {
        const Query query{Structure::Rsb, branch.kind, branch.pc, domain_};
        Entry entry = trained_by(query, branch.next(), true);
        entry.valid = core_.consult(query, [&](Policy& p) { return p.train(query, entry); });
        rsb_.push(entry, transient);
        ++rsb_pushes_;
    }
    return prediction;
}

inline Key ThreadPredictor::shaped(const Query& query, Key key) const {
    core_.consult(query, [&](Policy& policy) {
        policy.shape(query, key);
        return true;
    });
    return key;
}

inline bool ThreadPredictor::look_up(TargetTable& table, const Query& query, Key key,
                                     Prediction& prediction) {
    const Entry* found = table.find(shaped(query, key));
    if (!found || found->indirect == x86::is_direct(query.kind)) return false;
    if (found->indirect || core_.watched(query.structure, query.kind)) {
        last_entry_ = *found;
        found = &last_entry_;
        if (!core_.consult(query, [&](Policy& p) { return p.allow(core_, query, last_entry_); })) {
            ++refused_;
            return false;
        }
    }
    prediction.target =
        found->far ? found->target : (query.pc & ~core_.target_mask_) | found->target;
    return true;
}

inline void ThreadPredictor::predict_direction(const Branch& branch, Prediction& prediction) {
    const Query query{Structure::Direction, branch.kind, branch.pc, domain_};
    const Key key = shaped(query, {static_cast<u32>(branch.pc), 0});
    const auto guess = core_.direction_.predict(key.index, history_, prediction.ticket);
    prediction.settled = guess.settled;
    const bool allowed = core_.consult(query, [&](Policy& policy) {
        Entry none;
        return policy.allow(core_, query, none);
    });
    if (guess.taken && allowed)
        predict_direct(branch, prediction);
    else
        prediction.target = branch.next();
}

// The decoder corrects a wrong or missing direct target before anything behind it issues.
inline void ThreadPredictor::predict_direct(const Branch& branch, Prediction& prediction) {
    const Query query{Structure::Btb, branch.kind, branch.pc, domain_};
    const bool hit = look_up(core_.btb_, query, core_.btb_.key_by_address(branch.pc), prediction);
    ++btb_lookups_;
    btb_hits_ += hit;
    prediction.from_decode = !hit || prediction.target != branch.direct_target;
    prediction.target = branch.direct_target;
}

void ThreadPredictor::predict_indirect(const Branch& branch, Prediction& prediction) {
    Query query{Structure::Indirect, branch.kind, branch.pc, domain_};
    prediction.looked_up_targets = true;
    prediction.history_key =
        core_.indirect_.key_by_history(branch.pc, history_, core_.indirect_history_);
    ++indirect_lookups_;
    if (look_up(core_.indirect_, query, prediction.history_key, prediction)) {
        ++indirect_hits_;
    } else {
        query.structure = Structure::Btb;
        prediction.made =
            look_up(core_.btb_, query, core_.btb_.key_by_address(branch.pc), prediction);
        ++btb_lookups_;
        btb_hits_ += prediction.made;
    }
    prediction.source = query.structure;
}

void ThreadPredictor::predict_return(const Branch& branch, Prediction& prediction) {
    ++rsb_pops_;
    prediction.source = Structure::Rsb;
    if (const Entry* top = rsb_.pop()) {
        const Query query{Structure::Rsb, branch.kind, branch.pc, domain_};
        last_entry_ = *top;
        prediction.made =
            core_.consult(query, [&](Policy& p) { return p.allow(core_, query, last_entry_); });
        prediction.target = last_entry_.target;
        refused_ += !prediction.made;
        return;
    }
    ++rsb_underflows_;
    prediction.made = false;
    if (rsb_.underflow != Rsb::Underflow::Fallback) return;
    prediction.made = true;
    predict_indirect(branch, prediction);
}

void ThreadPredictor::resolve(const Branch& branch, const Prediction& prediction, VirtAddr target,
                              Cycle when) {
    const bool wrong = !prediction.made || prediction.target != target;
    ++committed_[branch.kind];
    mispredicted_[branch.kind] += wrong;
    unpredicted_[branch.kind] += !prediction.made;

    u8 structures = 0;
    if (branch.kind == BranchKind::Conditional && (wrong || !prediction.settled))
        structures |= mask_of(Structure::Direction);
    if (x86::is_direct(branch.kind) && target == branch.direct_target &&
        (wrong || prediction.from_decode))
        structures |= mask_of(Structure::Btb);
    if (prediction.looked_up_targets) {
        structures |= mask_of(Structure::Btb);
        // History is spent only on branches that their address alone does not predict.
        if (prediction.source == Structure::Indirect || (wrong && prediction.made))
            structures |= mask_of(Structure::Indirect);
    }
    if (structures == 0) return;

    if (static_cast<u8>(newest_ + 1) == oldest_) apply(pending_[oldest_++]);
    pending_[newest_++] = {
        when,        branch.pc, target, domain_, prediction.history_key, prediction.ticket,
        branch.kind, structures};
}

void ThreadPredictor::store(TargetTable& table, const Query& query, Key key, VirtAddr target) {
    const bool far = (target ^ query.pc) & ~core_.target_mask_;
    Entry entry = trained_by(query, far ? target : target & core_.target_mask_, far);
    if (core_.consult(query, [&](Policy& policy) { return policy.train(query, entry); }))
        table.store(shaped(query, key), entry);
}

void ThreadPredictor::apply(const Update& update) {
    const auto query = [&](Structure structure) {
        return Query{structure, update.kind, update.pc, update.domain};
    };
    if (update.structures & mask_of(Structure::Direction)) {
        const Query asked = query(Structure::Direction);
        const bool allowed = core_.consult(asked, [&](Policy& policy) {
            Entry none;
            return policy.train(asked, none);
        });
        if (allowed) core_.direction_.train(update.ticket, update.target != update.pc + 1);
    }
    if (update.structures & mask_of(Structure::Btb))
        store(core_.btb_, query(Structure::Btb), core_.btb_.key_by_address(update.pc),
              update.target);
    if (update.structures & mask_of(Structure::Indirect))
        store(core_.indirect_, query(Structure::Indirect), update.history_key, update.target);
}

Cycle ThreadPredictor::write_spec_ctrl(u64 value) {
    domain_.spec_ctrl = static_cast<u16>(value);
    return core_.announce([&](Policy& p) { return p.spec_ctrl_written(core_, domain_); });
}

Cycle ThreadPredictor::write_pred_cmd(u64 value) {
    return core_.announce([&](Policy& p) { return p.pred_cmd_written(core_, domain_, value); });
}

Cycle ThreadPredictor::set_privilege(bool user) {
    domain_.user = user;
    return core_.announce([&](Policy& p) { return p.privilege_changed(core_, domain_); });
}

Cycle ThreadPredictor::set_address_space(u32 address_space) {
    domain_.address_space = address_space;
    return core_.announce([&](Policy& p) { return p.address_space_changed(core_, domain_); });
}

void ThreadPredictor::assume(u32 address_space, u64 spec_ctrl, bool user) {
    domain_ = {address_space, static_cast<u16>(spec_ctrl), domain_.thread, user};
}

void ThreadPredictor::serialize(const Archive& archive) {
    history_.serialize(archive);
    rsb_.serialize(archive.child("rsb"));
    archive.field("pending", pending_);
    archive.field("oldest", oldest_);
    archive.field("newest", newest_);
    for (const Update& update : pending_)
        archive.require(core_.direction_.fits(update.ticket) && update.kind < BranchKind::Count,
                        "pending");
}

} // namespace wp::pred
