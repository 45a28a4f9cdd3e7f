// Generated code has stopped within a block. This puts the model where the C++ would be by then.

#include "jit/runner.hh"

namespace wp::jit {

using x86::Block;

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
