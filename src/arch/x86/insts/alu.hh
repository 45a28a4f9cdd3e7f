#pragma once

// Integer results together with their flags.

#include "arch/x86/insts/context.hh"

namespace wp::x86 {

template <class T> [[gnu::always_inline]] inline T add(Flags& flags, T a, T b, bool carry = false) {
    const T sum = static_cast<T>(a + b + carry);
    flags.cf = carry ? sum <= a : sum < a;
    flags.of = sign_of(static_cast<T>((a ^ sum) & (b ^ sum)));
    flags.set_result(sum, static_cast<u8>(a ^ b ^ sum));
    return sum;
}

template <class T>
[[gnu::always_inline]] inline T subtract(Flags& flags, T a, T b, bool borrow = false) {
    const T difference = static_cast<T>(a - b - borrow);
    flags.cf = borrow ? a <= b : a < b;
    flags.of = sign_of(static_cast<T>((a ^ b) & (a ^ difference)));
    flags.set_result(difference, static_cast<u8>(a ^ b ^ difference));
    return difference;
}

template <class T> [[gnu::always_inline]] inline T logical(Flags& flags, T result) {
    flags.cf = flags.of = false;
    flags.set_result(result);
    return result;
}

// These two take a count that is not zero.
inline constexpr auto shift_left = []<class T>(Flags& f, T value, unsigned count) {
    const u64 almost = u64{value} << (count - 1);
    const auto result = static_cast<T>(almost << 1);
    f.cf = sign_of(static_cast<T>(almost));
    f.of = f.cf != sign_of(result);
    f.set_result(result);
    return result;
};

template <bool Arithmetic>
inline constexpr auto shift_right = []<class T>(Flags& f, T value, unsigned count) {
    using Word = std::conditional_t<Arithmetic, i64, u64>;
    using Narrow = std::conditional_t<Arithmetic, Signed<T>, T>;
    const Word almost = Word{static_cast<Narrow>(value)} >> (count - 1);
    const auto result = static_cast<T>(almost >> 1);
    f.cf = almost & 1;
    f.of = !Arithmetic && sign_of(value);
    f.set_result(result);
    return result;
};

template <class T, bool IsSigned> struct Doubled {
    using Narrow = std::conditional_t<IsSigned, Signed<T>, T>;
    using Wide = std::conditional_t<sizeof(T) == 8, std::conditional_t<IsSigned, i128, u128>,
                                    std::conditional_t<IsSigned, i64, u64>>;

    static Wide widen(T value) { return static_cast<Narrow>(value); }
    static bool fits(Wide value) { return value == widen(static_cast<T>(value)); }
};

template <bool IsSigned, class T> auto product(Flags& flags, T a, T b) {
    using O = Doubled<T, IsSigned>;
    const auto full = O::widen(a) * O::widen(b);
    flags.cf = flags.of = !O::fits(full);
    flags.set_result(static_cast<T>(full));
    return full;
}

} // namespace wp::x86
