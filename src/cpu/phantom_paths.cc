// Wrong paths that the decoders end: fetch has followed a branch that is not there.

#include "cpu/exploring.hh"

namespace wp {

// The instructions of the block that come before the phantom run as a part of its wrong path, and
// then again. That makes them a few cycles late, and spares every caller a block in pieces.
// NOLINTNEXTLINE(misc-no-recursion): see explore()
void Speculator::meet_phantoms(FrontEnd::Code code, const Reach& outer) {
    const x86::Block& block = code.block;
    VirtAddr from = code.page + block.address.offset();
    const VirtAddr end = from + block.bytes - (block.branch != x86::BranchKind::None);
    while (const auto phantom = predictor_.find_phantom(from, end)) {
        unsigned before = 0;
        while (!block.alone && before < block.count &&
               code.page + block.insns()[before].last_byte() <= phantom->branch.pc)
            ++before;
        if (const Cycle decoded = follow_phantom(*phantom, code, before, outer))
            pipeline_.front_end.redirect(decoded);
        from = phantom->branch.pc + 1;
        if ((from & page_mask) == 0) break;
    }
}

// The real branch is now unknown to the BTB, and so waits for the decoders anyway.
// NOLINTNEXTLINE(misc-no-recursion): see explore()
void Speculator::follow_confusion(const Resolved& resolved, const Reach& outer) {
    const VirtAddr first_byte = resolved.branch.pc + 1 - resolved.block.bytes;
    const pred::Entry behind_prediction = predictor_.last_entry();
    follow_phantom(predictor_.confusion(), {resolved.block, first_byte & ~page_mask}, 0, outer);
    predictor_.last_entry() = behind_prediction;
}

// Returns when the decoders redirect fetch, or 0 if it has not left its path.
// NOLINTNEXTLINE(misc-no-recursion): see explore()
Cycle Speculator::follow_phantom(pred::Phantom phantom, FrontEnd::Code code, unsigned before,
                                 const Reach& outer) {
    const pred::Branch& branch = phantom.branch;
    const pred::Prediction prediction = predictor_.predict_phantom(phantom);
    const pred::Entry entry = predictor_.last_entry();
    FrontEnd& front_end = pipeline_.front_end;
    const auto reach_from_here = [&] {
        const Cycle redirect = front_end.now() + decode_cycles_;
        const Cycle last_issue = front_end.now() + front_end.depth() + phantom_cycles_;
        return Reach{std::min(redirect, outer.redirect), std::min(last_issue + 1, outer.squash)};
    };
    Reach reach = reach_from_here();
    const u64 physical = code.block.address.frame() * page_size + (branch.pc & page_mask);
    if (instruments_.crossings.on) count_crossing(branch, prediction, physical, false);
    if (recorder_.on())
        record_prediction(branch, prediction, physical, branch.next(), reach.redirect);
    if (!prediction.made) return 0;

    // NOLINTNEXTLINE(misc-no-recursion): see explore()
    const auto walk_it = [&] {
        explore(pred::shadow::branches, reach, [&](Snapshot& saved) {
            saved.cover(cpu_, code.block);
            if (before) execute(code, 0, outer.squash, before);
            reach = reach_from_here();
            predictor_.last_entry() = entry;
            blame(branch, prediction);
            predictor_.enter_phantom(branch);
            steer(branch, prediction);
            cpu_.regs.rip = prediction.target;
            return true;
        });
    };
    cpu_.mmu.transient() ? walk_it() : transiently(walk_it);
    return reach.redirect;
}

} // namespace wp
