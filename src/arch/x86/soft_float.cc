#include "arch/x86/soft_float.hh"

#include <bit>

namespace wp::x86 {

namespace {

int width_of(u128 value) {
    const auto high = static_cast<u64>(value >> 64);
    return static_cast<int>(high ? 64 + std::bit_width(high)
                                 : std::bit_width(static_cast<u64>(value)));
}

// Its lowest bit is set if any bit that was shifted out was.
u128 shifted_right(u128 value, int count) {
    if (count >= 128) return value != 0;
    return value >> count | ((value >> count << count) != value);
}

} // namespace

SoftFloat::Number SoftFloat::unpack(FloatFormat format, u64 bits) const {
    const auto biased = static_cast<int>((bits & format.infinity()) >> format.fraction_bits);
    u64 mantissa = bits & low_bits(format.fraction_bits);
    if (biased != 0)
        mantissa |= bit(format.fraction_bits);
    else if (control_ & mxcsr::denormals_are_zero)
        mantissa = 0;
    return {.negative = (bits & format.sign()) != 0,
            .infinite = (bits & format.infinity()) == format.infinity(),
            .denormal = biased == 0 && mantissa != 0,
            .exponent =
                std::max(biased, 1) - format.bias() - static_cast<int>(format.fraction_bits),
            .mantissa = mantissa};
}

// It is exact, or so far below the rounding's last bit that only its being inexact counts.
SoftFloat::Number SoftFloat::sum(Number a, Number b) const {
    if (a.infinite || (b.zero() && !a.zero())) return a;
    if (b.infinite || (a.zero() && !b.zero())) return b;
    for (Number* each : {&a, &b}) {
        const int room = 126 - width_of(each->mantissa);
        each->mantissa <<= room;
        each->exponent -= room;
    }
    if (std::pair{a.exponent, a.mantissa} < std::pair{b.exponent, b.mantissa}) std::swap(a, b);
    const u128 smaller = shifted_right(b.mantissa, a.exponent - b.exponent);
    a.mantissa = a.negative == b.negative ? a.mantissa + smaller : a.mantissa - smaller;
    if (a.mantissa == 0 && a.negative != b.negative) a.negative = rounding() == Down;
    return a;
}

u128 SoftFloat::rounded(const Number& number, int dropped_bits) const {
    const u128 with_two_more = dropped_bits >= 2 ? shifted_right(number.mantissa, dropped_bits - 2)
                                                 : number.mantissa << (2 - dropped_bits);
    const u128 kept = with_two_more >> 2;
    if (rounding() == ToNearest) return (with_two_more + 1 + (kept & 1)) >> 2;
    return rounding() == (number.negative ? Down : Up) ? (with_two_more + 3) >> 2 : kept;
}

u64 SoftFloat::pack(FloatFormat format, const Number& number) {
    const u64 sign = number.negative ? format.sign() : 0;
    if (number.infinite) return sign | format.infinity();
    if (number.zero()) return sign;

    const int precision = static_cast<int>(format.fraction_bits) + 1;
    const int excess = width_of(number.mantissa) - precision;
    const int biased = number.exponent + width_of(number.mantissa) - 1 + format.bias();
    // What is tiny is judged after rounding.
    const bool tiny = biased + static_cast<int>(rounded(number, excess) >> precision) < 1;
    if (tiny && control_ & mxcsr::flush_to_zero) {
        raised |= mxcsr::underflow | mxcsr::inexact;
        return sign;
    }

    const int dropped = excess + std::max(0, 1 - biased);
    if (dropped > 0 && (dropped >= 128 || number.mantissa << (128 - dropped) != 0))
        raised |= mxcsr::inexact | (tiny ? mxcsr::underflow : 0);
    // The mantissa's leading bit adds one to the exponent.
    const u128 bits = (static_cast<u128>(std::max(biased, 1) - 1) << format.fraction_bits) +
                      rounded(number, dropped);
    if (bits < format.infinity()) return sign | static_cast<u64>(bits);
    raised |= mxcsr::overflow | mxcsr::inexact;
    const bool outward = rounding() == ToNearest || rounding() == (number.negative ? Down : Up);
    return sign | (format.infinity() - !outward);
}

u64 SoftFloat::multiply_add(FloatFormat format, u64 a, u64 b, u64 c, bool negate_product,
                            bool subtract) {
    for (const u64 bits : {a, b, c})
        if (format.is_nan(bits) && !(bits & format.quiet())) raised |= mxcsr::invalid;
    for (const u64 bits : {a, b, c})
        if (format.is_nan(bits)) return bits | format.quiet();

    const Number first = unpack(format, a), second = unpack(format, b);
    const Number product{.negative = (first.negative != second.negative) != negate_product,
                         .infinite = first.infinite || second.infinite,
                         .exponent = first.exponent + second.exponent,
                         .mantissa = first.mantissa * second.mantissa};
    const Number addend = unpack(format, subtract ? c ^ format.sign() : c);
    if (product.infinite && (first.zero() || second.zero() ||
                             (addend.infinite && addend.negative != product.negative))) {
        raised |= mxcsr::invalid;
        return format.sign() | format.infinity() | format.quiet();
    }
    if (first.denormal || second.denormal || addend.denormal) raised |= mxcsr::denormal;
    return pack(format, sum(product, addend));
}

u64 SoftFloat::convert(FloatFormat from, FloatFormat to, u64 bits) {
    const Number number = unpack(from, bits);
    if (number.denormal) raised |= mxcsr::denormal;
    if (!from.is_nan(bits)) return pack(to, number);
    if (!(bits & from.quiet())) raised |= mxcsr::invalid;
    const u64 payload = bits << (64 - from.fraction_bits) >> (64 - to.fraction_bits);
    return pack(to, number) | to.quiet() | payload;
}

} // namespace wp::x86
