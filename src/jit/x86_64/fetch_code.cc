#include "jit/x86_64/fetch_code.hh"

namespace wp::jit {

namespace {
PhysAddr start_of(const x86::Block& block, const Step& step) {
    return PhysAddr{block.address.frame() * page_size + step.end + 1 - step.length};
}
PhysAddr in_page_of(PhysAddr start, u64 offset) {
    return PhysAddr{start.frame() * page_size + offset};
}
} // namespace

u64 FetchCode::plan(std::span<const Step> steps, u32 approach, Plan* plans) const {
    u64 begins = 0;
    u32 filled = approach >= IntoNewWindow ? std::bit_floor(Step::overfull) : approach;
    for (unsigned n = 0; n < steps.size(); ++n) {
        filled += steps[n].fills;
        if (filled & Step::overfull) {
            begins |= bit(n);
            filled = front_end_.entry_bias_ + (steps[n].fills & ~Step::new_window);
        }
        plans[n].filled = filled;
    }
    return begins;
}

void FetchCode::record_filling(const Routine& routine, unsigned next) {
    if (next > 0)
        a.mov(thread(at_.filled), routine.plans[next - 1].filled);
    else if (routine.approach >= IntoNewWindow)
        a.or_(thread(at_.filled), std::bit_floor(Step::overfull));
}

void FetchCode::deliver(const Routine& routine, const Step* steps, unsigned first,
                        bool begins_entry) {
    const Step& step = steps[first];
    if (!begins_entry) {
        a.mov(r8, thread(at_.fetched));
    } else if (front_end_.loop_uops_) {
        record_filling(routine, first);
        a.point(rsi, &step);
        a.mov(rdx, r12);
        call_with_frame(begin_slowly);
        a.mov(r8, thread(at_.fetched));
    } else {
        const bool new_line = first == 0
                                  ? routine.approach == IntoNewLine
                                  : step.end >> line_bits != steps[first - 1].end >> line_bits;
        a.mov(esi, step.end);
        a.mov(rdx, start_of(*routine.block, step).value());
        a.call(begin_entry_[first == 0 && routine.approach == AfterJump ? Jumped
                            : new_line                                  ? NewLine
                                                                        : SameLine]);
    }

    const Plan& plan = routine.plans[first];
    Fine total = 0;
    for (unsigned n = first; n < plan.segment_end; ++n) total += steps[n].cached_time;
    a.cmp(thread(at_.decoding), 0);
    const std::size_t decoding = a.open_jump(If::Unequal);
    a.lea(rax, ptr[r8 + total]);
    a.mov(thread(at_.fetched), rax);
    a.add(r8, static_cast<u32>(step.cached_time + front_end_.depth_));
    a.detour_from(decoding, [this, &plan, steps] { decode(plan, steps); });
}

// The twin of FrontEnd::advance(), for a whole segment.
void FetchCode::decode(const Plan& plan, const Step* steps) {
    a.mov(thread(frame_.segment_fetched), r8);
    a.mov(rdx, thread(at_.bytes));
    for (unsigned n = plan.segment_first; n < plan.segment_end; ++n) {
        a.add(rdx, steps[n].bytes_time);
        if (steps[n].flags & Step::FirstDecoder) {
            a.add(r8, fine(1) - 1);
            a.and_(r8, static_cast<u32>(-fine(1)));
        }
        if (steps[n].decode_time) a.add(r8, steps[n].decode_time);
        a.maximum(r8, rdx);
        if (only_fetches()) continue;
        a.lea(rax, ptr[r8 + front_end_.depth_]);
        a.maximum(rax, held_until(n - plan.run_first));
        a.mov(held_until(n - plan.run_first), rax);
    }
    a.mov(thread(at_.bytes), rdx);
    a.mov(thread(at_.fetched), r8);
    a.xor_(r8d, r8d);
}

void FetchCode::warm(const x86::Block& block, std::span<const Step> steps) {
    for (unsigned n = 0; n < steps.size(); ++n) {
        if (n > 0 && steps[n].end >> line_bits == steps[n - 1].end >> line_bits) continue;
        std::size_t same_line = 0;
        if (n == 0) {
            a.mov(rax, code_page());
            a.add(rax, steps[n].end);
            a.shr(rax, line_bits);
            a.cmp(rax, thread(at_.line));
            same_line = a.open_jump(If::Equal);
        }
        a.mov(esi, steps[n].end);
        a.mov(rdx, start_of(block, steps[n]).value());
        call_with_frame(warm_line);
        if (n == 0) a.land(same_line);
    }
}

void FetchCode::write_subroutines() {
    if (warming()) return;
    for (const Start start : {Jumped, NewLine, SameLine}) {
        begin_entry_[start] = a.entry();
        write_begin_entry(start);
    }
}

// The twin of FrontEnd::begin_entry() on a core without a loop buffer. ESI has the page offset of
// the instruction's last byte, and RDX the physical address of its first. The result in R8 is
// Mark::fetched.
void FetchCode::write_begin_entry(Start start) {
    Label entered, done, slowly, enters_slowly;
    a.mov(r8, thread(at_.fetched));
    a.lea(rax, ptr[r12 - front_end_.lead_]);
    a.cmp(r8, rax);
    a.cmovl(r8, rax);
    a.maximum(r8, thread(at_.next_entry)); // which is in the past while the decoders run
    a.mov(r9, code_page());
    a.add(r9, rsi);
    a.mov(rax, r9);
    a.shr(rax, static_cast<int>(front_end_.window_bits_));
    a.mov(thread(at_.window), rax);
    if (start != SameLine) enter_line(start, entered, enters_slowly);

    a.L(entered);
    if (transient()) {
        a.mov(rax, r8);
        a.shr(rax, fraction_bits);
        a.cmp(rax, r13);
        a.jae(done, Assembler::T_NEAR);
    }
    const FetchCaches& caches = frame_.core.fetch_caches;
    using Slot = decltype(caches.op_cache_)::Slot;
    if (start != Jumped) {
        a.cmp(thread(at_.decoding), 0);
        a.jne(slowly, Assembler::T_NEAR);
    }
    hinted(rcx, caches.op_cache_, rdx);
    a.cmp(rdx, ptr[rcx + offset<Slot>(&Slot::key)]);
    a.jne(slowly, Assembler::T_NEAR);
    use(caches.op_cache_.uses_, rcx + offset<Slot>(&Slot::used));
    if (start == Jumped) a.mov(thread(at_.decoding), 0);
    a.inc(thread(front_end_.cached_entries_.value()));
    a.lea(rax, ptr[r8 + front_end_.entry_time_]);
    a.mov(thread(at_.next_entry), rax);
    a.L(done);
    a.ret();

    a.L(slowly);
    a.mov(thread(at_.fetched), r8);
    a.and_(esi, page_mask);
    call_from_subroutine(start == Jumped    ? read_slowly<Jumped>
                         : start == NewLine ? read_slowly<NewLine>
                                            : read_slowly<SameLine>);
    a.mov(r8, thread(at_.fetched));
    a.ret();
    a.place_asides();
}

// The twin of FrontEnd::enter_line(), where the hints find the page and the line. R9 has the
// virtual address.
void FetchCode::enter_line(Start start, Label& entered, Label& slowly) {
    const Cache& l1i = frame_.core.caches.l1i_;
    using Slot = Cache::Lines::Slot;
    Label same_line;
    a.mov(rax, rdx);
    a.and_(rax, static_cast<u32>(~page_mask));
    a.add(rsi, rax);
    a.mov(rdi, r8);
    a.shr(rdi, fraction_bits);
    a.sub(rdi, static_cast<u32>(front_end_.lookahead_));
    a.mov(rax, thread(at_.predicted));
    if (start != Jumped) a.inc(rax);
    a.cmp(rdi, rax);
    a.cmovl(rdi, rax);
    if (transient()) {
        a.cmp(rdi, r13);
        a.jae(slowly, Assembler::T_NEAR);
    }
    a.mov(r10, r9);
    a.shr(r10, line_bits);
    a.mov(r11, thread(at_.line));
    a.xor_(r11, r10);
    a.mov(rcx, rdi);
    if (start == Jumped) a.jz(same_line, Assembler::T_NEAR);
    a.mov(rax, rsi);
    a.shr(rax, line_bits);
    hinted(rcx, l1i.lines_, rax);
    a.cmp(rax, ptr[rcx + offset<Slot>(&Slot::key)]);
    a.jne(slowly, Assembler::T_NEAR);
    a.cmp(r11, lines_per_page);
    a.detour_if(If::NotBelow, [this, &slowly] { translate(slowly); });
    use(l1i.lines_.uses_, rcx + offset<Slot>(&Slot::used));
    a.inc(core(l1i.accesses.value()));
    a.mov(thread(at_.line), r10);
    a.mov(rcx, ptr[rcx + offset<Slot>(&Slot::arrives)]);
    a.maximum(rcx, rdi);
    a.L(same_line);
    a.mov(thread(at_.predicted), rdi);
    a.mov(thread(at_.physical), rsi);
    a.mov(thread(at_.branches), 0);
    a.shl(rcx, fraction_bits);
    a.maximum(r8, rcx);

    a.aside([this, start, &slowly, &entered] {
        a.L(slowly);
        a.mov(thread(at_.fetched), r8);
        a.push(rsi), a.push(rdx);
        a.mov(rdx, r9);
        call_from_subroutine(start == Jumped ? enter_slowly<true> : enter_slowly<false>);
        a.pop(rdx), a.pop(rsi);
        a.mov(r8, thread(at_.fetched));
        a.jmp(entered, Assembler::T_NEAR);
    });
}

// The twin of Translator::code(), for a small page of the process's own, or a large one of the
// kernel's.
void FetchCode::translate(Label& slowly) {
    const Tlb& itlb = frame_.core.itlb;
    const Translator& translator = frame_.pipeline.translator;
    using Slot = decltype(itlb.entries_)::Slot;
    Label found;
    a.mov(rax, r9);
    a.sar(rax, page_bits);
    hinted(r11, itlb.entries_, rax);
    a.xor_(rax, thread(translator.local_key_));
    a.cmp(rax, ptr[r11 + offset<Slot>(&Slot::key)]);
    a.je(found);
    a.mov(rax, r9);
    a.sar(rax, Tlb::large_page_bits);
    a.xor_(rax, thread(translator.kernel_key_));
    a.cmp(rax, ptr[r11 + offset<Slot>(&Slot::key)]);
    a.jne(slowly, Assembler::T_NEAR);
    a.L(found);
    a.cmp(rdi, ptr[r11 + offset<Slot>(&Slot::arrives)]);
    a.jb(slowly, Assembler::T_NEAR);
    use(itlb.entries_.uses_, r11 + offset<Slot>(&Slot::used));
    a.inc(core(itlb.accesses_.value()));
}

void FetchCode::begin_slowly(Frame& frame, const Step& step, Fine renamed) {
    frame.pipeline.front_end.begin_entry(
        step, {*frame.routine->block, frame.cpu.regs[x86::CodePage]}, renamed, frame.squash);
}

template <bool HasJumped>
void FetchCode::enter_slowly(Frame& frame, PhysAddr physical, VirtAddr address) {
    frame.pipeline.front_end.enter_line(address, physical, HasJumped, frame.squash);
}

template <FetchCode::Start How> void FetchCode::read_slowly(Frame& frame, u64 end, PhysAddr start) {
    frame.pipeline.front_end.read_entry(start, in_page_of(start, end), How == Jumped,
                                        How == NewLine);
}

void FetchCode::warm_line(Frame& frame, u64 end, PhysAddr start) {
    frame.pipeline.front_end.warm(frame.cpu.regs[x86::CodePage] + end, in_page_of(start, end),
                                  start, frame.now());
}

} // namespace wp::jit
