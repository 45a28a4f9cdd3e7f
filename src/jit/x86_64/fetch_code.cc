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

u64 FetchCode::plan(std::span<const Step> steps, u32 approach, u32* filled) const {
    u64 begins = 0;
    u32 so_far = approach >= IntoNewWindow ? std::bit_floor(Step::overfull) : approach;
    for (unsigned n = 0; n < steps.size(); ++n) {
        so_far += steps[n].fills;
        if (so_far & Step::overfull) {
            begins |= bit(n);
            so_far = front_end_.entry_bias_ + (steps[n].fills & ~Step::new_window);
        }
        filled[n] = so_far;
    }
    return begins;
}

void FetchCode::record_filling(const Routine& routine, unsigned next) {
    if (next > 0)
        a.mov(thread(at_.filled), routine.filled[next - 1]);
    else if (routine.approach >= IntoNewWindow)
        a.or_(thread(at_.filled), std::bit_floor(Step::overfull));
}

// ESI gets the page offset of the step's last byte, and RDX the physical address of its first.
void FetchCode::describe(const x86::Block& block, const Step& step) {
    a.mov(esi, step.end);
    a.mov(rdx, start_of(block, step).value());
}

void FetchCode::begin_entry(const Routine& routine, const Step* steps, unsigned index) {
    const Step& step = steps[index];
    if (front_end_.loop_uops_) {
        record_filling(routine, index);
        a.point(rsi, &step);
        return share<&FetchCode::write_begin_slowly>(this, 0);
    }
    const bool new_line = index == 0 ? routine.approach == IntoNewLine
                                     : step.end >> line_bits != steps[index - 1].end >> line_bits;
    describe(*routine.block, step);
    a.call_shared<&FetchCode::write_begin_entry>(this, index == 0 && routine.approach == AfterJump
                                                           ? Jumped
                                                       : new_line ? NewLine
                                                                  : SameLine);
}

void FetchCode::write_begin_slowly(int) {
    a.mov(rdx, r12);
    call_model(begin_slowly);
}

u32 FetchCode::irregular_time(const Step& step) const {
    return static_cast<u32>(step.bytes_time - step.length * frame_.pipeline.lowering_.byte_time());
}

void FetchCode::advance(const Step& step, u32 irregular, bool arrives) {
    const auto hold_rename = [this] {
        if (only_fetches()) return;
        a.add(rax, static_cast<u32>(front_end_.depth_));
        a.maximum(r12, rax);
    };
    a.cmp(thread(at_.decoding), 0);
    const std::size_t decoding = a.open_jump(If::Unequal);
    if (arrives) {
        a.mov(rax, thread(at_.fetched));
        a.add(rax, step.cached_time);
        a.mov(thread(at_.fetched), rax);
        hold_rename();
    } else if (step.cached_time) {
        a.add(thread(at_.fetched), step.cached_time);
    }
    a.detour_from(decoding, [=, this] {
        static_assert(offsetof(Whereabouts, length) == 1);
        a.mov(edx, esi);
        a.movzx(edx, dh);
        a.imul(edx, edx, static_cast<int>(frame_.pipeline.lowering_.byte_time()));
        if (irregular) a.add(edx, irregular);
        a.add(rdx, thread(at_.bytes));
        a.mov(thread(at_.bytes), rdx);
        a.mov(rax, thread(at_.fetched));
        if (step.flags & Step::FirstDecoder)
            a.add(rax, fine(1) - 1), a.and_(rax, static_cast<u32>(-fine(1)));
        if (step.decode_time) a.add(rax, step.decode_time);
        a.maximum(rax, rdx);
        a.mov(thread(at_.fetched), rax);
        hold_rename();
    });
}

void FetchCode::only_advance(const Step& step) {
    a.mov(esi, std::bit_cast<u32>(Whereabouts{0, step.length, 0}));
    share<&FetchCode::write_advance>(
        this, Step{.fills = irregular_time(step),
                   .cached_time = step.cached_time,
                   .decode_time = step.decode_time,
                   .flags = static_cast<u16>(step.flags & Step::FirstDecoder)});
}

// In place of its fills, the step has its irregular time.
void FetchCode::write_advance(const Step& step) { advance(step, step.fills, false); }

void FetchCode::warm(const x86::Block& block, std::span<const Step> steps) {
    for (unsigned n = 0; n < steps.size(); ++n) {
        if (n > 0 && steps[n].end >> line_bits == steps[n - 1].end >> line_bits) continue;
        describe(block, steps[n]);
        a.call_shared<&FetchCode::write_warming>(this, 0);
    }
}

