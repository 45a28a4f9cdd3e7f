#pragma once

#include "jit/runner.hh"
#include "jit/x86_64/assembler.hh"

namespace wp::jit {

// What shared code has to know of the instruction that it runs for, in ESI.
struct Whereabouts {
    u8 index; // in its block
    u8 length;
    u16 end; // see Step
};

// What the writers of timing code have in common. While that code runs:
//
//   RBX  points into the thread, and RBP at the core
//   R12  is when the last instruction was renamed, as Fine
//   R13  is a cycle before it retires, as Fine, or on a wrong path the cycle of the squash
//   R14  has the schedulers' counts, with their bias
//   R15  points at the window's next entry
//   XMM14 has Window::Mark::taken, and XMM15 what is left of each
//
// While warming, R12 is the cycle and R15 points at the next effect. Calls of the C++ keep these.
class TimingCode {
public:
    TimingCode(Assembler& assembler, const Frame& frame, Pace pace)
        : a(assembler), frame_(frame), pace_(pace), thread(rbx, Runner::origin(frame)),
          core(rbp, &frame.core) {}

    // Where code goes with an Exit in EAX.
    void set_way_out(const u8* code) { way_out_ = code; }

protected:
    bool transient() const { return pace_ == Pace::Transient || only_fetches(); }
    bool only_fetches() const { return pace_ == Pace::Fetched; }
    bool uses_window() const { return pace_ <= Pace::Transient; }
    bool warming() const { return pace_ == Pace::Warming; }
    Address code_page() const { return thread(frame_.cpu.regs.file[x86::CodePage]); }
    Address log_end() const { return thread(frame_.cpu.mmu.effects.end_); }
    // Where RDI points while a block executes, so that short displacements reach all registers.
    const void* amid_registers() const { return &frame_.cpu.regs.file[12]; }

    // As Assembler::call_shared(), for code that does not return by itself.
    template <auto Write, class Writer, class Facts>
    void share(Writer* writer, const Facts& facts) {
        a.call_shared<&TimingCode::returning<Write, Writer, Facts>>(
            static_cast<TimingCode*>(writer), facts);
    }

    // Calls C++ whose first argument is the Frame. `arrange` moves the others into their registers.
    template <class Function>
    void call_model(
        Function* function, std::initializer_list<Reg64> kept = {},
        const std::function<void()>& arrange = [] {}) {
        std::vector<Reg64> pushed = kept;
        if ((a.depth + pushed.size()) % 2) pushed.push_back(rdi);
        for (const Reg64& reg : pushed) a.push(reg);
        arrange();
        if (uses_window())
            a.movdqa(thread(frame_.spilled[0]), xmm14), a.movdqa(thread(frame_.spilled[1]), xmm15);
        a.lea(rdi, ptr[thread.of(&frame_)]);
        a.call_out(function);
        if (uses_window())
            a.movdqa(xmm14, thread(frame_.spilled[0])), a.movdqa(xmm15, thread(frame_.spilled[1]));
        for (auto reg = pushed.rbegin(); reg != pushed.rend(); ++reg) a.pop(*reg);
    }
    // With the Exit in EAX, from a routine or from a subroutine that it has called. A jump from
    // there would make the host mispredict all returns that follow.
    void leave() {
        if (a.depth == 0) return a.jmp(way_out_, Assembler::T_NEAR);
        a.point(rcx, way_out_);
        a.mov(ptr[rsp], rcx);
        a.ret();
    }
    void leave(Exit exit, unsigned index) { a.mov(eax, exit_at(exit, index)), leave(); }
    // Sets RDI and R8 as Semantics wants them for a block's first instruction.
    void open_block() {
        if (only_fetches()) return;
        a.lea(rdi, ptr[thread.of(amid_registers())]);
        a.mov(r8, transient() ? log_end() : thread(frame_.first_effect));
        if (transient()) a.mov(thread(frame_.first_effect), r8);
        warming() ? a.mov(r15, r8) : a.mov(thread(frame_.effects), r8);
    }
    void leave_if(If condition, Exit exit, unsigned index) {
        a.leave_if(condition, [this, exit, index] { leave(exit, index); });
    }
    // The twin of LruSets::use(), for a slot that a register points at. It uses RAX.
    void use(const u64& uses, const RegExp& used) {
        a.mov(rax, core(uses));
        a.inc(rax);
        a.mov(core(uses), rax);
        a.mov(ptr[used], rax);
    }

    // The twin of LruSets::hinted(), for sets that belong to the core unless another `owner` is
    // given.
    template <class Sets> void hinted(const Reg64& slot, const Sets& sets, const Reg64& key) {
        hinted(slot, sets, key, core);
    }
    template <class Sets>
    void hinted(const Reg64& slot, const Sets& sets, const Reg64& key, const Base& owner) {
        a.mov(slot.cvt32(), key.cvt32());
        if (Sets::hint_shift) a.shr(slot.cvt32(), Sets::hint_shift);
        a.and_(slot.cvt32(), Sets::hint_mask);
        a.mov(slot, owner(sets.hints_[0], slot * 8));
    }
    // The twin of PortCalendar::take(). `time` ends up one cycle after the booking, and `place` is
    // where the calendar has that. With no `ports`, `spare` has the number of the only one.
    void book(const Reg64& time, u32 ports, const Reg64& place, const Reg64& taken,
              const Reg64& spare) {
        const PortCalendar::Entry& first = frame_.core.ports.entries_[0];
        const u8* const again = a.getCurr();
        a.mov(place.cvt32(), time.cvt32());
        a.and_(place.cvt32(), frame_.core.ports.entries_.size() - 1);
        a.xor_(taken.cvt32(), taken.cvt32());
        a.cmp(time.cvt32(), core(first.cycle, place * 8));
        a.cmove(taken.cvt32(), core(first.ports, place * 8));
        a.mov(core(first.cycle, place * 8), time.cvt32());
        a.inc(time);
        if (std::popcount(ports) <= 1) {
            ports ? a.bts(taken.cvt32(), static_cast<u8>(std::countr_zero(ports)))
                  : a.bts(taken.cvt32(), spare.cvt32());
            a.jc(again);
        } else {
            a.mov(spare.cvt32(), taken.cvt32());
            a.or_(spare.cvt32(), ~ports);
            a.inc(spare.cvt32());
            a.jz(again);
            a.and_(spare.cvt32(), ports);
            a.or_(taken.cvt32(), spare.cvt32());
        }
        a.mov(core(first.ports, place * 8), taken.cvt32());
    }

    Assembler& a;
    const Frame& frame_;
    const Pace pace_;
    const Base thread;
    const Base core;
    const u8* way_out_ = nullptr;

private:
    template <auto Write, class Writer, class Facts> void returning(const Facts& facts) {
        (static_cast<Writer*>(this)->*Write)(facts);
        a.ret();
    }
};

// The offset of a member, which offsetof() does not give for a class with a base.
template <class Class, class Member, class Owner> std::size_t offset(Member Owner::*member) {
    static const Class example{};
    return static_cast<std::size_t>(reinterpret_cast<const u8*>(&(example.*member)) -
                                    reinterpret_cast<const u8*>(&example));
}

} // namespace wp::jit
