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

} // namespace wp::x86
