#pragma once

#include "base/types.hh"

namespace wp::x86 {

namespace mxcsr {
inline constexpr u32 invalid = 1, denormal = 2, overflow = 8, underflow = 16, inexact = 32;
inline constexpr u32 raised = 0x3f, before_computing = 7, masks = raised << 7;
inline constexpr u32 denormals_are_zero = 1 << 6, rounding = 3 << 13, flush_to_zero = 1 << 15;
inline constexpr u32 initial = masks, defined = 0xffff;
} // namespace mxcsr

struct FloatFormat {
    unsigned exponent_bits;
    unsigned fraction_bits;

    constexpr u64 sign() const { return bit(exponent_bits + fraction_bits); }
    constexpr u64 infinity() const { return low_bits(exponent_bits) << fraction_bits; }
    constexpr u64 quiet() const { return bit(fraction_bits - 1); }
    constexpr int bias() const { return static_cast<int>(low_bits(exponent_bits - 1)); }
    constexpr bool is_nan(u64 bits) const { return (bits & ~sign()) > infinity(); }
};

inline constexpr FloatFormat binary16{5, 10}, binary32{8, 23}, binary64{11, 52};

// The arithmetic that a host may lack, as the vector unit does it with every exception masked.
class SoftFloat {
public:
    explicit SoftFloat(u32 control) : control_(control) {}

    u64 multiply_add(FloatFormat format, u64 a, u64 b, u64 c, bool negate_product, bool subtract);
    u64 convert(FloatFormat from, FloatFormat to, u64 bits);

    u32 raised = 0;

private:
    // If it is finite, its magnitude is `mantissa` times two to the `exponent`.
    struct Number {
        bool negative = false;
        bool infinite = false;
        bool denormal = false;
        int exponent = 0;
        u128 mantissa = 0;

        bool zero() const { return !infinite && mantissa == 0; }
    };
    enum Rounding : u8 { ToNearest, Down, Up, TowardZero };

    Rounding rounding() const { return static_cast<Rounding>(control_ >> 13 & 3); }
    Number unpack(FloatFormat format, u64 bits) const;
    Number sum(Number a, Number b) const;
    u128 rounded(const Number& number, int dropped_bits) const;
    u64 pack(FloatFormat format, const Number& number);

    u32 control_;
};

} // namespace wp::x86
