// Moving integers between registers, memory and the stack.

#include "arch/x86/insts/handlers.hh"

namespace wp::x86 {

namespace {

struct Move : Op {
    template <class T, class X> static void run(X& x) { x.set(0, get<T>(x, 1)); }
};

template <class From> struct Extend : Op {
    template <class T> using Source = From;
    template <class T, class X> static void run(X& x) {
        using Wide = std::conditional_t<std::is_signed_v<From>, i64, u64>;
        x.set(0, static_cast<T>(static_cast<Wide>(get<From>(x, 1))));
    }
};

template <class Byte, class Word> Handler extend(const Shape& shape) {
    constexpr unsigned direct_forms = forms::RR | forms::RM;
    return shape.bytes[1] == 1 ? any_width<Extend<Byte>, direct_forms>(shape)
                               : any_width<Extend<Word>, direct_forms>(shape);
}

Handler extend_doubleword(const Shape& shape) {
    return shape.bytes[0] == 8 ? typed<Extend<i32>, u64, forms::RR | forms::RM>(shape)
                               : any_width<Move>(shape);
}

struct LoadAddress : Op {
    static constexpr bool accesses_memory = false;
    template <class T, class X> static void run(X& x) {
        x.set(0, static_cast<T>(x.effective_address()));
    }
};

Handler load_address(const Shape& shape) {
    return shape.insn.address_bytes == 8 ? any_width<LoadAddress, forms::RM>(shape)
                                         : any_width<LoadAddress>(shape);
}

struct ConditionalMove : Op {
    template <class T, class X> static void run(X& x) {
        const T source = get<T>(x, 1);
        const T old = get<T>(x, 0);
        // Arithmetic, so that a guest's branch-free code is branch-free on the host too.
        const auto chosen = static_cast<T>(-T{x.regs.flags.holds(x.variant())});
        x.set(0, static_cast<T>(old ^ ((old ^ source) & chosen)));
    }
};

Handler conditional_move(const Shape& shape) {
    return by_condition(shape, [&]<unsigned Condition>() {
        return any_width<ConditionalMove, forms::RR, 0, Condition>(shape);
    });
}

struct SetByCondition : Op {
    template <class T, class X> static void run(X& x) {
        x.set(0, T{x.regs.flags.holds(x.variant())});
    }
};

Handler set_by_condition(const Shape& shape) {
    return by_condition(shape, [&]<unsigned Condition>() {
        return typed<SetByCondition, u8, forms::R, Condition>(shape);
    });
}

struct Exchange : Op {
    template <class T> static void run(General& x) {
        const unsigned first = x.in_memory(1) ? 1 : 0; // memory, before its address can change
        const T old = get<T>(x, first);
        x.set(first, get<T>(x, 1 - first));
        x.set(1 - first, old);
    }
};

template <unsigned From> struct SwapBytes : Op {
    template <class T> static void run(General& x) {
        x.set(0, static_cast<T>(__builtin_bswap64(get<T>(x, From)) >> (64 - bits_of<T>)));
    }
};

void translate_byte(General& x) {
    const VirtAddr address = (x.regs[Rbx] + x.reg<u8>(Rax)) & x.address_mask();
    x.set_reg(Rax, x.cpu.mmu.read<u8>(x.regs[x.insn.segment] + address));
}

struct Push : Op {
    static constexpr Stack stack = Stack::Push;
    static constexpr bool writes_first = false;
    template <class T, class X> static void run(X& x) { x.push(get<T>(x, 0)); }
};

struct Pop : Op {
    static constexpr Stack stack = Stack::Pop;
    template <class T, class X> static void run(X& x) {
        const T value = x.template peek<T>();
        // A destination in memory is addressed with RSP already raised, yet may still fault.
        if constexpr (std::is_same_v<X, General>)
            if (x.in_memory(0)) {
                x.displaced = x.insn.base == Rsp || x.insn.index == Rsp ? sizeof(T) : 0;
                x.set(0, value);
            }
        x.adjust_stack(sizeof(T));
        if (!x.in_memory(0)) x.set(0, value);
    }
};

struct Enter : Op {
    template <class T> static void run(General& x) {
        const auto level = static_cast<unsigned>(x.insn.disp & 31);
        const u64 frame = x.regs[Rsp] - sizeof(T);
        Mmu& mmu = x.cpu.mmu;
        mmu.write(frame, x.reg<T>(Rbp));
        for (unsigned n = 1; n <= level; ++n)
            mmu.write(frame - n * sizeof(T), n == level ? static_cast<T>(frame)
                                                        : mmu.read<T>(x.regs[Rbp] - n * sizeof(T)));
        const u64 top = frame - level * sizeof(T) - static_cast<u16>(x.insn.imm);
        mmu.translate(top, Access::Write);
        x.set_reg(Rbp, static_cast<T>(frame));
        x.regs[Rsp] = top;
    }
};

struct Leave : Op {
    template <class T> static void run(General& x) {
        const T saved = x.cpu.mmu.read<T>(x.regs[Rbp]);
        x.regs[Rsp] = x.regs[Rbp] + sizeof(T);
        x.set_reg(Rbp, saved);
    }
};

template <class Body> Handler in_long_mode(const Shape& shape) {
    return shape.long_mode ? stack_width<Body>(shape) : nullptr;
}

void do_nothing(Cpu& cpu, const Insn* insn) { return insn[1].run(cpu, insn + 1); }
Handler nothing(const Shape&) { return do_nothing; }
void relax(General& x) { x.cpu.intercept({Exit::Pause}); }

void note_address(General& x) { x.cpu.mmu.hint(x.address()); }

void flush_line(General& x) {
    x.cpu.mmu.translate(x.address(), Access::Read);
    note_address(x);
    x.cpu.observer->line_flushed(x.address());
}

using namespace implicit;
using namespace trait;

constexpr Row rows[] = {
    {"movnti", any_width<Move, forms::MR>, "wr", 0, 0, BypassesCaches},
    {"mov,movabs", any_width<Move, forms::Binary, forms::Binary>, "wr"},
    {"movzx", extend<u8, u16>, "wr"},
    {"movsx", extend<i8, i16>, "wr"},
    {"movsxd", extend_doubleword, "wr"},
    {"lea", load_address, "wa"},
    {"cmovo,cmovno,cmovb,cmovae,cmove,cmovne,cmovbe,cmova,"
     "cmovs,cmovns,cmovp,cmovnp,cmovl,cmovge,cmovle,cmovg",
     conditional_move, "mr", 0, 0, Conditional},
    {"seto,setno,setb,setae,sete,setne,setbe,seta,sets,setns,setp,setnp,setl,setge,setle,setg",
     set_by_condition, "w", 0, 0, Conditional},
    {"xchg", any_width<Exchange>, "mm", 0, 0, Lockable},
    {"bswap", any_width<SwapBytes<0>>, "m"},
    {"movbe", any_width<SwapBytes<1>>, "wr"},
    {"xlatb", plain<translate_byte>, "", rax, rax | rbx, ComputesAddress},
    {"push", stack_width<Push, forms::R | forms::I | forms::M>, "r", 0, 0, Pushes},
    {"pop", stack_width<Pop, forms::R>, "w", 0, 0, Pops},
    {"enter", in_long_mode<Enter>, "--", rsp | rbp, rsp | rbp, Pushes | ComputesAddress},
    {"leave", in_long_mode<Leave>, "", rsp | rbp, rbp, Pops | ComputesAddress},
    // Without CET, its instructions are hints too.
    {"nop,endbr64,endbr32,rdsspd,rdsspq,cldemote", nothing, "--"},
    {"sfence", nothing, "", 0, 0, FencesStores},
    {"pause", plain<relax>, ""},
    {"lfence", nothing, "", 0, 0, FencesLoads},
    {"mfence", nothing, "", 0, 0, FencesMemory},
    {"prefetchnta,prefetcht0,prefetcht1,prefetcht2,prefetchw,prefetch,prefetchwt1",
     plain<note_address>, "a", 0, 0, Prefetches},
    {"clflush,clflushopt", plain<flush_line>, "a", 0, 0, Flushes},
};

} // namespace

std::span<const Row> move_rows() { return rows; }

} // namespace wp::x86
