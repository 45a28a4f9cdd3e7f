#include "jit/x86_64/window_code.hh"

namespace wp::jit {

namespace {
bool fused(const Step& step) { return step.shape == Step::Shape::Fused; }
bool elaborate(const Step& step) { return step.flags & Step::Elaborate; }

// Later than `never` by more than any latency, so that a result that comes sooner than others is
// too.
constexpr Cycle not_issued = never + 1024;

u64 values(std::span<const u8> list) {
    u64 set = 0;
    for (const u8 value : list) set |= bit(value);
    return set & ~(bit(x86::NoSource) | bit(x86::NoTarget));
}

template <class Visit> void for_each(u64 values, const Visit& visit) {
    for (; values != 0; values &= values - 1)
        visit(static_cast<unsigned>(std::countr_zero(values)));
}

} // namespace

bool WindowCode::can_time(const Step& step, const x86::Dataflow& flow) {
    if (!elaborate(step)) return true;
    const FormTiming& timing = *step.timing;
    const auto at_most_latency = [&](u32 cycles) { return cycles <= timing.latency; };
    return flow.role <= x86::Role::ComputesAddress && !timing.busy && !timing.interval &&
           step.ports && timing.ports.size() <= 4 && timing.latency > 0 &&
           timing.latency == step.latency && timing.slowest <= timing.latency &&
           std::ranges::all_of(timing.from, at_most_latency);
}

u64 WindowCode::reads(const Step& step, const x86::Dataflow& flow) {
    return (elaborate(step) ? step.timing->reads(flow) : values(step.sources)) |
           values(step.load_address) | values(step.store_address);
}

u64 WindowCode::writes(const Step& step, const x86::Dataflow& flow) {
    return elaborate(step) ? flow.writes : values(step.targets);
}

void WindowCode::load_state() {
    a.mov(r12, thread(at_.renamed));
    a.mov(r13, thread(transient() ? frame_.squash : window_.retired_));
    a.mov(r14, thread(window_.waiting_));
    a.add(r14, thread(window_.limits_[0].bias));
    if (transient()) return;
    a.sub(r13, fine(1));
    a.mov(r15d, thread(at_.next));
    a.and_(r15d, window_.mask_);
    a.shl(r15, std::countr_zero(sizeof(Window::Entry)));
    a.add(r15, thread(frame_.tables.window));
}

// The time of rename is stored wherever it is final.
void WindowCode::store_state() {
    if (!transient()) a.add(r13, fine(1)), a.mov(thread(window_.retired_), r13);
    a.sub(r14, thread(window_.limits_[0].bias));
    a.mov(thread(window_.waiting_), r14);
}

void WindowCode::write_subroutines() {
    accesses_.write_subroutines();
    wait_for_scheduler_ = a.entry();
    a.mov(thread(window_.waiting_), r14);
    a.mov(rsi, r12);
    call_from_subroutine(wait_for_scheduler);
    a.mov(r12, rax);
    a.mov(r14, thread(window_.waiting_));
    a.ret();
}

void WindowCode::begin_run(std::span<const Step> steps, unsigned first) {
    Window::Counts total = {};
    unsigned entry = 0;
    a.movdqa(xmm0, thread(at_.taken));
    for (const Step& step : steps) {
        if (fused(step)) continue;
        total += Window::widened(step.needs);
        if (transient()) continue;
        a.paddw(xmm0, a.constant(Window::widened(step.needs)));
        a.movdqa(ptr[r15 + sizeof(Window::Entry) * entry++], xmm0);
    }
    if (transient()) a.paddw(xmm0, a.constant(total));
    a.movdqa(thread(at_.taken), xmm0);
    a.psubw(xmm0, thread(at_.freed));
    a.pcmpgtw(xmm0, thread(window_.limits_[0].held));
    a.pmovmskb(eax, xmm0);
    a.test(eax, eax);
    a.detour_if(If::Unequal, [this, steps, first] {
        a.point(rsi, steps.data());
        a.mov(edx, steps.size());
        a.mov(rcx, rsp);
        call_with_frame(find_room);
        a.test(al, al);
        leave_if(If::Equal, Exit::Untimed, first);
    });
}

void WindowCode::end_run(unsigned entries) {
    a.mov(thread(at_.renamed), r12);
    if (transient() || entries == 0) return;
    a.add(thread(at_.next), entries);
    a.add(r15, entries * sizeof(Window::Entry));
    a.cmp(r15, thread(frame_.tables.window_end));
    a.detour_if(If::NotBelow, [this, entries] {
        a.push(rax), a.push(rax);
        a.mov(esi, entries);
        call_with_frame(wrap);
        a.pop(rax), a.pop(rax);
        a.sub(r15, (window_.mask_ + 1) * sizeof(Window::Entry));
    });
}

void WindowCode::time(const Timed& timed) {
    const Step& step = timed.step;
    const bool stores = step.flags & Step::Stores;
    admit(timed);
    earliest(rax);
    if (transient()) {
        a.cmp(rax, r13);
        leave_if(If::NotBelow, Exit::Refused, timed.index);
    }
    if (timed.loads) load(timed);
    if (timed.loads && !step.ports && !stores) leave_scheduler(step);
    wait_for_operands(timed);
    execute(timed);

    // A store's address is that of the registers before the instruction.
    if (stores) {
        earliest(rcx);
        wait_for_address(timed, step.store_address);
    }
    write_results(timed);
    if (fused(step)) return;
    if (!transient()) {
        const bool renames = timed.loads && frame_.pipeline.memory.renamed_stores_;
        if (renames) a.mov(rsi, rax), a.maximum(rsi, thread(frame_.loaded));
        a.imul(rsi, renames ? rsi : rax, fine(1));
        a.add(r13, step.retire_time);
        a.cmp(r13, rsi);
        a.cmovl(r13, rsi);
    }
    if (stores) store(timed);
    if (!transient())
        a.mov(ptr[r15 + sizeof(Window::Entry) * timed.entry + offsetof(Window::Entry, done)], r13);
}

void WindowCode::admit(const Timed& timed) {
    const Step& step = timed.step;
    if (timed.place > 0 && (transient() || timed.loads)) a.mov(thread(at_.renamed), r12);
    if (!fused(step)) a.add(r12, step.rename_time);
    if (timed.arrives) a.maximum(r12, r8);
    a.maximum(r12, held_until(timed.place));
    if (step.flags & Step::Stores) {
        const LoadStoreUnit& memory = frame_.pipeline.memory;
        a.mov(eax, thread(memory.at_.next));
        a.sub(eax, memory.capacity_[0]);
        a.and_(eax, memory.mask_);
        a.shl(eax, std::countr_zero(sizeof(LoadStoreUnit::Store)));
        a.add(rax, thread(frame_.tables.stores));
        a.mov(rax, ptr[rax + offsetof(LoadStoreUnit::Store, committed)]);
        a.shl(rax, fraction_bits);
        a.maximum(r12, rax);
    }
    if (fused(step)) return;
    if (window_.steers(step)) steer(step);
    if (!step.waits) return;
    if (window_.steers(step))
        a.add(r14, rax);
    else if (Assembler::is_short(step.waits))
        a.add(r14, static_cast<u32>(step.waits));
    else
        a.add(r14, a.constant(step.waits));
    a.test(a.constant(Window::overflow), r14);
    a.detour_if(If::Unequal, [this] { a.call(wait_for_scheduler_); });
}

// Leaves the step's entries of the schedulers in RAX.
void WindowCode::steer(const Step& step) {
    const auto& choices = window_.steering_.choices_;
    std::array<u64, Steering::ports + 1> waits{};
    for (unsigned port = 0; port < Steering::ports; ++port)
        waits[port] = Window::steered(step.waits, port);
    a.movzx(eax, thread(at_.order));
    a.and_(eax, choices.size() - 1);
    a.shl(eax, std::countr_zero(sizeof choices[0]));
    a.movzx(ecx, thread(choices[0][step.ports].port, rax));
    a.movzx(eax, thread(choices[0][step.ports].order, rax));
    a.mov(thread(at_.order), al);
    a.mov(thread(frame_.port), ecx);
    a.lea(rax, a.constant(waits));
    a.mov(rax, ptr[rax + rcx * 8]);
    a.mov(thread(frame_.waits), rax);
}

void WindowCode::earliest(const Reg64& to) {
    a.lea(to, ptr[r12 + fine(1)]);
    a.shr(to, fraction_bits);
}

void WindowCode::wait_for(const Reg64& time, u64 values) {
    for_each(values, [&](unsigned value) { a.maximum(time, thread(at_.ready[value])); });
}

// In RCX.
void WindowCode::wait_for_address(const Timed& timed, const Step::Sources& named) {
    const bool computed = timed.flow.role == x86::Role::ComputesAddress;
    wait_for(rcx,
             values(named) |
                 (computed && elaborate(timed.step) ? timed.step.timing->reads(timed.flow) : 0));
}

// In RAX. An operand that is needed late may be late by so much.
void WindowCode::wait_for_operands(const Timed& timed) {
    if (!elaborate(timed.step)) return wait_for(rax, values(timed.step.sources));
    const FormTiming& timing = *timed.step.timing;
    for_each(timing.reads(timed.flow), [&](unsigned value) {
        a.mov(rcx, thread(at_.ready[value]));
        a.sub(rcx, timing.latency - timing.latency_in(timing.from, timed.flow, value));
        a.cmp(rax, rcx);
        a.cmovl(rax, rcx);
    });
}

// From when the operands are ready to when the result is, in RAX.
void WindowCode::execute(const Timed& timed) {
    const Step& step = timed.step;
    const std::span further =
        elaborate(step) ? std::span{step.timing->ports}.subspan(1) : std::span<const u16>{};
    if (!further.empty()) a.mov(r8, rax);
    if (step.ports) issue(step, !(step.flags & Step::Stores));
    if (const int rest = step.latency - (step.ports != 0)) a.add(rax, static_cast<u32>(rest));
    for (const u16 ports : further) {
        a.mov(r9, r8);
        std::size_t late = 0;
        if (transient()) a.cmp(r9, r13), late = a.open_jump(If::NotBelow);
        book(r9, ports, r10, rcx, rsi);
        if (transient()) a.cmp(r9, r13), a.cmova(r9, a.constant(not_issued));
        a.maximum(rax, r9);
        if (transient()) a.land(late);
    }
}

void WindowCode::write_results(const Timed& timed) {
    const FormTiming& timing = *timed.step.timing;
    for_each(writes(timed.step, timed.flow) & timed.live, [&](unsigned value) {
        const u64 later =
            elaborate(timed.step)
                ? u64{timing.latency_in(timing.to, timed.flow, value)} - timing.latency
                : 0;
        if (later) a.lea(rsi, ptr[rax + later]);
        a.mov(thread(at_.ready[value]), later ? rsi : rax);
    });
}

// From the earliest cycle in RAX to the value's. RDX has the cycle that frees its scheduler.
void WindowCode::load(const Timed& timed) {
    a.mov(rdx, rax);
    a.mov(rcx, rax);
    wait_for_address(timed, timed.step.load_address);
    accesses_.load(timed.step, timed.effect);
    a.test(rax, rax);
    leave_if(If::Sign, Exit::Refused, timed.index);
}

// The twin of Window::issue(), from the cycle in RAX to the one after issue. Unless it `leaves` its
// scheduler, RDX gets that of issue.
void WindowCode::issue(const Step& step, bool leaves) {
    const bool steered = window_.steers(step);
    std::size_t late = 0, later = 0;
    if (transient()) a.cmp(rax, r13), late = a.open_jump(If::NotBelow);
    if (steered) a.mov(esi, thread(frame_.port));
    book(rax, steered ? 0 : step.ports, rdx, rcx, rsi);
    if (transient()) a.cmp(rax, r13), later = a.open_jump(If::Above);
    static_assert(sizeof window_.issues_ == sizeof(PortCalendar::Ring));
    leaves ? add_waits(thread(window_.issues_[0], rdx * 8), step) : a.lea(rdx, ptr[rax - 1]);
    if (!transient()) return;
    a.detour_from(late, [this, later, leaves, &step] {
        a.land(later);
        a.mov(rax, not_issued);
        leaves ? add_waits(thread(at_.stuck), step) : a.lea(rdx, ptr[rax - 1]);
    });
}

// RAX has the result, RCX when the address is ready, and RDX what load() or issue() has left.
void WindowCode::store(const Timed& timed) {
    const Step& step = timed.step;
    const bool has_issued = timed.loads || step.ports;
    if (step.remaining == 1) a.mov(thread(frame_.completed), rax);
    if (has_issued) a.mov(thread(frame_.loaded), rdx);
    step.flags& Step::Calls ? earliest(rdx) : a.mov(rdx, rax);
    accesses_.store(step, timed.effect + timed.loads);
    if (has_issued) a.maximum(rdx, thread(frame_.loaded));
    leave_scheduler(step);
    if (step.remaining == 1) a.mov(rax, thread(frame_.completed));
}

void WindowCode::add_waits(const Address& to, const Step& step) {
    if (!step.waits) return;
    if (!window_.steers(step) && Assembler::is_short(step.waits))
        return a.add(to, static_cast<u32>(step.waits));
    window_.steers(step) ? a.mov(rcx, thread(frame_.waits)) : a.mov(rcx, step.waits);
    a.add(to, rcx);
}

// In the cycle in RDX.
void WindowCode::leave_scheduler(const Step& step) {
    if (!step.waits) return;
    std::size_t stuck = 0;
    if (transient()) a.cmp(rdx, a.constant(never)), stuck = a.open_jump(If::NotBelow);
    a.and_(edx, window_.issues_.size() - 1);
    add_waits(thread(window_.issues_[0], rdx * 8), step);
    if (transient()) a.detour_from(stuck, [this, &step] { add_waits(thread(at_.stuck), step); });
}

} // namespace wp::jit
