// A thread's history, where a policy or a design has a part in it.

#include "cpu/pred/predictor.hh"

namespace wp::pred {

void ThreadPredictor::follow_slowly(const Branch& branch, const Prediction& prediction,
                                    VirtAddr target, bool taken) {
    if (!taken && prediction.unknown) return;
    const Query query{Structure::History, branch.kind, branch.pc, domain_};
    Entry entry = trained_by(query, target, true);
    // Policies hear only of what enters the CPU's own history.
    if ((taken || history_.has_directions()) && !core_.may_train(query, entry)) return;
    const u16 own = core_.footprint_(branch.pc, entry.target);
    const auto footprint = taken ? static_cast<u16>(core_.shaped(query, {own, 0}).index) : own;
    settle_history();
    const bool conditional = branch.kind == BranchKind::Conditional;
    if (taken)
        history_.record_taken(footprint, conditional);
    else if (history_.has_directions())
        history_.record_not_taken();

    const bool predicted = conditional && !prediction.unknown && core_.direction_design_;
    const Followed followed{branch.kind, taken,
                            (conditional ? branch.direct_target : target) <= branch.pc, footprint,
                            predicted ? prediction.ticket.base : static_cast<u32>(branch.pc)};
    core_.for_each_design([&](Designed& design) { design.follow(domain_.thread, followed); });
}

HistoryBits& ThreadPredictor::lend_history() {
    if (core_.has_design_ && !history_before_lending_)
        history_before_lending_ = history_.kept_bits();
    return history_.bits();
}

void ThreadPredictor::replace_design_histories() {
    const HistoryBits before = history_before_lending_.value_or(HistoryBits{});
    const HistoryBits after = history_.kept_bits();
    history_before_lending_.reset();
    if (after == before && after != HistoryBits{}) return;
    core_.for_each_design(
        [&](Designed& design) { design.replace_history(domain_.thread, before, after); });
}

void ThreadPredictor::push_design_histories() {
    settle_history();
    core_.for_each_design([&](Designed& design) { design.push_history(domain_.thread); });
}

void ThreadPredictor::pop_design_histories() {
    history_before_lending_.reset();
    core_.for_each_design([&](Designed& design) { design.pop_history(domain_.thread); });
}

} // namespace wp::pred
