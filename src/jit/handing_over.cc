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
    if (left.progress.passed) left.before = recall_registers();
}

x86::Cpu::Outcome Runner::finish_executing(unsigned index, bool faulted) {
    x86::Cpu& cpu = frame_.cpu;
    const Block& block = *frame_.routine->block;
    cpu.regs.rip = cpu.regs[x86::CodePage] + block.insns()[index].offset;
    x86::Effect* end = cpu.mmu.effects.end();
    while (end != frame_.first_effect && end[-1].insn == block.count - index && !faulted) --end;
    cpu.mmu.effects.truncate(end);
    cpu.mmu.effects.seal();
    if (faulted) return {index, true};
    frame_.instructions_ahead = frame_.earlier + frame_.instructions() + index;
    const x86::Cpu::Outcome rest = cpu.execute(block, index);
    return {index + rest.completed, rest.faulted};
}

// The instruction has been delivered, and has not entered the window.
void Runner::take_back(unsigned index, Pipeline::Progress& progress) {
    const Routine& routine = *frame_.routine;
    const Step& step = static_cast<const Step*>(routine.block->lowered)[index];
    Pipeline& pipeline = frame_.pipeline;
    pipeline.front_end.at_.filled = routine.filled[index];
    progress.passed = std::exchange(frame_.passed, nullptr);
    progress.full = !progress.passed && pipeline.would_fit(step, frame_.squash);
    if (progress.passed) pipeline.window_.unfree();
}

std::unique_ptr<Snapshot> Runner::recall_registers() {
    const Block& block = *frame_.routine->block;
    std::unique_ptr<Snapshot> before;
    if (frame_.before && frame_.routine->takes_snapshot) {
        before = std::make_unique<Snapshot>(*frame_.before);
    } else {
        const auto swap = [&] {
            for_each_overwritten(block, frame_.overwritten, frame_.cpu.regs,
                                 [](auto& one, auto& other) { std::swap(one, other); });
        };
        swap();
        before = std::make_unique<Snapshot>(frame_.cpu);
        before->cover(frame_.cpu, block);
        swap();
    }
    before->integers().rip = frame_.cpu.regs[x86::CodePage] + block.address.offset();
    return before;
}

} // namespace wp::jit
