#include "jit/runner.hh"

#include "cpu/wrong_path.hh"

namespace wp::jit {

using x86::Block;

Runner::Runner(const ThreadParts& parts) : frame_(parts) {
    Window& window = parts.pipeline.window_;
    pred::CorePredictor& predictor = parts.core.predictor;
    frame_.tables = {.window = window.entries_.data(),
                     .stores = parts.pipeline.memory.stores_.data(),
                     .more_replaced = parts.pipeline.memory.more_replaced_.data(),
                     .btb = predictor.btb_.entries_.slots_.data(),
                     .btb_digests = predictor.btb_.entries_.digests_.data(),
                     .base = predictor.direction_.base_.data(),
                     .tagged = predictor.direction_.tagged_.data(),
                     .rsb = parts.predictor.rsb_.entries_.data()};
    void** level = frame_.tables.btb_levels;
    for (auto& [recent, cycles] : parts.core.fetch_caches.levels_) *level++ = recent.sets();
}

u32 Runner::approach_to(const Block& block) const {
    const FrontEnd& front_end = frame_.pipeline.front_end;
    const FrontEnd::Mark& at = front_end.at_;
    if (has_jumped()) return AfterJump;
    const VirtAddr end = frame_.cpu.regs.rip + block.insns()[0].length - 1;
    if (end >> line_bits != at.line) return IntoNewLine;
    return end >> front_end.window_bits_ != at.window ? IntoNewWindow : at.filled;
}

inline const Routine* Runner::find(Pace pace, const Block& block) {
    const u32 approach = pace == Pace::Warming ? AfterJump : approach_to(block);
    const Routine* routine = generator_->routine(block, pace, approach);
    const VirtAddr rip = frame_.cpu.regs.rip;
    if (routine && approach == AfterJump)
        frame_.jumps[static_cast<unsigned>(pace)][Frame::jump_slot(rip)] = {
            rip, frame_.cpu.stamp(), routine, frame_.marks_at(rip)};
    return routine;
}

// The routine at RIP, without a look at its block.
inline const Routine* Runner::recall(Pace pace) const {
    const VirtAddr rip = frame_.cpu.regs.rip;
    const Frame::Jump& jump = frame_.jumps[static_cast<unsigned>(pace)][Frame::jump_slot(rip)];
    const bool jumped = pace == Pace::Warming || has_jumped();
    return jumped && jump.rip == rip && jump.stamp == frame_.cpu.stamp() && jump.routine->code
               ? jump.routine
               : nullptr;
}

// Generated code takes it that no policy has charged anything, and that nothing issues in a cycle
// that the schedulers have counted.
inline bool Runner::may_enter(Pace pace) const {
    const Pipeline& pipeline = frame_.pipeline;
    if (frame_.core.predictor.owed_) return false;
    return pace >= Pace::Fetched ||
           (pipeline.window_.counted_until_ <= pipeline.next_dispatch() + 1 && !pipeline.fenced());
}

// For the part of `bounds` that is left after so many instructions. A wrong path in between has
// used the same frame.
inline void Runner::prepare(const Routine& routine, const Bounds& bounds, u64 earlier) {
    frame_.routine = &routine;
    frame_.earlier = earlier;
    frame_.budget = frame_.granted =
        static_cast<i64>(std::min(bounds.instructions - earlier, never));
    frame_.until = fine(std::min(bounds.until, never));
    frame_.squash = bounds.squash;
    frame_.began = bounds.now + earlier;
    frame_.saved = bounds.saved;
    frame_.link = nullptr;
    frame_.cpu.regs[x86::CodePage] = frame_.cpu.regs.rip & ~page_mask;
    frame_.marks = frame_.marks_at(frame_.cpu.regs.rip);
    if (commits(routine.pace)) frame_.first_effect = frame_.cpu.mmu.effects.begin();

    const pred::Domain& domain = frame_.predictor.domain();
    pred::Entry& entry = frame_.return_entry;
    if (entry.address_space != domain.address_space || entry.user != domain.user || !entry.valid())
        entry = frame_.predictor.return_entry({x86::BranchKind::Call, 0, 0});
}

// The link that stands for where the routine's branch has sent fetch, if any does.
inline const Routine** Runner::link_taken(const Routine& routine, VirtAddr page) const {
    const u64 offset = frame_.cpu.regs.rip - page;
    const bool taken = offset != routine.last_byte + 1U;
    const bool usual = taken == has_jumped() && routine.pace != Pace::Warming;
    return usual && x86::is_direct(routine.branch) && offset < page_size ? &routine.links[taken]
                                                                         : nullptr;
}

// The routine at RIP. It is noted in `link`, if there is one.
inline const Routine* Runner::successor(Pace pace, const Routine** link) {
    if (link && (*link)->code) return *link;
    const Routine* routine = recall(pace);
    if (const Block* block = routine ? nullptr : frame_.cpu.fetch()) routine = find(pace, *block);
    if (routine && link) *link = routine;
    return routine;
}

// NOLINTNEXTLINE(misc-no-recursion): wrong paths nest
bool Runner::run(Pace pace, const Block* block, const Bounds& bounds, Handover& left) {
    const Routine* routine = block ? find(pace, *block) : recall(pace);
    if (!routine || !may_enter(pace)) return false;
    if (commits(pace)) attention_ = false;

    const Generator::Entry enter = generator_->entry(pace);
    while (routine) {
        prepare(*routine, bounds, left.instructions);
        const u32 why = enter(origin(frame_), &frame_.core);
        const auto exit = static_cast<Exit>(why);
        left.instructions += frame_.instructions();
        if (exit < Exit::Unlinked) {
            hand_over(exit, why >> 8, left);
            break;
        }

        frame_.speculator.witness_read(std::exchange(frame_.watched_read, 0));
        if (exit == Exit::Marked && left.instructions == 0) return false;
        const Routine& last = *frame_.routine;
        const VirtAddr page = frame_.cpu.regs[x86::CodePage];
        if (exit == Exit::Unlinked)
            routine = successor(pace, frame_.link);
        else if (exit != Exit::Bounded && exit != Exit::Marked &&
                 pass_branch(last, exit == Exit::Guessed, bounds, left) && may_enter(pace))
            routine = successor(pace, link_taken(last, page));
        else
            break;
    }
    frame_.instructions_ahead = 0;
    instructions_ += left.instructions;
    return true;
}

// Gives the routine's branch to the Speculator. False if no other block is to begin.
// NOLINTNEXTLINE(misc-no-recursion): see run()
inline bool Runner::pass_branch(const Routine& routine, bool guessed, const Bounds& bounds,
                                Handover& left) {
    const VirtAddr page = frame_.cpu.regs[x86::CodePage];
    const pred::Branch branch{routine.branch, page + routine.last_byte,
                              page + static_cast<u64>(routine.target)};
    const auto guess = guessed
                           ? frame_.predictor.prediction_from(branch, frame_.guess, frame_.hashes)
                           : pred::Prediction{};
    const Speculator::Resolved resolved{*routine.block, branch,
                                        routine.pace == Pace::Fetched ? never : frame_.completed,
                                        guessed ? &guess : nullptr};
    const Pipeline& pipeline = frame_.pipeline;
    left.instructions += routine.count;
    const bool spent = left.instructions >= bounds.instructions;
    switch (routine.pace) {
    case Pace::Committed:
        frame_.speculator.commit_branch(resolved);
        return !spent && !attention_ && pipeline.now() < bounds.until;
    case Pace::Warming: frame_.speculator.warm_branch(resolved); return !spent && !attention_;
    default:
        if (pipeline.front_end.now() >= bounds.until) return false;
        left.unpredicted = !frame_.speculator.follow_branch(
            resolved, routine.pace == Pace::Transient, {bounds.until, bounds.squash});
        return !spent && !left.unpredicted && pipeline.front_end.now() < bounds.until &&
               frame_.cpu.mmu.effects.has_room_for_a_block();
    }
}

} // namespace wp::jit
