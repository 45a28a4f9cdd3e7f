#include "sim/policy_hooks.hh"

namespace wp {

using namespace pred;

namespace {

bool same_trainer(const Entry& a, const Entry& b) {
    return a.thread == b.thread && a.pc == b.pc && a.user == b.user &&
           a.address_space == b.address_space && a.by_return == b.by_return;
}

// Of the fields that a policy in C++ can reach, and that belong to the tables.
const char* changed_bookkeeping(const Query& query, const Entry& before, const Entry& after) {
    const bool in_table =
        query.structure == Structure::Btb || query.structure == Structure::Indirect;
    if (after.tag != before.tag) return "changed entry.tag; change key.tag in shape() instead";
    if (after.kind() != before.kind()) return "changed the entry's kind, which is the branch's own";
    if (after.state != before.state) return "changed entry.state; return false instead";
    if (after.far != before.far && !in_table)
        return "changed entry.far, which only the BTB and the history-indexed table have";
    if (after.indirect != before.indirect && !in_table)
        return "changed entry.indirect, which only the BTB and the history-indexed table have";
    return nullptr;
}

const char* changed_direction(const Entry& after) {
    return after.target > 1 ? "changed entry.target to more than the 0 or 1 of a direction"
                            : nullptr;
}

} // namespace

const char* ChangeCheck::shaped(const Query& query, Key before, Key after) {
    const Key changed{before.index ^ after.index, before.tag ^ after.tag};
    if (!(changed.index | changed.tag)) return nullptr;
    if (query.structure == Structure::Rsb)
        return "changed the key of the RSB, which is a stack and has none; use entry.word";
    if (changed.tag && query.structure == Structure::Direction)
        return "changed key.tag, but the direction predictor takes only key.index";
    if (changed.tag && query.structure == Structure::History)
        return "changed key.tag, but the history takes only key.index";
    const Key kept = core_.kept_bits(query.structure);
    if (!(changed.index & kept.index) && !(changed.tag & kept.tag)) count_cut();
    return nullptr;
}

const char* ChangeCheck::allowed(const Query& query, const Entry& before, const Entry& after) {
    if (after.word != before.word)
        return "changed entry.word, which is not stored from here; set it in train()";
    if (!same_trainer(before, after) || after.indirect != before.indirect)
        return "changed who trained the entry, which is not stored from here; do so in train()";
    if (const char* problem = changed_bookkeeping(query, before, after)) return problem;
    const u64 kept = core_.kept_target_bits(), changed = before.target ^ after.target;
    if (query.structure == Structure::Direction) return changed_direction(after);
    if (!after.far && changed && !(changed & kept) && after.target & ~kept) count_cut();
    return nullptr;
}

const char* ChangeCheck::trained(const Query& query, const Entry& before, const Entry& after) {
    if (query.structure == Structure::History && !same_trainer(before, after))
        return "changed who trained the entry, but the history takes only entry.target";
    if (const char* problem = changed_bookkeeping(query, before, after)) return problem;
    return query.structure == Structure::Direction ? changed_direction(after) : nullptr;
}

const char* ChangeCheck::judged(const MemoryAccess& before, const MemoryAccess& after, bool store) {
    if (after.address != before.address || after.hits != before.hits ||
        after.shadows != before.shadows || after.pc != before.pc)
        return "changed a fact of the access, which only describes it";
    if ((after.issue_after | after.forward_after | after.taint_until) & ~shadow::all)
        return "named a shadow that does not exist";
    if (store && (after.forward_after || after.taint_until))
        return "held back the value of a store, which has none; set issue_after";
    if (after.quiet && !after.hits) return "made a miss quiet, but only a hit can be";
    return nullptr;
}

void ChangeCheck::count_cut() {
    if (!cut_) cut_ = &core_.counter("changes_cut_away");
    ++*cut_;
}

} // namespace wp
