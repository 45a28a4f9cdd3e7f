// Addition, subtraction, logic and the instructions that exchange as they compute.

#include "arch/x86/insts/alu.hh"
#include "arch/x86/insts/handlers.hh"

namespace wp::x86 {

namespace {

// `operand 0 = Compute(flags, operand 0, operand 1)`, or only the flags of that.
template <auto Compute, bool Keeps = true> struct Binary : Op {
    static constexpr bool writes_first = Keeps;
    template <class T, class X> static void run(X& x) {
        const T a = get<T>(x, 0);
        const T result = Compute(x.regs.flags, a, get<T>(x, 1));
        if (Keeps) x.set(0, result);
    }
};

constexpr auto sum = []<class T>(Flags& f, T a, T b) { return add(f, a, b); };
constexpr auto sum_with_carry = []<class T>(Flags& f, T a, T b) { return add(f, a, b, f.cf); };
constexpr auto difference = []<class T>(Flags& f, T a, T b) { return subtract(f, a, b); };
constexpr auto with_borrow = []<class T>(Flags& f, T a, T b) { return subtract(f, a, b, f.cf); };
constexpr auto both = []<class T>(Flags& f, T a, T b) { return logical<T>(f, a & b); };
constexpr auto either = []<class T>(Flags& f, T a, T b) { return logical<T>(f, a | b); };
constexpr auto differing = []<class T>(Flags& f, T a, T b) { return logical<T>(f, a ^ b); };

// ADCX and ADOX each have one flag for their carry, and leave the others alone.
template <bool Flags::*Carry>
constexpr auto sum_in_chain = []<class T>(Flags& f, T a, T b) {
    Flags of_sum;
    const T result = add(of_sum, a, b, f.*Carry);
    f.*Carry = of_sum.cf;
    return result;
};

template <auto Compute> struct Step : Op {
    template <class T, class X> static void run(X& x) {
        const T value = get<T>(x, 0);
        const bool carry = x.regs.flags.cf;
        x.set(0, Compute(x.regs.flags, value, T{1}));
        x.regs.flags.cf = carry;
    }
};

struct Negate : Op {
    template <class T, class X> static void run(X& x) {
        x.set(0, subtract(x.regs.flags, T{0}, get<T>(x, 0)));
    }
};

struct Not : Op {
    template <class T, class X> static void run(X& x) { x.set(0, static_cast<T>(~get<T>(x, 0))); }
};

struct ExchangeAndAdd : Op {
    template <class T> static void run(General& x) {
        const T old = get<T>(x, 0);
        const T total = add(x.regs.flags, old, get<T>(x, 1));
        // The source may be part of the address; between registers the sum wins.
        if (x.in_memory(0)) x.set(0, total);
        x.set(1, old);
        if (!x.in_memory(0)) x.set(0, total);
    }
};

struct CompareAndExchange : Op {
    template <class T> static void run(General& x) {
        const T old = get<T>(x, 0);
        if (subtract(x.regs.flags, x.reg<T>(Rax), old) == 0)
            x.set(0, get<T>(x, 1));
        else
            x.set_reg(Rax, old);
    }
};

template <class T> void compare_and_exchange_pair(General& x) {
    using Pair = std::array<T, 2>;
    x.cpu.require(sizeof(T) == 4 || x.address() % 16 == 0);
    const auto old = x.cpu.mmu.read<Pair>(x.address(), Access::Write);
    const bool equal = old == Pair{x.reg<T>(Rax), x.reg<T>(Rdx)};
    if (equal) {
        x.cpu.mmu.write(x.address(), Pair{x.reg<T>(Rbx), x.reg<T>(Rcx)});
    } else {
        x.set_reg(Rax, old[0]);
        x.set_reg(Rdx, old[1]);
    }
    x.regs.flags.set_zf(equal);
}

void clear_carry(General& x) { x.regs.flags.cf = false; }
void set_carry(General& x) { x.regs.flags.cf = true; }
void flip_carry(General& x) { x.regs.flags.cf = !x.regs.flags.cf; }

void flags_to_ah(General& x) {
    x.regs[Rax] = (x.regs[Rax] & ~u64{0xff00}) | (x.regs.rflags() & 0xff) << 8;
}

void ah_to_flags(General& x) {
    x.regs.flags.unpack((x.regs.flags.pack() & rflags::of) | (x.regs[Rax] >> 8 & 0xff));
}

template <class Body> constexpr Binder common = any_width<Body, forms::Binary, forms::Binary>;
template <class Body> constexpr Binder wide = any_width<Body, forms::RR | forms::RI>;
template <class Body> constexpr Binder unary = any_width<Body, forms::R | forms::M>;
template <bool Flags::*Carry>
constexpr Binder chained = any_width<Binary<sum_in_chain<Carry>>, forms::RR | forms::RM>;

using namespace implicit;
using namespace trait;

constexpr Row rows[] = {
    {"add", common<Binary<sum>>, "mr", flags, 0, Lockable},
    {"sub", common<Binary<difference>>, "mr", flags, 0, ZeroIdiom | Lockable},
    {"cmp", common<Binary<difference, false>>, "rr", flags},
    {"adc", wide<Binary<sum_with_carry>>, "mr", flags, carry, Lockable},
    {"sbb", wide<Binary<with_borrow>>, "mr", flags, carry, Lockable},
    {"adcx", chained<&Flags::cf>, "mr", carry, carry},
    {"adox", chained<&Flags::of>, "mr", other_flags, other_flags},
    {"and", common<Binary<both>>, "mr", flags, 0, Lockable},
    {"test", common<Binary<both, false>>, "rr", flags},
    {"or", common<Binary<either>>, "mr", flags, 0, Lockable},
    {"xor", common<Binary<differing>>, "mr", flags, 0, ZeroIdiom | Lockable},
    {"inc", unary<Step<sum>>, "m", other_flags, 0, Lockable},
    {"dec", unary<Step<difference>>, "m", other_flags, 0, Lockable},
    {"neg", unary<Negate>, "m", flags, 0, Lockable},
    {"not", unary<Not>, "m", 0, 0, Lockable},
    {"xadd", any_width<ExchangeAndAdd>, "mm", flags, 0, Lockable},
    {"cmpxchg", any_width<CompareAndExchange>, "mr", flags | rax, rax, Lockable},
    {"cmpxchg8b", plain<compare_and_exchange_pair<u32>>, "m", other_flags | rax | rdx,
     rax | rbx | rcx | rdx, Lockable},
    {"cmpxchg16b", plain<compare_and_exchange_pair<u64>>, "m", other_flags | rax | rdx,
     rax | rbx | rcx | rdx, Lockable},
    {"clc", plain<clear_carry>, "", carry},
    {"stc", plain<set_carry>, "", carry},
    {"cmc", plain<flip_carry>, "", carry, carry},
    {"lahf", plain<flags_to_ah>, "", rax, flags | rax},
    {"sahf", plain<ah_to_flags>, "", flags, rax | other_flags},
};

} // namespace

std::span<const Row> arithmetic_rows() { return rows; }

} // namespace wp::x86
