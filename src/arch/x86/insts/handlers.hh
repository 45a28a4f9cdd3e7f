#pragma once

// Turns an instruction's body into handlers, and picks one for a decoded shape.

#include <utility>

#include "arch/x86/insts/context.hh"
#include "arch/x86/table.hh"

namespace wp::x86 {

// What a handler does once the body has run.
enum class Then : u8 {
    Next,         // the following instruction
    Branch,       // go on at x.target
    DirectBranch, // go on at the target in the instruction
    Leave,  // return to the core, which looks for interrupts, with RIP at the next instruction
    Jumped, // the same, but the body has set RIP
};

enum class Stack : u8 { Untouched, Push, Pop };

// A body derives from this and overrides what differs.
struct Op {
    static constexpr Then then = Then::Next;
    static constexpr Stack stack = Stack::Untouched;
    static constexpr bool writes_first = true;    // operand 0 is a destination
    static constexpr bool accesses_memory = true; // false if only the address matters
    static constexpr bool aligned = true;         // matters for Vec operands alone
    template <class T> using Source = T;          // the type of operand 1
};

template <Then What, class X> [[gnu::always_inline]] inline void proceed(X& x) {
    const Insn* next = &x.insn + 1;
    if constexpr (What == Then::Next) return next->run(x.cpu, next);
    if constexpr (What == Then::Branch) return x.cpu.continue_at(x.target);
    if constexpr (What == Then::DirectBranch) return x.cpu.continue_from(&x.insn, x.insn.imm);
    if constexpr (What == Then::Leave) x.regs.rip = x.next_rip();
}

// Out of line, so that the caller has no locals in memory and can end in a tail call.
template <class Body, class T> [[gnu::noinline]] VirtAddr run_general(Cpu& cpu, const Insn* insn) {
    cpu.current = insn;
    cpu.mmu.effects.running = insn->remaining;
    General x{cpu, *insn};
    if constexpr (std::is_same_v<T, Vec>) {
        if (insn->uses_mmx()) x.wait_for_x87();
        insn->vex ? x.require_avx() : x.require_sse();
        Body::template run<T>(x);
        if (insn->uses_mmx()) cpu.x87.enter_mmx();
    } else {
        Body::template run<T>(x);
    }
    return x.target;
}

template <class Body, class T> [[gnu::noinline]] void general(Cpu& cpu, const Insn* insn) {
    const VirtAddr target = run_general<Body, T>(cpu, insn);
    Context x{cpu, *insn};
    x.target = target;
    return proceed<Body::then>(x);
}

// Finds the host memory that a Direct context needs, or returns false.
template <class Body, class T, class X> [[gnu::always_inline]] inline bool prepare(X& x) {
    const Mmu& mmu = x.cpu.mmu;
    if constexpr (std::is_same_v<T, Vec>)
        if (!x.cpu.system.sse_ready()) return false;
    if constexpr (Body::accesses_memory && (X::in_memory(0) || X::in_memory(1))) {
        using Stored = std::conditional_t<X::in_memory(0), T, typename Body::template Source<T>>;
        const VirtAddr address = x.address = x.effective_address();
        if (sizeof(Stored) == 16 && Body::aligned && address % 16 != 0) return false;
        if (!mmu.probe<sizeof(Stored), (X::in_memory(0) && Body::writes_first)>(address, x.memory))
            return false;
    }
    if constexpr (Body::stack != Stack::Untouched) {
        constexpr bool push = Body::stack == Stack::Push;
        return mmu.probe<8, push>(x.regs[Rsp] - (push ? 8 : 0), x.stack);
    }
    return true;
}

template <class Body, class T, Form First, Form Second, unsigned Variant = 0>
[[gnu::flatten]] void direct(Cpu& cpu, const Insn* insn) {
    Direct<First, Second, Variant> x{cpu, *insn};
    if (!prepare<Body, T>(x)) [[unlikely]]
        return general<Body, T>(cpu, insn);
    Body::template run<T>(x);
    return proceed<Body::then>(x);
}

// The pairs of forms that get Direct handlers: R(egister), I(mmediate), M(emory), X(MM).
namespace forms {
enum : unsigned {
    None = 1,
    R = 2,
    I = 4,
    M = 8,
    RR = 16,
    RI = 32,
    RM = 64,
    MR = 128,
    MI = 256,
    XX = 512,
    XM = 1024,
    MX = 2048,
    RX = 4096,
    Binary = RR | RI | RM | MR | MI,
};
}

inline Form form_of(const Shape& shape, unsigned n) {
    switch (shape.kind(n)) {
    case Kind::Reg: return Form::Reg;
    case Kind::Xmm: return Form::Xmm;
    case Kind::Imm: return Form::Imm;
    case Kind::Mem: return shape.indexed() ? Form::Indexed : Form::Based;
    default: return Form::Absent;
    }
}

// The handler for operand type T: Direct if the shape is among `Forms`, else General.
template <class Body, class T, unsigned Forms = 0, unsigned Variant = 0>
Handler typed(const Shape& shape) {
    Handler handler = general<Body, T>;
    const bool part_of_vector = std::is_same_v<T, Vec> && shape.insn.memory_bytes % 16 != 0;
    if (!shape.long_mode || !shape.simple_address || shape.insn.uses_mmx() || shape.insn.vex ||
        part_of_vector)
        return handler;

    const auto offer = [&]<unsigned Pair, Form First, Form Second>() {
        if constexpr ((Forms & Pair) != 0)
            if (form_of(shape, 0) == First && form_of(shape, 1) == Second)
                handler = direct<Body, T, First, Second, Variant>;
    };
    using enum Form;
#define WP_OFFER(pair, first, second) offer.template operator()<forms::pair, first, second>();
    // clang-format off
    WP_OFFER(None, Absent, Absent) WP_OFFER(R, Reg, Absent) WP_OFFER(I, Imm, Absent)
    WP_OFFER(M, Based, Absent) WP_OFFER(M, Indexed, Absent)
    WP_OFFER(RR, Reg, Reg) WP_OFFER(RI, Reg, Imm) WP_OFFER(RX, Reg, Xmm) WP_OFFER(XX, Xmm, Xmm)
    WP_OFFER(RM, Reg, Based) WP_OFFER(RM, Reg, Indexed)
    WP_OFFER(MR, Based, Reg) WP_OFFER(MR, Indexed, Reg)
    WP_OFFER(MI, Based, Imm) WP_OFFER(MI, Indexed, Imm)
    WP_OFFER(XM, Xmm, Based) WP_OFFER(XM, Xmm, Indexed)
    WP_OFFER(MX, Based, Xmm) WP_OFFER(MX, Indexed, Xmm)
        // clang-format on
        return handler;
}

// T has that many bytes. `Wide` names the Direct forms for 32 and 64 bits, `Narrow` those for 8
// and 16.
template <class Body, unsigned Wide = 0, unsigned Narrow = 0, unsigned Variant = 0>
Handler of_size(const Shape& shape, unsigned bytes) {
    switch (bytes) {
    case 1: return typed<Body, u8, Narrow, Variant>(shape);
    case 2: return typed<Body, u16, Narrow, Variant>(shape);
    case 4: return typed<Body, u32, Wide, Variant>(shape);
    case 8: return typed<Body, u64, Wide, Variant>(shape);
    default: return nullptr;
    }
}

// T follows the size of operand 0.
template <class Body, unsigned Wide = 0, unsigned Narrow = 0, unsigned Variant = 0>
Handler any_width(const Shape& shape) {
    const unsigned bytes = shape.kind(0) == Kind::None ? shape.insn.width : shape.bytes[0];
    return of_size<Body, Wide, Narrow, Variant>(shape, bytes);
}

template <class Body> Handler source_width(const Shape& shape) {
    return of_size<Body>(shape, shape.bytes[1]);
}

// T follows the size of a stack slot.
template <class Body, unsigned Forms = 0> Handler stack_width(const Shape& shape) {
    return shape.stack_bytes == 8   ? typed<Body, u64, Forms>(shape)
           : shape.stack_bytes == 4 ? general<Body, u32>
                                    : general<Body, u16>;
}

// Calls `pick` with the condition number as a template argument.
template <class Pick> Handler by_condition(const Shape& shape, const Pick& pick) {
    return [&]<unsigned... Each>(std::integer_sequence<unsigned, Each...>) {
        Handler handler = nullptr;
        ((shape.insn.variant == Each ? handler = pick.template operator()<Each>() : nullptr), ...);
        return handler;
    }
    (std::make_integer_sequence<unsigned, 16>{});
}

// For a body that needs neither a type nor speed, and so is a plain function.
template <void (*Function)(General&), Then What> struct Plain : Op {
    static constexpr Then then = What;
    template <class T> static void run(General& x) { Function(x); }
};

template <void (*Function)(General&), Then What = Then::Next> Handler plain(const Shape&) {
    return general<Plain<Function, What>, u64>;
}

template <void (*Function)(General&)> inline constexpr Binder alone = plain<Function, Then::Leave>;

template <void (*Function)(General&)> void in_ring_0(General& x) {
    x.require_ring_0();
    Function(x);
}

template <void (*Function)(General&)>
inline constexpr Binder privileged = alone<in_ring_0<Function>>;

template <void (*Function)(General&)> Handler plain_vector(const Shape&) {
    return general<Plain<Function, Then::Next>, Vec>;
}

} // namespace wp::x86
