#include "jit/runner.hh"

#include "cpu/wrong_path.hh"

namespace wp::jit {

using x86::Block;

Runner::Runner(const ThreadParts& parts) : frame_(parts) {
    Window& window = parts.pipeline.window_;
    pred::CorePredictor& predictor = parts.core.predictor;
    frame_.tables = {.window = window.entries_.data(),
                     .window_end = &window.entries_[window.mask_ + 1],
                     .stores = parts.pipeline.memory.stores_.data(),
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
    if (at.window == FrontEnd::nowhere) return AfterJump;
    const VirtAddr end = frame_.cpu.regs.rip + block.insns()[0].length - 1;
    if (end >> line_bits != at.line) return IntoNewLine;
    return end >> front_end.window_bits_ != at.window ? IntoNewWindow : at.filled;
}

inline const Routine* Runner::find(Pace pace, const Block& block) {
    const u32 approach = pace == Pace::Warming ? AfterJump : approach_to(block);
    const Routine* routine = generator_->routine(block, pace, approach);
    const VirtAddr rip = frame_.cpu.regs.rip;
    if (routine && approach == AfterJump)
        frame_.jumps[static_cast<unsigned>(pace)][Frame::jump_slot(rip)] = {rip, frame_.cpu.stamp(),
                                                                            routine};
    return routine;
}

// The routine at RIP, without a look at its block.
inline const Routine* Runner::recall(Pace pace) const {
    const VirtAddr rip = frame_.cpu.regs.rip;
    const Frame::Jump& jump = frame_.jumps[static_cast<unsigned>(pace)][Frame::jump_slot(rip)];
    const bool jumped =
        pace == Pace::Warming || frame_.pipeline.front_end.at_.window == FrontEnd::nowhere;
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

// A wrong path in between uses the same frame.
inline void Runner::prepare(Pace pace, const Bounds& bounds) {
    frame_.budget = frame_.granted = static_cast<i64>(std::min(bounds.instructions, never));
    frame_.until = fine(std::min(bounds.until, never));
    frame_.squash = bounds.squash;
    frame_.began = bounds.now;
    frame_.saved = bounds.saved;
    frame_.link = nullptr;
    frame_.cpu.regs[x86::CodePage] = frame_.cpu.regs.rip & ~page_mask;
    if (pace == Pace::Committed || pace == Pace::Warming)
        frame_.first_effect = frame_.cpu.mmu.effects.begin();
}

// NOLINTNEXTLINE(misc-no-recursion): wrong paths nest
bool Runner::run(Pace pace, const Block* block, const Bounds& bounds, Handover& left) {
    const Routine* routine = block ? find(pace, *block) : recall(pace);
    if (!routine || !may_enter(pace)) return false;
    if (pace == Pace::Committed || pace == Pace::Warming) attention_ = false;
    if (frame_.return_entry.address_space != frame_.predictor.domain().address_space ||
        frame_.return_entry.user != frame_.predictor.domain().user || !frame_.return_entry.valid())
        frame_.return_entry = frame_.predictor.return_entry({x86::BranchKind::Call, 0, 0});

    const Generator::Entry enter = generator_->entry(pace);
    do {
        Bounds rest = bounds;
        rest.instructions -= left.instructions;
        rest.now += left.instructions;
        prepare(pace, rest);
        frame_.routine = routine;
        frame_.earlier = left.instructions;
        const u32 why = enter(origin(frame_), &frame_.core);
        const auto exit = static_cast<Exit>(why);
        const Routine& last = *frame_.routine;
        left.instructions += frame_.instructions();
        if (exit < Exit::Unlinked) {
            hand_over(exit, why >> 8, left);
            break;
        }

        frame_.speculator.witness_read(std::exchange(frame_.watched_read, 0));
        const Routine** link = frame_.link;
        routine = nullptr;
        if (exit >= Exit::Unpredicted) {
            const VirtAddr page = frame_.cpu.regs[x86::CodePage];
            if (!pass_branch(last, exit == Exit::Guessed, bounds, left) || !may_enter(pace)) break;
            const u64 offset = frame_.cpu.regs.rip - page;
            const bool jumped = frame_.pipeline.front_end.at_.window == FrontEnd::nowhere;
            const bool taken = offset != last.last_byte + 1U;
            if (x86::is_direct(last.branch) && offset < page_size && taken == jumped &&
                pace != Pace::Warming)
                link = &last.links[taken];
            routine = link && (*link)->code ? *link : recall(pace);
        } else if (exit == Exit::Bounded) {
            break;
        }
        if (routine) continue;
        const Block* next = frame_.cpu.fetch();
        routine = next && !next->alone ? find(pace, *next) : nullptr;
        if (routine && link) *link = routine;
    } while (routine);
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
            resolved, routine.pace == Pace::Transient, bounds.squash);
        return !spent && !left.unpredicted && pipeline.front_end.now() < bounds.until &&
               frame_.cpu.mmu.effects.has_room_for_a_block();
    }
}

void Runner::hand_over(Exit exit, unsigned index, Handover& left) {
    const Routine& routine = *frame_.routine;
    const Block& block = *routine.block;
    left.block = &block;
    left.page = frame_.cpu.regs[x86::CodePage];
    left.outcome = {routine.count};
    left.effects = left.untimed_effects = frame_.first_effect;
    if (exit <= Exit::Faulted) {
        left.outcome = finish_executing(index, exit == Exit::Faulted);
    } else {
        left.untimed = index;
        while (left.untimed_effects->insn > routine.count - index) ++left.untimed_effects;
    }
    if (routine.pace == Pace::Warming) return;

    Pipeline& pipeline = frame_.pipeline;
    if (exit == Exit::Refused) {
        take_back(index, left.progress);
    } else if (exit == Exit::Interrupted) {
        left.progress = pipeline.progress_;
    } else {
        Pipeline::Stretch rest = left.rest();
        left.progress = routine.pace == Pace::Transient ? pipeline.speculate(rest, frame_.squash)
                                                        : pipeline.commit(rest);
        left.untimed = rest.first;
        left.untimed_effects = rest.effects;
    }
    const VirtAddr watched_read = std::exchange(frame_.watched_read, 0);
    if (!left.progress.watched_read) left.progress.watched_read = watched_read;
    if (left.progress.passed) recall_registers(left.before);
}

x86::Cpu::Outcome Runner::finish_executing(unsigned index, bool faulted) {
    x86::Cpu& cpu = frame_.cpu;
    const Block& block = *frame_.routine->block;
    cpu.regs.rip = cpu.regs[x86::CodePage] + block.insns()[index].offset;
    cpu.mmu.effects.seal();
    if (faulted) return {index, true};
    frame_.instructions_ahead = frame_.earlier + frame_.instructions() + index;
    const x86::Cpu::Outcome rest = cpu.execute(block, index);
    return {index + rest.completed, rest.faulted};
}

// The instruction has been delivered and has not entered the window. Generated code has counted
// more than that.
void Runner::take_back(unsigned index, Pipeline::Progress& progress) {
    const Plan& plan = frame_.routine->plans[index];
    const auto* steps = static_cast<const Step*>(frame_.routine->block->lowered);
    FrontEnd& front_end = frame_.pipeline.front_end;
    FrontEnd::Mark& at = front_end.at_;
    if (at.decoding) at.fetched = frame_.segment_fetched;
    for (unsigned n = plan.segment_first; n < plan.segment_end; ++n)
        at.decoding ? at.bytes -= steps[n].bytes_time : at.fetched -= steps[n].cached_time;
    for (unsigned n = plan.segment_first; n <= index; ++n) front_end.advance(steps[n]);
    at.filled = plan.filled;

    Window& window = frame_.pipeline.window_;
    unsigned entered = 0;
    for (unsigned n = plan.run_first; n < plan.run_end; ++n) {
        if (steps[n].shape == Step::Shape::Fused) continue;
        if (n < index)
            ++entered;
        else
            window.at_.taken -= Window::widened(steps[n].needs);
    }
    if (frame_.routine->pace == Pace::Committed) window.count_entries(entered);
    const Step& step = steps[index];
    if (step.shape != Step::Shape::Fused)
        window.waiting_ -= window.steers(step) ? frame_.waits : step.waits;

    progress.passed = std::exchange(frame_.passed, nullptr);
    progress.full = !progress.passed && frame_.pipeline.would_fit(step, frame_.squash);
}

void Runner::recall_registers(std::optional<Snapshot>& before) {
    if (frame_.routine->takes_snapshot) {
        before = frame_.before;
    } else {
        const auto swap = [&] {
            for_each_overwritten(*frame_.routine->block, frame_.overwritten, frame_.cpu.regs,
                                 [](auto& one, auto& other) { std::swap(one, other); });
        };
        swap();
        before.emplace(frame_.cpu).cover(frame_.cpu, *frame_.routine->block);
        swap();
    }
    before->integers().rip =
        frame_.cpu.regs[x86::CodePage] + frame_.routine->block->address.offset();
}

} // namespace wp::jit
