#include "jit/x86_64/routine_writer.hh"

namespace wp::jit {

using x86::Block;
using x86::Dataflow;
using x86::Effect;
using x86::Insn;

namespace {

// What a call into C++ returns if the routine can go on.
constexpr u32 go_on = 0x80;

bool is_plain_access(const Effect& effect) {
    return effect.kind <= Effect::Store && effect.target == Effect::Target::Memory;
}

} // namespace

RoutineWriter::RoutineWriter(Assembler& assembler, Operations& operations, x86::CodeCache& code,
                             const Frame& frame, Pace pace)
    : TimingCode(assembler, frame, pace), operations_(operations), code_(code),
      probes_(a, frame, pace), fetch_(a, frame, pace), accesses_(a, frame, pace),
      window_(a, frame, pace), branch_(a, frame, pace) {
    a.piece([this] { write_entry(); });
    for (TimingCode* part : std::array<TimingCode*, 3>{&probes_, &window_, &branch_})
        part->set_way_out(way_out_);
}

void RoutineWriter::write_entry() {
    const std::array kept{rbx, rbp, r12, r13, r14, r15};
    entry_ = std::bit_cast<Generator::Entry>(a.entry());
    for (const Reg64& reg : kept) a.push(reg);
    a.push(rax); // for the stack's alignment
    a.mov(rbx, rdi);
    a.mov(rbp, rsi);
    if (only_fetches()) a.xor_(r12d, r12d), a.mov(r13, thread(frame_.squash));
    if (warming()) a.mov(r12, thread(frame_.began));
    if (uses_window()) window_.load_state();
    open_block();
    a.mov(rax, thread(frame_.routine));
    a.jmp(ptr[rax + offset<Routine>(&Routine::code)]);

    marked_ = a.entry();
    a.mov(eax, exit_at(Exit::Marked, 0));
    way_out_ = a.getCurr();
    if (uses_window()) window_.store_state();
    a.pop(rcx);
    for (auto reg = kept.rbegin(); reg != kept.rend(); ++reg) a.pop(*reg);
    a.ret();
}

void RoutineWriter::write(Routine& routine, const Step* steps) {
    const Block& block = *routine.block;
    Semantics semantics{
        a,
        operations_,
        frame_.cpu,
        block,
        {amid_registers(),
         [this](unsigned index) { a.mov(log_end(), r8), leave(Exit::Unexecuted, index); },
         [&](unsigned index, unsigned bytes, bool reads, bool writes) {
             probes_.reach(block.insns()[index], bytes, reads, writes);
         }}};
    const unsigned last = block.count - 1U;
    if (block.branch != x86::BranchKind::None &&
        (!semantics.covers(last) || !Assembler::is_short(block.insns()[last].imm)))
        return;

    Ways ways;
    bool has_handlers = false;
    for (unsigned n = 0; n < block.count; ++n) {
        const bool loads = block.flows()[n].loads();
        const unsigned effects = 0U + loads + (steps[n].flags & Step::Stores);
        const bool plain = WindowCode::can_time(steps[n], block.flows()[n]) &&
                           (semantics.covers(n) || effects <= 1);
        ways[n] = {only_fetches() || (plain && !warming()), loads, effects};
        has_handlers |= !semantics.covers(n);
    }
    auto* filled = new (code_.allocate((block.count + 1) / 2 * sizeof(u64))) u32[block.count];
    routine.filled = filled;
    const u64 begin_entries = fetch_.plan({steps, block.count}, routine.approach, filled);

    a.piece([&] {
        routine.code = a.entry();
        if (frame_.core.predictor.marks() && !warming()) check_marks(block);
        if (uses_window()) save_registers(routine, has_handlers);
        if (!only_fetches()) execute(block, semantics, ways);
        only_fetches() ? fetch(routine, steps, begin_entries)
        : warming()    ? warm(block, steps, ways, has_handlers)
                       : time(routine, steps, ways, begin_entries);
        branch_.end_block(routine);
    });
}

// The twin of the search in Speculator::meet_phantoms(), which is left all that it finds.
void RoutineWriter::check_marks(const Block& block) {
    const u64 start = block.address.offset();
    const u64 end = start + block.bytes - (block.branch != x86::BranchKind::None);
    if (start < end) a.mov(rdx, thread(frame_.marks));
    for (u64 at = start; at < end; at = at / 8 * 8 + 32) {
        const auto bits = static_cast<u32>(low_bits(std::min<u64>(end - at, 32)) << at % 8);
        a.test(dword[rdx + at / 8], bits);
        a.jnz(marked_);
    }
}

// A load that passes a store makes the block run again from its start.
void RoutineWriter::save_registers(Routine& routine, bool has_handlers) {
    const Block& block = *routine.block;
    routine.takes_snapshot = has_handlers;
    if (has_handlers) return share<&RoutineWriter::write_snapshot>(this, 0);
    if (transient() && block.floats) share<&RoutineWriter::write_covering>(this, 0);
    if (std::ranges::none_of(std::span{block.flows(), block.count}, &Dataflow::loads)) return;

    const Base copy{rsi, &frame_.overwritten.file[12]};
    bool first = true;
    for_each_overwritten(
        block, frame_.overwritten, frame_.cpu.regs, [&](const auto& kept, const auto& original) {
            if (std::exchange(first, false))
                a.lea(rsi, ptr[thread.of(&frame_.overwritten.file[12])]);
            const bool wide = sizeof kept == 16;
            wide ? a.movups(xmm0, registers_(original)) : a.mov(rax, registers_(original));
            wide ? a.movups(copy(kept), xmm0) : a.mov(copy(kept), rax);
        });
}

void RoutineWriter::write_snapshot(int) { call_model(take_snapshot, {rdi, r8}); }

void RoutineWriter::write_covering(int) {
    a.cmp(thread(frame_.saved), 0);
    a.detour_if(If::Unequal, [this] { call_model(cover_floats, {rdi, r8}); });
}

void RoutineWriter::execute(const Block& block, Semantics& semantics, const Ways& ways) {
    If taken{};
    for (unsigned index = 0; index < block.count; ++index) {
        if (semantics.covers(index)) {
            taken = semantics.execute(index);
        } else {
            call_handler(block, index, ways[index]);
            semantics.begin(index + 1);
        }
    }

    const auto target = static_cast<u64>(block.insns()[block.count - 1].imm);
    const u64 next = block.insns()[block.count].offset;
    const bool near = block.branch <= x86::BranchKind::Call;
    if (near) a.mov(rdx, block.branch == x86::BranchKind::None ? next : target);
    if (block.branch == x86::BranchKind::Conditional) a.mov(eax, next), a.move_if(!taken, rdx, rax);
    share<&RoutineWriter::write_closing>(this, near);
}

// RDX has where the block goes, if `near` as an offset from its page.
void RoutineWriter::write_closing(bool near) {
    if (near) a.add(rdx, registers_(frame_.cpu.regs.file[x86::CodePage]));
    a.mov(registers_(frame_.cpu.regs.rip), rdx);
    a.mov(log_end(), r8);
    a.mov(byte[r8 + offsetof(Effect, insn)], 0);
}

void RoutineWriter::call_handler(const Block& block, unsigned index, const Way& way) {
    auto* alone = new (code_.allocate(2 * sizeof(Insn)))
        Insn[2]{block.insns()[index], {.run = x86::stop, .disp = 0}};
    a.point(rsi, alone);
    a.mov(edx, way.inline_code ? way.effects : ~0U);
    share<&RoutineWriter::write_handler_call>(this, 0);
}

void RoutineWriter::write_handler_call(int) {
    a.mov(log_end(), r8);
    // A device may look at the clock.
    if (uses_window()) a.mov(thread(frame_.pipeline.window_.at_.renamed), r12);
    call_model(run_handler, {rdi});
    a.cmp(al, go_on);
    a.leave_if(If::Unequal, [this] { leave(); });
    a.mov(r8, log_end());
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

    for (unsigned n = 0; n < count; ++n) {
        if (!ways[n].inline_code) {
            fetch_.record_filling(routine, n);
            a.mov(esi, n);
            share<&RoutineWriter::write_general_timing>(this, 0);
            continue;
        }
        const bool begins_entry = begin_entries >> n & 1;
        if (begins_entry) fetch_.begin_entry(routine, steps, n);
        // Within an entry, the micro-op cache is usually quicker than rename.
        const bool arrives = n == 0 || begins_entry || !ways[n - 1].inline_code ||
                             steps[n].cached_time > steps[n].rename_time;
        window_.time({steps[n], routine.block->flows()[n], n, live[n], arrives, ways[n].loads});
    }
}

// Of the instruction whose index is in ESI.
void RoutineWriter::write_general_timing(int) {
    window_.store_state();
    call_model(transient() ? time_step<true> : time_step<false>);
    window_.load_state();
    a.cmp(al, go_on);
    a.leave_if(If::Unequal, [this] { leave(); });
    a.mov(rax, thread(frame_.pipeline.progress_.completed));
}

// The twin of Pipeline::fetch_only().
void RoutineWriter::fetch(const Routine& routine, const Step* steps, u64 begin_entries) {
    const Block& block = *routine.block;
    for (unsigned n = 0; n < block.count; ++n) {
        if (begin_entries >> n & 1) {
            if (n > 0) {
                a.mov(rax, thread(frame_.pipeline.front_end.mark().fetched));
                a.cmp(rax, thread(frame_.until));
                leave_if(If::NotBelow, Exit::Bounded, 0);
            }
            fetch_.begin_entry(routine, steps, n);
        }
        fetch_.only_advance(steps[n]);
    }
    a.mov(rax, code_page());
    a.add(rax, block.branch == x86::BranchKind::None ? block.insns()[block.count].offset
                                                     : static_cast<u32>(routine.target));
    a.mov(thread(frame_.cpu.regs.rip), rax);
}

// The twin of Pipeline::warm().
void RoutineWriter::warm(const Block& block, const Step* steps, const Ways& ways,
                         bool has_handlers) {
    fetch_.warm(block, {steps, block.count});
    if (has_handlers) return share<&RoutineWriter::write_general_warming>(this, 0);
    for (unsigned n = 0; n < block.count; ++n) {
        if (ways[n].loads) accesses_.warm(Effect::Load);
        if (steps[n].flags & Step::Stores) accesses_.warm(Effect::Store);
    }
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

template <bool Transient> u32 RoutineWriter::time_step(Frame& frame, unsigned index) {
    Pipeline& pipeline = frame.pipeline;
    const Block& block = *frame.routine->block;
    pipeline.progress_ = {};
    frame.effects = pipeline.time_any<Transient, false>(
        static_cast<const Step*>(block.lowered)[index], frame.effects,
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