// The twin of FrontEnd::warm(), after describe().
void FetchCode::write_warming(int) {
    Label done, slowly;
    a.mov(r9, code_page());
    a.add(r9, rsi);
    a.mov(r10, r9);
    a.shr(r10, line_bits);
    a.mov(r11, thread(at_.line));
    a.xor_(r11, r10);
    a.jz(done, Assembler::T_NEAR);
    hinted(r8, caches_.op_cache_, rdx);
    a.cmp(rdx, ptr[r8 + offset<OpsSlot>(&OpsSlot::key)]);
    a.jne(slowly, Assembler::T_NEAR);
    a.mov(rax, rdx);
    a.and_(rax, static_cast<u32>(~page_mask));
    a.add(rsi, rax);
    a.mov(rdi, r12);
    find_line(slowly);
    use(caches_.op_cache_.uses_, r8 + offset<OpsSlot>(&OpsSlot::used));
    a.mov(thread(at_.window), FrontEnd::nowhere);
    a.L(done);
    a.ret();

    a.L(slowly);
    a.mov(rsi, r9);
    call_model(warm_line);
    a.ret();
    a.place_asides();
}

// The twin of FrontEnd::begin_entry() on a core without a loop buffer, after describe(). R8 has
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
    a.mov(thread(at_.fetched), r8);
    if (transient()) {
        a.mov(rax, r8);
        a.shr(rax, fraction_bits);
        a.cmp(rax, r13);
        a.jae(done, Assembler::T_NEAR);
    }
    if (start != Jumped) {
        a.cmp(thread(at_.decoding), 0);
        a.jne(slowly, Assembler::T_NEAR);
    }
    hinted(rcx, caches_.op_cache_, rdx);
    a.cmp(rdx, ptr[rcx + offset<OpsSlot>(&OpsSlot::key)]);
    a.jne(slowly, Assembler::T_NEAR);
    use(caches_.op_cache_.uses_, rcx + offset<OpsSlot>(&OpsSlot::used));
    if (start == Jumped) a.mov(thread(at_.decoding), 0);
    a.inc(thread(front_end_.cached_entries_.value()));
    a.lea(rax, ptr[r8 + front_end_.entry_time_]);
    a.mov(thread(at_.next_entry), rax);
    a.L(done);
    a.ret();

    a.L(slowly);
    a.and_(esi, page_mask);
    call_model(start == Jumped    ? read_slowly<Jumped>
               : start == NewLine ? read_slowly<NewLine>
                                  : read_slowly<SameLine>);
    a.ret();
    a.place_asides();
}

// The twin of FrontEnd::enter_line(), where the hints find the page and the line. R9 has the
// virtual address.
void FetchCode::enter_line(Start start, Label& entered, Label& slowly) {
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
    find_line(slowly);
    a.mov(rcx, ptr[rcx + offset<LineSlot>(&LineSlot::arrives)]);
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
        call_model(start == Jumped ? enter_slowly<true> : enter_slowly<false>, {rsi, rdx},
                   [this] { a.mov(rdx, r9); });
        a.mov(r8, thread(at_.fetched));
        a.jmp(entered, Assembler::T_NEAR);
    });
}

// Fetch comes to the line whose virtual number is in R10, at the cycle in RDI. RSI has a physical
// address in it, and R11 the bits in which the last line's number differs. RCX gets its slot.
void FetchCode::find_line(Label& slowly) {
    a.mov(rax, rsi);
    a.shr(rax, line_bits);
    hinted(rcx, l1i_.lines_, rax);
    a.cmp(rax, ptr[rcx + offset<LineSlot>(&LineSlot::key)]);
    a.jne(slowly, Assembler::T_NEAR);
    a.cmp(r11, lines_per_page);
    a.detour_if(If::NotBelow, [this, &slowly] { translate(slowly); });
    use(l1i_.lines_.uses_, rcx + offset<LineSlot>(&LineSlot::used));
    a.inc(core(l1i_.accesses.value()));
    a.mov(thread(at_.line), r10);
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
    a.inc(core(itlb.accesses(Tlb::Use::StoreOrFetch)));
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

void FetchCode::warm_line(Frame& frame, VirtAddr address, PhysAddr start) {
    frame.pipeline.front_end.warm(address, in_page_of(start, address & page_mask), start,
                                  frame.now());
}

} // namespace wp::jit
