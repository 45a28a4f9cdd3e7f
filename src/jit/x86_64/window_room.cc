// The twin of Window::admit(), and the state that it works on. All of this keeps RCX, RSI, R9 and
// R11.

#include "jit/x86_64/window_code.hh"

namespace wp::jit {

namespace {
constexpr auto far = Assembler::T_NEAR;
// Of eight counts, as PMOVMSKB gathers them.
constexpr u32 signs = 0xaaaa;
constexpr int entry_bits = 5;
} // namespace

void WindowCode::load_state() {
    static_assert(sizeof(Window::Entry) == 1 << entry_bits);
    a.mov(r12, thread(at_.renamed));
    a.mov(r13, thread(transient() ? frame_.squash : window_.retired_));
    a.mov(r14, thread(window_.waiting_));
    a.add(r14, thread(window_.limits_[0].bias));
    a.movdqa(xmm14, thread(at_.taken));
    a.movdqa(xmm15, thread(at_.freed));
    a.paddw(xmm15, thread(window_.limits_[0].held));
    a.psubw(xmm15, xmm14);
    if (transient()) return;
    a.sub(r13, fine(1));
    a.mov(r15d, thread(at_.next));
    a.and_(r15d, window_.entries_.mask());
    a.shl(r15, entry_bits);
    a.add(r15, thread(frame_.tables.window));
}

void WindowCode::store_state() {
    a.mov(thread(at_.renamed), r12);
    a.sub(r14, thread(window_.limits_[0].bias));
    a.mov(thread(window_.waiting_), r14);
    a.movdqa(thread(at_.taken), xmm14);
    if (transient()) return;
    a.add(r13, fine(1));
    a.mov(thread(window_.retired_), r13);
    a.shr(r15, entry_bits);
    a.sub(r15d, thread(at_.oldest));
    a.and_(r15d, window_.entries_.mask());
    a.add(r15d, thread(at_.oldest));
    a.mov(thread(at_.next), r15d);
}

void WindowCode::admit(const Sort& sort) {
    const Step& step = sort.step;
    const bool fused = step.shape == Step::Shape::Fused;
    if (transient() || sort.loads) a.mov(thread(at_.renamed), r12);
    if (!fused) take_room(step), a.add(r12, step.rename_time);
    fetch_.advance(step, sort.bytes_time, sort.arrives);
    if (step.flags & Step::Stores) accesses_.wait_for_room();
    if (fused) return;
    if (window_.steers(step)) steer(step);
    if (!step.waits) return;
    if (window_.steers(step))
        a.add(r14, rax);
    else if (Assembler::is_short(step.waits))
        a.add(r14, static_cast<u32>(step.waits));
    else
        a.add(r14, a.constant(step.waits));
    a.test(a.constant(Window::overflow), r14);
    a.detour_if(If::Unequal, [this] { a.call_shared<&WindowCode::wait_for_scheduler>(this, 0); });
}

void WindowCode::take_room(const Step& step) {
    const Address needs = a.constant(Window::widened(step.needs));
    a.paddw(xmm14, needs);
    a.psubw(xmm15, needs);
    if (!transient()) a.movdqa(ptr[r15], xmm14);
    a.pmovmskb(eax, xmm15);
    a.test(eax, signs);
    a.detour_if(If::Unequal, [this, step] {
        a.mov(rdi, std::bit_cast<u64>(step.needs));
        a.call_shared<&WindowCode::make_room>(this, 0);
        a.sub(rax, step.rename_time);
        a.signed_maximum(r12, rax);
    });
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
    a.movzx(edx, thread(choices[0][step.ports].port, rax));
    a.movzx(eax, thread(choices[0][step.ports].order, rax));
    a.mov(thread(at_.order), al);
    a.mov(thread(frame_.port), edx);
    a.lea(rax, a.constant(waits));
    a.mov(rax, ptr[rax + rdx * 8]);
    a.mov(thread(frame_.waits), rax);
}

// The step has been admitted, and does not enter after all.
void WindowCode::refuse(const Step& step) {
    if (step.shape != Step::Shape::Fused) {
        a.psubw(xmm14, a.constant(Window::widened(step.needs)));
        if (step.waits)
            a.sub(r14, window_.steers(step) ? thread(frame_.waits) : a.constant(step.waits));
    }
    a.mov(r12, thread(at_.renamed));
    static_assert(offsetof(Whereabouts, index) == 0);
    a.movzx(eax, sil);
    a.shl(eax, 8);
    a.or_(eax, static_cast<u32>(Exit::Refused));
    leave();
}

// RDI has the needs that have been taken, and RAX gets when there is room for them. While the
// window stays full, the oldest few instructions make that room, and this frees them at once.
void WindowCode::make_room(int) {
    constexpr u32 few = 12;
    const u32 mask = window_.entries_.mask();
    const auto find_entry = [&](const Reg64& to, u32 ahead) {
        a.lea(to.cvt32(), ptr[rax + ahead]);
        a.and_(to.cvt32(), mask);
        a.shl(to, entry_bits);
        a.add(to, thread(frame_.tables.window));
    };
    Label again, found, slowly;
    a.mov(eax, thread(at_.oldest));
    transient() ? a.mov(edx, thread(at_.next)) : (a.mov(rdx, r15), a.shr(rdx, entry_bits));
    a.sub(edx, eax);
    a.and_(edx, mask);
    a.jz(slowly, far);
    a.mov(r10d, few);
    a.cmp(edx, r10d);
    a.cmovb(r10d, edx);
    find_entry(rdx, few);
    a.cmp(r12, ptr[rdx + offsetof(Window::Entry, done)]);
    a.ja(slowly, far);

    a.add(r10d, eax);
    a.movdqa(xmm1, thread(window_.limits_[0].held));
    a.psubw(xmm1, xmm14);
    a.L(again);
    find_entry(rdx, 0);
    a.inc(eax);
    a.movdqa(xmm0, ptr[rdx]);
    a.paddw(xmm0, xmm1);
    a.pmovmskb(r8d, xmm0);
    a.test(r8d, signs);
    a.jz(found);
    a.cmp(eax, r10d);
    a.jne(again);
    a.jmp(slowly);

    a.L(found);
    a.mov(thread(at_.oldest), eax);
    a.movdqa(xmm15, xmm0);
    a.psubw(xmm0, xmm1);
    a.movdqa(thread(at_.freed), xmm0);
    a.mov(rax, ptr[rdx + offsetof(Window::Entry, done)]);
    a.add(rax, fine(1));
    a.ret();

    a.L(slowly);
    store_state();
    call_model(find_room, {rcx, rsi, r9, r11}, [this] { a.mov(rsi, rdi); });
    load_state();
    a.ret();
}

Fine WindowCode::find_room(Frame& frame, u64 needs) {
    Window& window = frame.pipeline.window_;
    const Window::Counts counts = Window::widened(std::bit_cast<Needs>(needs));
    window.at_.taken -= counts;
    const Fine time = window.wait_for_retirement(counts, window.limits_[0].held);
    window.at_.taken += counts;
    return time;
}

// The twin of Window::wait_for_scheduler(). RAX has the cycle that is counted next.
void WindowCode::wait_for_scheduler(int) {
    const auto lap = static_cast<u32>(window_.issues_.size());
    const auto count = [&] {
        a.mov(edx, eax);
        a.and_(edx, lap - 1);
        a.sub(r14, thread(window_.issues_[0], rdx * 8));
        a.mov(thread(window_.issues_[0], rdx * 8), 0);
        a.inc(rax);
    };
    Label past, future, now, checks, counted, done;
    a.mov(r8, r12);
    a.shr(r8, fraction_bits);
    if (transient()) a.cmp(r8, r13), a.jae(done, far);
    a.lea(rax, ptr[r8 - (lap - 1)]);
    a.signed_maximum(rax, thread(window_.counted_until_));
    a.cmp(rax, r8);
    a.ja(now);
    a.L(past);
    count();
    a.cmp(rax, r8);
    a.jbe(past);

    a.L(now);
    a.lea(r8, ptr[rax + lap]);
    if (transient()) a.cmp(r8, r13), a.cmova(r8, r13);
    a.jmp(checks);
    a.L(future);
    a.imul(r12, rax, fine(1));
    count();
    a.L(checks);
    a.test(a.constant(Window::overflow), r14);
    a.jz(counted);
    a.cmp(rax, r8);
    a.jb(future);
    if (transient()) a.cmp(rax, r13), a.cmovae(r12, a.constant(fine(never)));
    a.L(counted);
    a.mov(thread(window_.counted_until_), rax);
    a.L(done);
    a.ret();
}

} // namespace wp::jit
