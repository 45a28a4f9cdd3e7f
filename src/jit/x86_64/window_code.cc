#include "jit/x86_64/window_code.hh"

namespace wp::jit {

namespace {
bool fused(const Step& step) { return step.shape == Step::Shape::Fused; }
bool elaborate(const Step& step) { return step.flags & Step::Elaborate; }

// Later than `never` by more than any latency, so that a result which is ready some cycles before
// the others is still never ready.
constexpr Cycle not_issued = never + 1024;

u64 values(std::span<const u8> list) {
    u64 set = 0;
    for (const u8 value : list) set |= bit(value);
    return set & ~(bit(x86::NoSource) | bit(x86::NoTarget));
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

WindowCode::Sort WindowCode::sort_of(const Timed& timed) const {
    const Step& step = timed.step;
    const Step none;
    Sort sort{step,
              timed.loads,
              timed.arrives,
              (elaborate(step) ? step.timing->reads(timed.flow) : values(step.sources)) != 0,
              step.flags & Step::Stores &&
                  (step.remaining == 1 || writes(step, timed.flow) & timed.live),
              fetch_.irregular_time(step)};
    Step& bare = sort.step;
    bare.fills = bare.bytes_time = bare.end = bare.length = bare.remaining = 0;
    bare.sources = bare.targets = none.sources;
    bare.load_address = bare.store_address = none.load_address;
    if (!elaborate(step) || step.timing->ports.size() == 1) bare.timing = nullptr;
    if (transient()) bare.retire_time = 0;
    return sort;
}

void WindowCode::time(const Timed& timed) {
    const Sort sort = sort_of(timed);
    const bool stores = timed.step.flags & Step::Stores;
    // The code for a load overwrites R9, R11 and ESI, so those are set after it.
    const bool halves = timed.loads && (sort.has_operands || stores);
    const auto whereabouts = std::bit_cast<u32>(
        Whereabouts{static_cast<u8>(timed.index), timed.step.length, timed.step.end});
    a.mov(esi, whereabouts);
    if (timed.loads) read_address(rcx, timed, timed.step.load_address);
    if (halves) share<&WindowCode::begin>(this, sort);
    if (halves && stores) a.mov(esi, whereabouts);
    if (sort.has_operands) read_operands(timed);
    if (stores) read_address(r11, timed, timed.step.store_address);
    halves ? share<&WindowCode::finish>(this, sort)
           : share<&WindowCode::begin_and_finish>(this, sort);
    write_results(timed);
}

void WindowCode::read_ready(const Reg64& to, u64 values) {
    if (values == 0) return a.xor_(to.cvt32(), to.cvt32());
    a.mov(to, thread(at_.ready[std::countr_zero(values)]));
    for_each_value(values & (values - 1),
                   [&](unsigned value) { a.maximum(to, thread(at_.ready[value])); });
}

void WindowCode::read_address(const Reg64& to, const Timed& timed, const Step::Sources& named) {
    const bool computed = timed.flow.role == x86::Role::ComputesAddress && elaborate(timed.step);
    read_ready(to, values(named) | (computed ? timed.step.timing->reads(timed.flow) : 0));
}

// An operand that is needed late may be late by so much, and R9 may come out below zero.
void WindowCode::read_operands(const Timed& timed) {
    if (!elaborate(timed.step)) return read_ready(r9, values(timed.step.sources));
    const FormTiming& timing = *timed.step.timing;
    bool first = true;
    for_each_value(timing.reads(timed.flow), [&](unsigned value) {
        const Reg64 ready = std::exchange(first, false) ? r9 : r8;
        a.mov(ready, thread(at_.ready[value]));
        if (const u32 slack = timing.latency - timing.latency_in(timing.from, timed.flow, value))
            a.sub(ready, slack);
        if (ready == r8) a.signed_maximum(r9, r8);
    });
}

void WindowCode::write_results(const Timed& timed) {
    const FormTiming& timing = *timed.step.timing;
    for_each_value(writes(timed.step, timed.flow) & timed.live, [&](unsigned value) {
        const u64 later =
            elaborate(timed.step)
                ? u64{timing.latency_in(timing.to, timed.flow, value)} - timing.latency
                : 0;
        if (later) a.lea(rsi, ptr[rax + later]);
        a.mov(thread(at_.ready[value]), later ? rsi : rax);
    });
}

// As far as the load. RAX gets the cycle of its value, or the earliest, and RDX the cycle at which
// a load frees its scheduler.
void WindowCode::begin(const Sort& sort) {
    const Step& step = sort.step;
    admit(sort);
    earliest(rax);
    if (transient()) {
        a.cmp(rax, r13);
        a.leave_if(If::NotBelow, [this, step] { refuse(step); });
    }
    if (!sort.loads) return;
    a.mov(rdx, rax);
    a.maximum(rcx, rax);
    accesses_.load(step);
    a.test(rax, rax);
    a.leave_if(If::Sign, [this, step] { a.mov(esi, edx), refuse(step); });
    if (!step.ports && !(step.flags & Step::Stores)) leave_scheduler(step);
}

void WindowCode::finish(const Sort& sort) {
    if (sort.has_operands) a.signed_maximum(rax, r9);
    execute(sort.step);
    if (fused(sort.step)) return;
    if (!transient()) retire(sort);
    if (sort.step.flags & Step::Stores) store(sort);
    if (transient()) return;
    a.mov(ptr[r15 + offsetof(Window::Entry, done)], r13);
    a.add(r15, sizeof(Window::Entry));
    a.and_(r15, static_cast<u32>(~window_.entries_.bytes()));
}

void WindowCode::earliest(const Reg64& to) {
    a.lea(to, ptr[r12 + fine(1)]);
    a.shr(to, fraction_bits);
}

// From when the operands are ready to when the result is, in RAX.
void WindowCode::execute(const Step& step) {
    const std::span further =
        step.timing ? std::span{step.timing->ports}.subspan(1) : std::span<const u16>{};
    if (!further.empty()) a.mov(r8, rax);
    if (step.ports) issue(step, !(step.flags & Step::Stores));
    if (const int rest = step.latency - (step.ports != 0)) a.add(rax, static_cast<u32>(rest));
    for (const u16 ports : further) {
        a.mov(r9, r8);
        std::size_t late = 0;
        if (transient()) a.cmp(r9, r13), late = a.open_jump(If::NotBelow);
        book(r9, ports, r10, rcx, rdi);
        if (transient()) a.cmp(r9, r13), a.cmova(r9, a.constant(not_issued));
        a.maximum(rax, r9);
        if (transient()) a.land(late);
    }
}

void WindowCode::retire(const Sort& sort) {
    if (sort.step.extra_uops()) a.add(thread(frame_.pipeline.extra_uops()), sort.step.extra_uops());
    const bool renames = sort.loads && frame_.pipeline.memory.renamed_stores_;
    if (renames) a.mov(rdi, rax), a.maximum(rdi, thread(frame_.loaded));
    a.imul(rdi, renames ? rdi : rax, fine(1));
    a.add(r13, sort.step.retire_time);
    a.signed_maximum(r13, rdi);
}

// The twin of Window::issue(), from the cycle in RAX to the one after issue. Unless it `leaves` its
// scheduler, RDX gets that of issue.
void WindowCode::issue(const Step& step, bool leaves) {
    const bool steered = window_.steers(step);
    std::size_t late = 0, later = 0;
    if (transient()) a.cmp(rax, r13), late = a.open_jump(If::NotBelow);
    if (steered) a.mov(edi, thread(frame_.port));
    book(rax, steered ? 0 : step.ports, rdx, rcx, rdi);
    if (transient()) a.cmp(rax, r13), later = a.open_jump(If::Above);
    static_assert(sizeof window_.issues_ == sizeof(PortCalendar::Ring));
    leaves ? add_waits(thread(window_.issues_[0], rdx * 8), step) : a.lea(rdx, ptr[rax - 1]);
    if (!transient()) return;
    a.detour_from(late, [this, later, leaves, step] {
        a.land(later);
        a.mov(rax, not_issued);
        leaves ? add_waits(thread(at_.stuck), step) : a.lea(rdx, ptr[rax - 1]);
    });
}

// RAX has the result, and RDX what the load or issue() has left.
void WindowCode::store(const Sort& sort) {
    const Step& step = sort.step;
    const bool has_issued = sort.loads || step.ports;
    if (sort.keeps_result) a.mov(thread(frame_.completed), rax);
    if (has_issued) a.mov(thread(frame_.loaded), rdx);
    earliest(rcx);
    a.mov(rdx, step.flags & Step::Calls ? rcx : rax);
    a.maximum(rcx, r11);
    accesses_.store(step);
    if (has_issued) a.maximum(rdx, thread(frame_.loaded));
    leave_scheduler(step);
    if (sort.keeps_result) a.mov(rax, thread(frame_.completed));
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
    if (transient()) a.detour_from(stuck, [this, step] { add_waits(thread(at_.stuck), step); });
}

} // namespace wp::jit
