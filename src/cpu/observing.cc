// What the instruments hear of predictions.

#include "cpu/wrong_path.hh"

namespace wp {

using pred::Branch;
using pred::Prediction;

namespace {

bool has_entry(const Branch& branch, const Prediction& prediction) {
    return (!x86::is_direct(branch.kind) || prediction.phantom) &&
           (prediction.made || prediction.flushed || prediction.refusal);
}

} // namespace

// Call when the branch has executed, so that RIP is its real target.
void Speculator::observe(const x86::Block& block, const Branch& branch,
                         const Prediction& prediction, Cycle resolved) {
    const u64 code = block.address.value() + block.bytes - 1;
    if (instruments_.crossings.on) count_crossing(branch, prediction, code, resolved < never);
    if (recorder_.on()) record_prediction(branch, prediction, code, cpu_.regs.rip, resolved);
}

void Speculator::count_crossing(const Branch& branch, const Prediction& prediction, u64 code,
                                bool resolved) {
    Crossings& all = instruments_.crossings;
    const pred::Entry& entry = predictor_.last_entry();
    const pred::Domain& now = predictor_.domain();
    // The rest of a near target comes from the branch that uses it.
    const u64 stored = core_.predictor.kept_target_bits();
    const bool predicted = has_entry(branch, prediction) && prediction.made;
    all.predictions += predicted;
    if (const u64 crossed = predicted ? crossing(entry, now) : 0) {
        auto& [uses, misled, chosen] =
            all.uses[{branch.pc, code, entry.trainer(), static_cast<u8>(prediction.source),
                      crossed | (now.user ? Event::User : 0)}];
        const bool wrong = prediction.phantom || (resolved && prediction.target != cpu_.regs.rip);
        ++uses;
        misled += wrong;
        chosen +=
            wrong && (prediction.source == pred::Structure::Rsb
                          ? prediction.target == entry.trainer() + 1
                          : all.taught.contains({entry.trainer(), prediction.target & stored}));
    }
    if (resolved && !prediction.phantom) all.taught.emplace(branch.pc, cpu_.regs.rip & stored);
}

void Speculator::record_prediction(const Branch& branch, const Prediction& prediction, u64 code,
                                   VirtAddr target, Cycle resolved) {
    const pred::Entry& entry = predictor_.last_entry();
    const pred::Domain& now = predictor_.domain();
    Event& event = recorder_.add(Event::Prediction, now, branch.pc, pipeline_.front_end.now());
    event.flags |= (prediction.made ? Event::Made : 0) | (prediction.flushed ? Event::Flushed : 0) |
                   (prediction.phantom ? Event::Phantom : 0);
    if (has_entry(branch, prediction)) {
        event.flags |= crossing(entry, now);
        event.other = entry.trainer();
    }
    event.code = code;
    event.set_detail(prediction.source, branch.kind);
    event.address = prediction.target;
    event.physical = target;
    event.complete = resolved;
    if (prediction.refusal) event.set_text(prediction.refusal);
}

void Speculator::blame(const Branch& branch, const Prediction& prediction) {
    const pred::Domain& now = predictor_.domain();
    cause_ = {branch.pc, static_cast<Witness::Start>(prediction.source), now.user};
    cause_.machine = cause_.trained_in_machine = now.machine();
    if (prediction.source == pred::Structure::Direction) return;
    if (prediction.phantom) cause_.start = Witness::Start::Phantom;
    const pred::Entry& entry = predictor_.last_entry();
    cause_.trainer = entry.trainer();
    cause_.trained_by_user = entry.user;
    cause_.trained_in_other_address_space = entry.address_space != now.address_space;
    cause_.trained_in_machine = entry.machine();
    cause_.trained_by_sibling = entry.thread != now.thread;
}

} // namespace wp
