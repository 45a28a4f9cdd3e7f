// The timing of instructions under a policy that judges their accesses.

#include "cpu/pipeline.hh"

namespace wp {

template <bool Transient, bool Shared>
void Pipeline::access_guarded(Flight& flight, const Effect& effect, Cycle address_ready,
                              Cycle squash) {
    const Shadows::Ruling ruling = address_ready < squash
                                       ? shadows.rule(effect, flight.pc, address_ready)
                                       : Shadows::Ruling{address_ready};
    // Such an access takes what the L1D has, and asks for nothing.
    Effect ruled = effect;
    if (Transient && ruling.quiet) ruled.target = Effect::Target::Forbidden;
    if (effect.kind == Effect::Store) {
        store_now<Transient, Shared>(flight, ruled, ruling.start, squash);
    } else {
        load_now<Transient, Shared>(flight, ruled, ruling.start, squash);
        flight.ready = std::max(flight.ready, ruling.usable);
    }
    if (!flight.passed) shadows.passed(effect, ruling.start, flight.done);
}

template void Pipeline::access_guarded<false, false>(Flight&, const Effect&, Cycle, Cycle);
template void Pipeline::access_guarded<false, true>(Flight&, const Effect&, Cycle, Cycle);
template void Pipeline::access_guarded<true, false>(Flight&, const Effect&, Cycle, Cycle);
template void Pipeline::access_guarded<true, true>(Flight&, const Effect&, Cycle, Cycle);

// What is held back is charged the cycles for which it then holds up retirement.
void Pipeline::end_guarded(Flight& flight, const x86::Block& block, unsigned index,
                           bool transient) {
    const x86::BranchKind branch = index + 1 == block.count ? block.branch : x86::BranchKind::None;
    flight.result = shadows.end(block.flows()[index], branch, flight.result);
    flight.done = std::max(flight.done, flight.result);
    if (!transient) charge(Stall::Held, std::min(shadows.delay(), less_by(flight.done, retired())));
}

} // namespace wp
