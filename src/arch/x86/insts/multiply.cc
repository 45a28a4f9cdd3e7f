// Multiplication, division and the sign extensions that go with them.

#include "arch/x86/insts/alu.hh"
#include "arch/x86/insts/handlers.hh"

namespace wp::x86 {

namespace {

// AH:AL for bytes, else rDX:rAX.
template <class T, class X> void set_pair(X& x, T high, T low) {
    if constexpr (sizeof(T) == 1) {
        x.set_reg(Rax, static_cast<u16>(high << 8 | low));
    } else {
        x.set_reg(Rax, low);
        x.set_reg(Rdx, high);
    }
}

template <bool IsSigned> struct WideMultiply : Op {
    static constexpr bool writes_first = false;
    template <class T, class X> static void run(X& x) {
        const auto full = product<IsSigned>(x.regs.flags, x.template reg<T>(Rax), get<T>(x, 0));
        set_pair(x, static_cast<T>(full >> bits_of<T>), static_cast<T>(full));
    }
};

template <unsigned First> struct Multiply : Op {
    template <class T, class X> static void run(X& x) {
        const T a = get<T>(x, First);
        x.set(0, static_cast<T>(product<true>(x.regs.flags, a, get<T>(x, First + 1))));
    }
};

Handler multiply(const Shape& shape) {
    constexpr unsigned direct_forms = forms::RR | forms::RM;
    return shape.kind(2) == Kind::Imm ? any_width<Multiply<1>, direct_forms>(shape)
                                      : any_width<Multiply<0>, direct_forms>(shape);
}

struct MultiplyWithoutFlags : Op {
    template <class T> static void run(General& x) {
        const u128 full = u128{x.reg<T>(Rdx)} * get<T>(x, 2);
        x.set(1, static_cast<T>(full));
        x.set(0, static_cast<T>(full >> bits_of<T>));
    }
};

template <bool IsSigned> struct Divide : Op {
    template <class T> static void run(General& x) {
        using O = Doubled<T, IsSigned>;
        using Wide = typename O::Wide;
        const Wide divisor = O::widen(get<T>(x, 0));
        const T high = sizeof(T) == 1 ? static_cast<T>(x.regs[Rax] >> 8) : x.reg<T>(Rdx);
        const Wide dividend = O::widen(high) << bits_of<T> | x.reg<T>(Rax);
        // The most negative dividend over -1 would trap on the host, and never fits anyway.
        const bool by_minus_one = IsSigned && divisor + 1 == 0;
        if (divisor == 0 || (by_minus_one && high == T{1} << (bits_of<T> - 1)))
            x.cpu.raise(Vector::DivideError);
        // Most 128-bit dividends are narrower than that, and the host divides those far quicker.
        using Narrow = typename O::Narrow;
        const Wide quotient = sizeof(T) == 8 && O::fits(dividend) && !by_minus_one
                                  ? static_cast<Narrow>(dividend) / static_cast<Narrow>(divisor)
                                  : dividend / divisor;
        if (!O::fits(quotient)) x.cpu.raise(Vector::DivideError);
        const auto magnitude = static_cast<u64>(IsSigned && quotient < 1 ? -quotient : quotient);
        x.cpu.mmu.note(Effect::Quotient, std::bit_width(magnitude));
        set_pair(x, static_cast<T>(dividend - quotient * divisor), static_cast<T>(quotient));
    }
};

struct ExtendAccumulator : Op {
    template <class T, class X> static void run(X& x) {
        constexpr unsigned half = bits_of<T> / 2;
        const auto shifted = static_cast<Signed<T>>(x.template reg<T>(Rax) << half);
        x.set_reg(Rax, static_cast<T>(shifted >> half));
    }
};

struct SpreadSign : Op {
    template <class T, class X> static void run(X& x) {
        x.set_reg(Rdx, static_cast<T>(sign_of(x.template reg<T>(Rax)) ? -1 : 0));
    }
};

using namespace implicit;

constexpr Row rows[] = {
    {"mul", any_width<WideMultiply<false>, forms::R>, "r", flags | rax | rdx, rax},
    {"imul.wide", any_width<WideMultiply<true>, forms::R>, "r", flags | rax | rdx, rax},
    {"imul", multiply, "mr wrr", flags},
    {"mulx", any_width<MultiplyWithoutFlags>, "wwr", 0, rdx},
    {"div", any_width<Divide<false>>, "r", flags | rax | rdx, rax | rdx},
    {"idiv", any_width<Divide<true>>, "r", flags | rax | rdx, rax | rdx},
    {"cbw,cwde,cdqe", any_width<ExtendAccumulator, forms::None>, "", rax, rax},
    {"cwd,cdq,cqo", any_width<SpreadSign, forms::None>, "", rdx, rax},
};

} // namespace

std::span<const Row> multiply_rows() { return rows; }

} // namespace wp::x86
