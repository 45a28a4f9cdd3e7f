#include "cpu/pred/core_predictor.hh"

#include "cpu/pred/predictor.hh"
#include "cpu/pred/spec_ctrl_policy.hh"

namespace wp::pred {

CorePredictor::CorePredictor(const Params& params, const StatGroup& stats)
    : direction_(params), btb_(params, "btb", false),
      indirect_(params, "indirect", params.flag("indirect.hesitates")), footprint_(params),
      indirect_history_(params, "indirect.history_bits"),
      target_mask_(low_bits(params.count("btb.target_bits"))), stats_(stats.child("policy")),
      btb_key_(params) {
    if (params.flag("btb.phantoms")) marks_ = std::make_unique<BtbMarks>(btb_key_);
    if (params["indirect.short_history_bits"])
        short_history_.emplace(params, "indirect.short_history_bits", 0);
    add_policy(make_spec_ctrl_policy(*this, params));
}

void CorePredictor::add_policy(std::unique_ptr<Policy> policy, bool replaces) {
    if (replaces) {
        policies_.clear();
        subscriptions_ = {};
        replaced_ = true;
    }
    const Subscriptions wanted = policy->subscriptions();
    for (const Hook hook : {&Subscriptions::shape, &Subscriptions::allow, &Subscriptions::train,
                            &Subscriptions::branch_resolved})
        subscriptions_.*hook |= wanted.*hook;
    subscriptions_.loads |= wanted.loads;
    subscriptions_.stores |= wanted.stores;
    policies_.push_back({std::move(policy), wanted});
    note_needs();
}

void CorePredictor::set_design(std::unique_ptr<DesignCalls> calls) {
    const bool directs = calls->table().structure == Structure::Direction;
    (directs ? direction_design_ : indirect_design_) = std::make_unique<Designed>(std::move(calls));
    note_needs();
}

void CorePredictor::note_needs() {
    const auto [shape, allow, train, resolved, loads, stores] = subscriptions_;
    has_design_ = direction_design_ || indirect_design_;
    learns_from_all_ = direction_design_ || resolved;
    follows_slowly_ = has_design_ || (shape | train) & on({Structure::History});
    sees_training_ = has_design_ || shape || train || resolved;
    guards_accesses_ = loads || stores;
    if (allow & subscription(Structure::Direction, BranchKind::Conditional))
        direction_design_ ? direction_design_->note_trainers()
                          : direction_entries_.resize(direction_.counters());
    watched_kinds_ = 0;
    for (unsigned number = 0; number < static_cast<unsigned>(BranchKind::Count); ++number) {
        const auto kind = static_cast<BranchKind>(number);
        const u64 tables =
            x86::is_direct(kind) ? on({Structure::Btb, Structure::Direction}, {kind}) : 0;
        const u64 stack = on({Structure::Rsb}, {kind});
        if ((shape | allow) & tables || (shape | allow | train) & stack || follows_slowly_ ||
            learns_from_all_)
            watched_kinds_ |= 1U << number;
    }
}

u64 CorePredictor::storage_bits(Structure structure) const {
    if (structure == Structure::Direction)
        return direction_design_ ? direction_design_->storage_bits() : direction_.storage_bits();
    return indirect_design_ ? indirect_design_->storage_bits()
                            : indirect_.storage_bits(std::bit_width(target_mask_));
}

void CorePredictor::judge(MemoryAccess& access, bool stores) {
    for (const auto& [policy, wanted] : policies_)
        if (stores ? wanted.stores : wanted.loads)
            stores ? policy->speculative_store(access) : policy->speculative_load(access);
}

Key CorePredictor::kept_bits(Structure structure) const {
    switch (structure) {
    case Structure::Direction:
        return {direction_design_ ? ~u32{0} : static_cast<u32>(direction_.kept_address_bits()), 0};
    case Structure::Btb: return btb_.kept_bits();
    case Structure::Indirect:
        return indirect_design_ ? Key{~u32{0}, ~u32{0}} : indirect_.kept_bits();
    case Structure::History: return {0xffff, 0};
    default: return {};
    }
}

// A counter that gets another word is another entry, and keeps nothing of what it had learnt.
void CorePredictor::train_direction(const DirectionPredictor::Ticket& ticket, bool taken,
                                    const Entry& entry) {
    if (direction_entries_.empty()) return direction_.train(ticket, taken);
    const auto take = [&](std::size_t counter) {
        const Entry earlier = std::exchange(direction_entries_[counter], entry);
        if (earlier.valid() && earlier.word != entry.word) direction_.restart(counter, taken);
    };
    take(direction_.provider(ticket));
    if (direction_.base_always_learns()) take(ticket.base);
    direction_.train(ticket, taken);
    direction_entries_[direction_.provider(ticket)] = entry; // it may be new
}

ThreadPredictor& CorePredictor::member(u8 thread) {
    if (thread >= members_.size()) throw std::invalid_argument("the core has no such thread");
    return *members_[thread];
}

void CorePredictor::flush(Structure structure, Scope scope, u8 thread, const Filter& filter) {
    ThreadPredictor& owner = member(thread);
    if (filter && (structure == Structure::Direction || structure == Structure::History))
        throw std::invalid_argument("only entries with targets can be flushed selectively");
    if (!filter) owner.cancel_updates(structure);
    switch (structure) {
    case Structure::Direction:
        std::ranges::fill(direction_entries_, Entry{});
        return direction_design_ ? direction_design_->clear() : direction_.clear();
    case Structure::Btb: return btb_.flush(scope, filter);
    case Structure::Indirect:
        return indirect_design_ ? indirect_design_->flush_targets(filter)
                                : indirect_.flush(scope, filter);
    case Structure::Rsb: return owner.rsb_.flush(filter);
    case Structure::History: return owner.lend_history().fill(0);
    default: throw std::invalid_argument("there is no such structure");
    }
}

void CorePredictor::forget_guests_calls(u8 thread, bool spare_last) {
    ThreadPredictor& owner = member(thread);
    owner.spared_call_ = owner.rsb_.flush_guests(spare_last);
}

HistoryBits& CorePredictor::history(u8 thread) { return member(thread).lend_history(); }

SavedDirections CorePredictor::save_directions(bool only_base) {
    SavedDirections saved{only_base};
    direction_design_ ? direction_design_->save(saved) : direction_.save(saved);
    if (!direction_entries_.empty()) {
        const auto trainers = std::span{direction_entries_}.first(direction_.counters(only_base));
        saved.trainers.assign(trainers.begin(), trainers.end());
    }
    return saved;
}

void CorePredictor::restore_directions(const SavedDirections& saved) {
    direction_design_ ? direction_design_->restore(saved) : direction_.restore(saved);
    const std::size_t counters = direction_.counters(saved.only_base);
    for (std::size_t n = 0; n < std::min(counters, direction_entries_.size()); ++n)
        direction_entries_[n] = saved.trainer(n);
}

void CorePredictor::charge(Cycle cycles) {
    constexpr Cycle most = 1'000'000'000;
    if (cycles > most)
        throw std::invalid_argument("a charge must be from 0 to 1,000,000,000 cycles");
    owed_ += cycles;
}

u64& CorePredictor::counter(const std::string& name) {
    if (const auto found = counters_.find(name); found != counters_.end()) return found->second;
    constexpr std::size_t most = 1000, longest = 64;
    const auto plain = [](char c) { return std::isalnum(static_cast<u8>(c)) || c == '_'; };
    if (name.empty() || name.size() > longest || !std::ranges::all_of(name, plain))
        throw std::invalid_argument(
            "a statistic's name is 1 to 64 letters, digits and underscores");
    if (counters_.size() == most)
        throw std::invalid_argument("a policy has at most 1,000 statistics");
    stats_.add("counts::" + name, "counted by the policy", counters_[name]);
    return counters_[name];
}

bool CorePredictor::would_serve(const Query& query, Entry entry) {
    const auto& [built_in, wanted] = policies_.front();
    if (replaced_ || !(wanted.allow & subscription(query.structure, query.kind))) return true;
    const Cycle owed = owed_;
    const bool allowed = built_in->allow(query, entry);
    owed_ = owed;
    return allowed;
}

void CorePredictor::serialize(const Archive& archive) {
    direction_.serialize(archive.child("direction"));
    btb_.serialize(archive.child("btb"));
    if (marks_ && archive.restoring()) marks_->renew(btb_);
    indirect_.serialize(archive.child("indirect"));
    for (ThreadPredictor* thread : members_) thread->settle_history();
    if (direction_design_) direction_design_->serialize(archive.child("direction_design"));
    if (indirect_design_) indirect_design_->serialize(archive.child("indirect_design"));
    archive.field("owed", owed_);
    archive.newer_field("in_barrier", in_barrier_);
}

} // namespace wp::pred
