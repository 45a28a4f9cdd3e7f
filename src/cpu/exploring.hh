#pragma once

// How every kind of wrong path begins and ends.

#include "cpu/wrong_path.hh"

namespace wp {

template <class Body> void Speculator::transiently(const Body& body) {
    if (mode_ == Mode::Off) return;
    const u64 fills_before = core_.caches.data_fills();
    cpu_.mmu.set_transient(true);
    body();
    cpu_.mmu.set_transient(false);
    fills_ += core_.caches.data_fills() - fills_before;
    predictor_.keep_phantom_calls();
}

// Runs a wrong path from wherever `start` leaves the CPU. If that returns false, it cannot. It may
// also change `reach`.
template <class Start>
// NOLINTNEXTLINE(misc-no-recursion): wrong paths nest, up to max_depth
void Speculator::explore(u8 shadow, const Reach& reach, const Start& start) {
    // Bounds the host's stack. A deeper path does not run, and is counted as ending at a limit.
    constexpr unsigned max_depth = 256;
    Snapshot saved{cpu_};
    const Pipeline::Mark mark = pipeline_.mark();
    const auto speculative_state = predictor_.checkpoint();
    x86::Effect* const effects = cpu_.mmu.effects.end();
    const Witness::Cause outer_cause = cause_;

    const bool guarded = core_.predictor.guards_accesses();
    if (guarded) [[unlikely]]
        pipeline_.shadows.enter_wrong_path(shadow);
    ++recorder_.depth;
    ++walks_;
    const bool possible =
        recorder_.depth <= max_depth && cpu_.mmu.effects.has_room_for_a_block() && start(saved);
    const End end = possible ? run_until(reach, saved) : End::Limit;
    ++ends_[end];
    if (recorder_.on()) [[unlikely]]
        recorder_.add(Event::Squash, predictor_.domain(), cpu_.regs.rip, reach.squash)
            .set_text(end_names[static_cast<std::size_t>(end)]);
    --recorder_.depth;
    if (guarded) [[unlikely]]
        pipeline_.shadows.leave_wrong_path();

    cause_ = outer_cause;
    cpu_.mmu.rewind(effects);
    predictor_.squash(speculative_state);
    pipeline_.rollback(mark);
    saved.restore(cpu_);
}

// Fetch goes where the prediction says.
[[gnu::always_inline]] inline void Speculator::steer(const pred::Branch& branch,
                                                     const pred::Prediction& prediction) {
    predictor_.follow(branch, prediction, prediction.target);
    pipeline_.front_end.follow(branch, prediction);
}

} // namespace wp
