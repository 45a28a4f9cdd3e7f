#include "jit/x86_64/routine_writer.hh"

namespace wp::jit {

using x86::Block;
using x86::Dataflow;
using x86::Effect;
using x86::Insn;

namespace {

// What a call into C++ returns if the routine can go on.
constexpr u32 go_on = 0x80;

u32 exit_at(Exit exit, unsigned index) { return static_cast<u32>(exit) | index << 8; }

bool is_plain_access(const Effect& effect) {
    return effect.kind <= Effect::Store && effect.target == Effect::Target::Memory;
}

} // namespace

RoutineWriter::RoutineWriter(Assembler& assembler, Operations& operations, x86::CodeCache& code,
                             const Frame& frame, Pace pace)
    : TimingCode(assembler, frame, pace), operations_(operations), code_(code),
      fetch_(a, frame, pace), window_(a, frame, pace), branch_(a, frame, pace) {
    a.piece([this] {
        write_entry();
        for (TimingCode* part : std::array<TimingCode*, 3>{&fetch_, &window_, &branch_})
            part->set_way_out(way_out_);
        fetch_.write_subroutines();
        if (uses_window()) window_.write_subroutines();
        branch_.write_subroutines();
    });
}

void RoutineWriter::write_entry() {
    const std::array kept{rbx, rbp, r12, r13, r14, r15};
    constexpr unsigned frame_bytes = Window::longest_run * 8 + 8;
    entry_ = std::bit_cast<Generator::Entry>(a.entry());
    for (const Reg64& reg : kept) a.push(reg);
    a.sub(rsp, frame_bytes);
    a.mov(rbx, rdi);
    a.mov(rbp, rsi);
    if (only_fetches()) a.xor_(r12d, r12d), a.mov(r13, thread(frame_.squash));
    if (uses_window()) {
        a.pxor(xmm0, xmm0);
        for (unsigned n = 0; n < Window::longest_run; n += 2) a.movaps(ptr[rsp + 8 * n], xmm0);
        window_.load_state();
    }
    a.mov(rax, thread(frame_.routine));
    a.jmp(ptr[rax + offset<Routine>(&Routine::code)]);

    way_out_ = a.entry();
    if (uses_window()) window_.store_state();
    a.add(rsp, frame_bytes);
    for (auto reg = kept.rbegin(); reg != kept.rend(); ++reg) a.pop(*reg);
    a.ret();
}

void RoutineWriter::write(Routine& routine, const Step* steps) {
    const Block& block = *routine.block;
    Semantics semantics{
        a, operations_, frame_.cpu, block, true, [this](unsigned index, unsigned logged) {
            close_log(logged);
            leave(Exit::Unexecuted, index);
        }};
    const unsigned last = block.count - 1U;
    if (block.branch != x86::BranchKind::None &&
        (!semantics.covers(last) || !Assembler::is_short(block.insns()[last].imm)))
        return;

    Ways ways;
    bool has_handlers = false;
    for (unsigned n = 0; n < block.count; ++n) {
        const bool loads = block.flows()[n].memory & (Dataflow::Loads | Dataflow::Pops);
        const unsigned effects = 0U + loads + (steps[n].flags & Step::Stores);
        const bool plain = WindowCode::can_time(steps[n], block.flows()[n]) &&
                           (semantics.covers(n) || effects <= 1);
        ways[n] = {only_fetches() || (plain && !warming()), loads, effects};
        has_handlers |= !semantics.covers(n);
    }
    auto* plans = new (code_.allocate(block.count * sizeof(Plan))) Plan[block.count];
    routine.plans = plans;
    const u64 begin_entries = fetch_.plan({steps, block.count}, routine.approach, plans);
    divide({steps, block.count}, ways, begin_entries, plans);

    a.piece([&] {
        routine.code = a.entry();
        if (only_fetches()) return fetch(routine, steps, begin_entries), branch_.end_block(block);
        if (!warming()) save_registers(routine, has_handlers);
        execute(block, semantics, ways);
        if (warming()) {
            fetch_.warm(block, {steps, block.count});
            const auto accesses = [](const Dataflow& flow) { return flow.memory != 0; };
            if (has_handlers || std::any_of(block.flows(), block.flows() + block.count, accesses))
                call_with_frame(warm_accesses);
        } else {
            time(routine, steps, ways, begin_entries);
        }
        branch_.end_block(block);
    });
}

// Divides a block into runs, and those into segments.
void RoutineWriter::divide(std::span<const Step> steps, const Ways& ways, u64 begin_entries,
                           Plan* plans) {
    const auto count = static_cast<u8>(steps.size());
    for (u8 n = 1; n < count; ++n) {
        const bool new_run = !ways[n].inline_code || !ways[n - 1].inline_code ||
                             n - plans[n - 1].run_first == Window::longest_run;
        // Within a segment, the micro-op cache must not be what holds rename back.
        const bool new_segment =
            new_run || begin_entries >> n & 1 || steps[n].cached_time > steps[n].rename_time;
        plans[n].run_first = new_run ? n : plans[n - 1].run_first;
        plans[n].segment_first = new_segment ? n : plans[n - 1].segment_first;
    }
    for (u8 end = count; end > 0; --end) {
        const Plan* next = end < count ? &plans[end] : nullptr;
        plans[end - 1].run_end = !next || next->run_first == end ? end : next->run_end;
        plans[end - 1].segment_end = !next || next->segment_first == end ? end : next->segment_end;
    }
}

// A load that passes a store makes the block run again from its start.
void RoutineWriter::save_registers(Routine& routine, bool has_handlers) {
    const Block& block = *routine.block;
    routine.takes_snapshot = has_handlers;
    if (has_handlers) return call_with_frame(take_snapshot);
    if (transient() && block.floats) {
        a.cmp(thread(frame_.saved), 0);
        a.detour_if(If::Unequal, [this] { call_with_frame(cover_floats); });
    }
    const auto loads = [](const Dataflow& flow) {
        return flow.memory & (Dataflow::Loads | Dataflow::Pops);
    };
    if (std::none_of(block.flows(), block.flows() + block.count, loads)) return;

    for_each_overwritten(block, frame_.overwritten, frame_.cpu.regs,
                         [&](const auto& kept, const auto& original) {
                             const bool wide = sizeof kept == 16;
                             wide ? a.movups(xmm0, thread(original)) : a.mov(rax, thread(original));
                             wide ? a.movups(thread(kept), xmm0) : a.mov(thread(kept), rax);
                         });
}

void RoutineWriter::execute(const Block& block, Semantics& semantics, const Ways& ways) {
    const x86::EffectLog& log = frame_.cpu.mmu.effects;
    a.lea(rdi, ptr[thread.of(&frame_.cpu)]);
    if (transient()) {
        a.mov(r8, thread(log.end_));
        a.mov(thread(frame_.first_effect), r8);
    } else {
        a.mov(r8, thread(frame_.first_effect));
    }
    if (!warming()) a.mov(thread(frame_.effects), r8);

    If taken{};
    for (unsigned index = 0; index < block.count; ++index) {
        if (semantics.covers(index)) {
            taken = semantics.execute(index);
        } else {
            close_log(semantics.pause());
            call_handler(block, index, ways[index]);
        }
    }

    const auto target = static_cast<u64>(block.insns()[block.count - 1].imm);
    const u64 next = block.insns()[block.count].offset;
    if (block.branch <= x86::BranchKind::Call) {
        a.mov(rax, code_page());
        a.lea(rdx, ptr[rax + (block.branch == x86::BranchKind::None ? next : target)]);
    }
    if (block.branch == x86::BranchKind::Conditional) {
        a.lea(rax, ptr[rax + next]);
        a.move_if(!taken, rdx, rax);
    }
    a.mov(thread(frame_.cpu.regs.rip), rdx);
    close_log(semantics.pause());
    a.mov(byte[r8 + offsetof(Effect, insn)], 0);
}

void RoutineWriter::close_log(unsigned logged) {
    if (logged) a.add(r8, logged * sizeof(Effect));
    a.mov(thread(frame_.cpu.mmu.effects.end_), r8);
}

void RoutineWriter::call_handler(const Block& block, unsigned index, const Way& way) {
    auto* alone = new (code_.allocate(2 * sizeof(Insn)))
        Insn[2]{block.insns()[index], {.run = x86::stop, .disp = 0}};
    a.point(rsi, alone);
    a.mov(edx, way.inline_code ? way.effects : ~0U);
    call_with_frame(run_handler);
    a.cmp(al, go_on);
    a.jump_if(If::Unequal, way_out_);
    a.lea(rdi, ptr[thread.of(&frame_.cpu)]);
    a.mov(r8, thread(frame_.cpu.mmu.effects.end_));
}

void RoutineWriter::time(const Routine& routine, const Step* steps, const Ways& ways,
                         u64 begin_entries) {
    const unsigned count = routine.count;
    std::array<u64, x86::max_block_insns> live{};
    for (u64 read = ~u64{0}, n = count; n-- > 0;) {
        const Step& step = steps[n];
        const Dataflow& flow = routine.block->flows()[n];
        live[n] = read;
        read = !ways[n].inline_code
                   ? ~u64{0}
                   : (read & ~WindowCode::writes(step, flow)) | WindowCode::reads(step, flow);
    }

    unsigned effect = 0, entry = 0;
    for (unsigned n = 0; n < count; ++n) {
        const Plan& plan = routine.plans[n];
        if (!ways[n].inline_code) {
            time_generally(routine, n, std::exchange(effect, 0));
            continue;
        }
        if (n == plan.run_first) window_.begin_run({steps + n, steps + plan.run_end}, n);
        if (n == plan.segment_first) fetch_.deliver(routine, steps, n, begin_entries >> n & 1);
        window_.time({steps[n], routine.block->flows()[n], n, n - plan.run_first, entry, effect,
                      live[n], n == plan.segment_first, ways[n].loads});
        effect += ways[n].effects;
        entry += steps[n].shape != Step::Shape::Fused;
        if (n + 1 < plan.run_end) continue;
        window_.end_run(std::exchange(entry, 0));
        fetch_.record_filling(routine, n + 1);
    }
}

// The twin of Pipeline::fetch_only().
void RoutineWriter::fetch(const Routine& routine, const Step* steps, u64 begin_entries) {
    const Block& block = *routine.block;
    for (unsigned n = 0; n < block.count; n = routine.plans[n].segment_end) {
        if (n > 0) {
            a.mov(rax, thread(frame_.pipeline.front_end.mark().fetched));
            a.cmp(rax, thread(frame_.until));
            leave_if(If::NotBelow, Exit::Bounded, 0);
        }
        fetch_.deliver(routine, steps, n, begin_entries >> n & 1);
    }
    fetch_.record_filling(routine, block.count);
    a.mov(rax, code_page());
    a.add(rax, block.branch == x86::BranchKind::None ? block.insns()[block.count].offset
                                                     : static_cast<u32>(routine.target));
    a.mov(thread(frame_.cpu.regs.rip), rax);
}

void RoutineWriter::time_generally(const Routine& routine, unsigned index, unsigned effect) {
    if (index == 0) fetch_.record_filling(routine, 0);
    window_.store_state();
    a.mov(esi, index);
    a.mov(edx, effect);
    call_with_frame(transient() ? time_step<true> : time_step<false>);
    window_.load_state();
    a.cmp(al, go_on);
    a.jump_if(If::Unequal, way_out_);
    if (index + 1 == routine.count) a.mov(rax, thread(frame_.pipeline.progress_.completed));
}

void RoutineWriter::take_snapshot(Frame& frame) {
    frame.before.emplace(frame.cpu).cover(frame.cpu, *frame.routine->block);
    if (frame.saved && frame.routine->block->floats) cover_floats(frame);
}

void RoutineWriter::cover_floats(Frame& frame) {
    std::exchange(frame.saved, nullptr)->cover(frame.cpu, *frame.routine->block);
}

// The routine goes on only if the instruction has logged what its timing expects, if that does.
u32 RoutineWriter::run_handler(Frame& frame, const Insn* alone, int expected_effects) {
    const Block& block = *frame.routine->block;
    const unsigned index = block.count - alone->remaining;
    Effect* const first = frame.cpu.mmu.effects.end();
    frame.instructions_ahead = frame.earlier + frame.instructions() + block.count;
    if (!frame.cpu.execute_alone(alone)) return exit_at(Exit::Faulted, index);
    const std::span logged{first, frame.cpu.mmu.effects.end()};
    const bool as_expected = expected_effects < 0 || (std::ssize(logged) == expected_effects &&
                                                      std::ranges::all_of(logged, is_plain_access));
    return as_expected && !block.dead ? go_on : exit_at(Exit::Unexecuted, index + 1);
}

template <bool Transient>
u32 RoutineWriter::time_step(Frame& frame, unsigned index, unsigned effect) {
    Pipeline& pipeline = frame.pipeline;
    const Block& block = *frame.routine->block;
    pipeline.progress_ = {};
    frame.effects = pipeline.time_any<Transient, false>(
        static_cast<const Step*>(block.lowered)[index], frame.effects + effect,
        {block, frame.cpu.regs[x86::CodePage]}, frame.squash);
    if (pipeline.progress_.watched_read) frame.note_watched(pipeline.progress_.watched_read);
    if (!frame.effects) return exit_at(Exit::Interrupted, index);
    if (!Transient || !pipeline.fenced()) return go_on;
    frame.until = 0;
    return index + 1 < block.count ? exit_at(Exit::Untimed, index + 1) : go_on;
}

void RoutineWriter::warm_accesses(Frame& frame) {
    frame.pipeline.memory.warm(frame.first_effect, frame.now());
}

} // namespace wp::jit
