// The floating point of SSE and AVX. The arithmetic itself runs on the host's SSE unit.

#include "arch/x86/insts/handlers.hh"
#include "arch/x86/insts/mxcsr.hh"

namespace wp::x86 {

namespace {

using host::Simd;
namespace sse = host::sse;
using Arithmetic = Simd (*)(Simd, Simd);

Simd operand(const General& x, unsigned n) { return std::bit_cast<Simd>(get<Vec>(x, n)); }

using Lanes = std::array<Simd, 2>;
Lanes lanes_of(const General& x, unsigned n) { return std::bit_cast<Lanes>(get<Wide>(x, n)); }

// Both lanes raise their exceptions together.
template <class Compute>
Lanes computed(General& x, const Lanes& a, const Lanes& b, const Compute& compute,
               int rounding = -1, u32 ignored = 0) {
    const auto both = [&] {
        return Lanes{compute(a[0], b[0]), x.insn.wide ? compute(a[1], b[1]) : Simd{}};
    };
    return checked(x, both, rounding, ignored);
}

template <class Compute>
void apply(General& x, const Compute& compute, int rounding = -1, u32 ignored = 0) {
    x.set(0, std::bit_cast<Wide>(
                 computed(x, lanes_of(x, 0), lanes_of(x, 1), compute, rounding, ignored)));
}

// The row lists its mnemonics in the order of `Each`.
template <Arithmetic... Each> void one_of(General& x) {
    static constexpr Arithmetic all[] = {Each...};
    apply(x, all[x.variant()]);
}

// Each lane converts a half of the source.
template <Arithmetic... Each> void widening(General& x) {
    static constexpr Arithmetic all[] = {Each...};
    const Simd source = operand(x, 1);
    x.set(0, std::bit_cast<Wide>(computed(x, {}, {source, Simd{source[1]}}, all[x.variant()])));
}

template <Arithmetic... Each> void narrowing(General& x) {
    static constexpr Arithmetic all[] = {Each...};
    const Lanes halves = computed(x, {}, lanes_of(x, 1), all[x.variant()]);
    x.set(0, std::bit_cast<Vec>(Simd{halves[0][0], halves[1][0]}));
}

// To the eight predicates of SSE, AVX adds a bit that reverses the answer for a NaN, and one that
// reverses whether a quiet NaN is invalid.
void compare(General& x) {
#define WP_PREDICATES(s)                                                                           \
    {                                                                                              \
        sse::cmpeq##s, sse::cmplt##s, sse::cmple##s, sse::cmpunord##s, sse::cmpneq##s,             \
            sse::cmpnlt##s, sse::cmpnle##s, sse::cmpord##s                                         \
    }
    static constexpr Arithmetic all[4][8] = {WP_PREDICATES(ps), WP_PREDICATES(pd),
                                             WP_PREDICATES(ss), WP_PREDICATES(sd)};
    const auto& predicates = all[x.variant()];
    const unsigned base = x.insn.imm & 7, more = x.insn.vex ? x.insn.imm & 0x18 : 0;
    if (!more) return apply(x, predicates[base]);

    constexpr unsigned less = 1, unordered = 3;
    const bool holds_for_nan = (base >= 3 && base <= 6) != ((more & 8) != 0);
    const bool signals = (base % 4 == 1 || base % 4 == 2) != ((more & 16) != 0);
    const Simd compared = std::array{~Simd{}, ~Simd{}, Simd{0xffffffff}, Simd{-1}}[x.variant()];
    apply(x, [&](Simd a, Simd b) {
        if (signals) predicates[less](a, b);
        const Simd nan = predicates[unordered](a, b) & compared;
        const Simd result = predicates[base](a & ~nan, b & ~nan);
        return holds_for_nan ? result | nan : result & ~nan;
    });
}

template <Arithmetic... Each> void round(General& x) {
    static constexpr Arithmetic all[] = {Each...};
    const auto control = static_cast<int>(x.insn.imm);
    apply(x, all[x.variant()], control & 4 ? -1 : control & 3, control & 8 ? mxcsr::inexact : 0);
}

void order(General& x) {
    static constexpr u32 (*all[])(Simd, Simd) = {sse::comiss, sse::comisd, sse::ucomiss,
                                                 sse::ucomisd};
    const Simd a = operand(x, 0);
    const Simd b = operand(x, 1);
    x.regs.flags.unpack(checked(x, [&] { return all[x.variant()](a, b); }));
}

template <class T> void to_integer_of(General& x) {
    static constexpr T (*all[])(Simd) = {sse::cvtss2si<T>, sse::cvttss2si<T>, sse::cvtsd2si<T>,
                                         sse::cvttsd2si<T>};
    const Simd value = operand(x, 1);
    x.set(0, checked(x, [&] { return all[x.variant()](value); }));
}

void to_integer(General& x) { x.insn.width == 8 ? to_integer_of<u64>(x) : to_integer_of<u32>(x); }

void from_integer(General& x) {
    const bool wide = (x.in_memory(1) ? x.insn.memory_bytes : x.insn.width) == 8;
    const i64 value = wide ? get<i64>(x, 1) : get<i32>(x, 1);
    const Simd old = operand(x, 0);
    const auto convert = x.variant() == 0 ? sse::cvtsi2ss : sse::cvtsi2sd;
    x.set(0, std::bit_cast<Vec>(checked(x, [&] { return convert(old, value); })));
}

// The MMX conversions handle two lanes, so the upper two must neither change nor raise anything.
template <Arithmetic Convert> Simd low_half(Simd a, Simd b) {
    return Simd{Convert(a, Simd{b[0], 0})[0], a[1]};
}

template <class Lane, Arithmetic Multiply, Arithmetic Add> void dot_product(General& x) {
    constexpr unsigned lanes = 16 / sizeof(Lane);
    const auto keep = [](Simd value, i64 mask) {
        auto kept = std::bit_cast<Vec>(value);
        for (unsigned n = 0; n < lanes; ++n)
            if (!(mask >> n & 1)) kept.set(n, Lane{0});
        return std::bit_cast<Simd>(kept);
    };
    Lanes total = computed(x, lanes_of(x, 0), lanes_of(x, 1), [&](Simd a, Simd b) {
        return Multiply(keep(a, x.insn.imm >> 4), keep(b, x.insn.imm >> 4));
    });
    for (unsigned left = lanes; left > 1; left /= 2) total = computed(x, total, total, Add);
    x.set(0, std::bit_cast<Wide>(Lanes{keep(total[0], x.insn.imm), keep(total[1], x.insn.imm)}));
}

#define WP_FOUR(stem) one_of<sse::stem##ps, sse::stem##pd, sse::stem##ss, sse::stem##sd>

using namespace implicit;

constexpr Row rows[] = {
    {"addps,addpd,addss,addsd", plain_vector<WP_FOUR(add)>, "mr"},
    {"subps,subpd,subss,subsd", plain_vector<WP_FOUR(sub)>, "mr"},
    {"mulps,mulpd,mulss,mulsd", plain_vector<WP_FOUR(mul)>, "mr"},
    {"minps,minpd,minss,minsd", plain_vector<WP_FOUR(min)>, "mr"},
    {"maxps,maxpd,maxss,maxsd", plain_vector<WP_FOUR(max)>, "mr"},
    {"divps,divpd,divss,divsd", plain_vector<WP_FOUR(div)>, "mr"},
    {"sqrtps,sqrtpd", plain_vector<one_of<sse::sqrtps, sse::sqrtpd>>, "wr"},
    {"sqrtss,sqrtsd", plain_vector<one_of<sse::sqrtss, sse::sqrtsd>>, "mr"},
    {"rcpps,rsqrtps", plain_vector<one_of<sse::rcpps, sse::rsqrtps>>, "wr"},
    {"rcpss,rsqrtss", plain_vector<one_of<sse::rcpss, sse::rsqrtss>>, "mr"},
    {"haddps,haddpd,hsubps,hsubpd,addsubps,addsubpd",
     plain_vector<
         one_of<sse::haddps, sse::haddpd, sse::hsubps, sse::hsubpd, sse::addsubps, sse::addsubpd>>,
     "mr"},
    {"cmp.ps,cmp.pd,cmp.ss,cmp.sd", plain_vector<compare>, "mr"},
    {"roundps,roundpd", plain_vector<round<sse::roundps, sse::roundpd>>, "wr-"},
    {"roundss,roundsd", plain_vector<round<sse::roundss, sse::roundsd>>, "mr-"},
    {"comiss,comisd,ucomiss,ucomisd", plain_vector<order>, "rr", flags},
    {"dpps", plain_vector<dot_product<u32, sse::mulps, sse::haddps>>, "mr-"},
    {"dppd", plain_vector<dot_product<u64, sse::mulpd, sse::haddpd>>, "mr-"},
    {"cvtss2sd,cvtsd2ss", plain_vector<one_of<sse::cvtss2sd, sse::cvtsd2ss>>, "mr"},
    {"cvtdq2ps,cvtps2dq,cvttps2dq",
     plain_vector<one_of<sse::cvtdq2ps, sse::cvtps2dq, sse::cvttps2dq>>, "wr"},
    {"cvtps2pd,cvtdq2pd", plain_vector<widening<sse::cvtps2pd, sse::cvtdq2pd>>, "wr"},
    {"cvtpd2ps,cvtpd2dq,cvttpd2dq",
     plain_vector<narrowing<sse::cvtpd2ps, sse::cvtpd2dq, sse::cvttpd2dq>>, "wr"},
    {"cvtpi2ps,cvtps2pi,cvttps2pi,cvtpi2pd,cvtpd2pi,cvttpd2pi",
     plain_vector<one_of<low_half<sse::cvtdq2ps>, low_half<sse::cvtps2dq>, low_half<sse::cvttps2dq>,
                         sse::cvtdq2pd, sse::cvtpd2dq, sse::cvttpd2dq>>,
     "mr", 0, 0, trait::NoVex},
    {"cvtss2si,cvttss2si,cvtsd2si,cvttsd2si", plain_vector<to_integer>, "wr"},
    {"cvtsi2ss,cvtsi2sd", plain_vector<from_integer>, "mr"},
};

} // namespace

std::span<const Row> vector_float_rows() { return rows; }

} // namespace wp::x86
