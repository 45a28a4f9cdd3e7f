#include "jit/runner.hh"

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

bool Runner::run(Pace pace, const Block& block, const Bounds& bounds, Handover& left) {
    x86::Cpu& cpu = frame_.cpu;
    const Pipeline& pipeline = frame_.pipeline;
    const Routine* routine = find(pace, block);
    // Generated code takes it that nothing issues in a cycle that the schedulers have counted.
    if (!routine || frame_.core.predictor.owed_ ||
        (pace != Pace::Warming &&
         (pipeline.window_.counted_until_ > pipeline.next_dispatch() + 1 || pipeline.fenced())))
        return false;

    frame_.budget = frame_.granted = static_cast<i64>(std::min(bounds.instructions, never));
    frame_.until = fine(std::min(bounds.until, never));
    frame_.squash = bounds.squash;
    frame_.began = bounds.now;
    frame_.saved = bounds.saved;
    frame_.watched_read = 0;
    frame_.return_entry = frame_.predictor.return_entry({x86::BranchKind::Call, 0, 0});
    if (pace != Pace::Transient) frame_.first_effect = cpu.mmu.effects.begin();

    const Generator::Entry enter = generator_->entry(pace);
    u32 why = 0;
    do {
        frame_.routine = routine;
        frame_.link = nullptr;
        cpu.regs[x86::CodePage] = cpu.regs.rip & ~page_mask;
        why = enter(origin(frame_), &frame_.core);
        const Block* next = static_cast<Exit>(why) == Exit::Unlinked ? cpu.fetch() : nullptr;
        routine = next && !next->alone ? find(pace, *next) : nullptr;
        if (routine && frame_.link) *frame_.link = routine;
    } while (routine);

    left.instructions = frame_.instructions();
    const auto exit = static_cast<Exit>(why);
    if (exit != Exit::Unlinked && exit != Exit::Bounded) hand_over(exit, why >> 8, left);
    frame_.instructions_ahead = 0;
    if (!left.progress.watched_read) left.progress.watched_read = frame_.watched_read;
    return true;
}

void Runner::hand_over(Exit exit, unsigned index, Handover& left) {
    const Routine& routine = *frame_.routine;
    const Block& block = *routine.block;
    left.block = &block;
    left.page = frame_.cpu.regs[x86::CodePage];
    left.outcome = {block.count};
    left.effects = left.untimed_effects = frame_.first_effect;
    if (exit >= Exit::Unpredicted) {
        left.untimed = block.count;
        left.untimed_effects = frame_.cpu.mmu.effects.end();
        left.progress.completed = frame_.completed;
        if (exit == Exit::Guessed)
            left.guess = frame_.predictor.prediction_from(
                {block.branch, routine.site.pc, routine.site.target}, frame_.guess, frame_.hashes);
        return;
    }

    if (exit <= Exit::Faulted) {
        recall_registers(left.before);
        left.outcome = finish_executing(index, exit == Exit::Faulted);
    } else {
        left.untimed = index;
        while (left.untimed_effects->insn > block.count - index) ++left.untimed_effects;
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
    if (left.progress.passed && !left.before) recall_registers(left.before);
}

x86::Cpu::Outcome Runner::finish_executing(unsigned index, bool faulted) {
    x86::Cpu& cpu = frame_.cpu;
    const Block& block = *frame_.routine->block;
    cpu.regs.rip = cpu.regs[x86::CodePage] + block.insns()[index].offset;
    cpu.mmu.effects.seal();
    if (faulted) return {index, true};
    frame_.instructions_ahead = frame_.instructions() + index;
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
