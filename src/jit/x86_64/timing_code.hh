#pragma once

#include "jit/runner.hh"
#include "jit/x86_64/assembler.hh"

namespace wp::jit {

// What the writers of timing code have in common. While that code runs:
//
//   RBX  points into the thread, and RBP at the core
//   R12  is when the last instruction was renamed, as Fine
//   R13  is a cycle before it retires, as Fine, or on a wrong path the cycle of the squash
//   R14  has the schedulers' counts, with their bias
//   R15  points at the window's next entry
//   RSP  points at a time for each instruction of a run, before which it cannot be renamed. One
//   that
//        is left from an earlier run is in the past, and does no harm.
//
// The C++ that it calls keeps these, and may change all others.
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
    static Address held_until(unsigned place) { return qword[rsp + 8 * place]; }

    // Its first argument is the Frame, and the others are in their registers.
    template <class Function> void call_with_frame(Function* function) {
        a.lea(rdi, ptr[thread.of(&frame_)]);
        a.call_out(function);
    }
    // The same from a subroutine, whose return address has put the stack out of line.
    template <class Function> void call_from_subroutine(Function* function) {
        a.push(rdi);
        call_with_frame(function);
        a.pop(rdi);
    }
    template <class Function> void jump_with_frame(Function* function) {
        a.lea(rdi, ptr[thread.of(&frame_)]);
        a.jump_out(function);
    }
    // For a call from a subroutine that is to change only RAX and `result`.
    template <class Call> void keeping_registers(const Reg64& result, const Call& call) {
        const std::array kept{rcx, rdx, rsi, rdi, r8, r10, r11};
        for (const Reg64& reg : kept) a.push(reg);
        call();
        for (auto reg = kept.rbegin(); reg != kept.rend(); ++reg) a.pop(*reg);
        a.mov(result, rax);
    }
    void leave(Exit exit, unsigned index) {
        a.mov(eax, static_cast<u32>(exit) | index << 8);
        a.jmp(way_out_, Assembler::T_NEAR);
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
};

// The offset of a member, which offsetof() does not give for a class with a base.
template <class Class, class Member, class Owner> std::size_t offset(Member Owner::*member) {
    static const Class example{};
    return static_cast<std::size_t>(reinterpret_cast<const u8*>(&(example.*member)) -
                                    reinterpret_cast<const u8*>(&example));
}

} // namespace wp::jit
