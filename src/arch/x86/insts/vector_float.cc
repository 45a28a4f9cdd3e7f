// SSE floating point. The arithmetic itself runs on the host, with every exception masked; what
// the guest has unmasked is raised here, before the destination changes.

#include "arch/x86/insts/handlers.hh"

namespace wp::x86 {

namespace {

using host::Simd;
namespace sse = host::sse;
using Arithmetic = Simd (*)(Simd, Simd);

namespace mxcsr {
constexpr u32 raised = 0x3f, masks = raised << 7, rounding = 3 << 13;
constexpr u32 before_computing = 7, overflow = 8, underflow = 16, inexact = 32;
constexpr u32 flush_to_zero = 1 << 15;
} // namespace mxcsr

Simd operand(const General& x, unsigned n) { return std::bit_cast<Simd>(get<Vec>(x, n)); }

// Runs `compute` under a control word, and returns the exceptions flagged afterwards.
template <class Compute> u32 on_host(Cpu& cpu, u32 control, const Compute& compute) {
    if (cpu.host_mxcsr != control) host::set_sse_control(control);
    compute();
    cpu.host_mxcsr = host::sse_control();
    return cpu.host_mxcsr & mxcsr::raised;
}

// Runs `compute` under the guest's MXCSR. `rounding` overrides its mode if it is not negative.
template <class Compute>
auto checked(General& x, const Compute& compute, int rounding = -1, u32 ignored = 0) {
    u32& guest = x.regs.mxcsr;
    const u32 unmasked = ~guest >> 7 & mxcsr::raised;
    u32 control = guest | mxcsr::masks;
    if (rounding >= 0) control = (control & ~mxcsr::rounding) | static_cast<u32>(rounding) << 13;
    if (unmasked) control &= ~mxcsr::raised;
    // Unmasked, underflow means any tiny result, which is just what flushing to zero flags.
    if (unmasked & mxcsr::underflow) control |= mxcsr::flush_to_zero;

    decltype(compute()) result{};
    u32 raised = on_host(x.cpu, control, [&] { result = compute(); }) & ~ignored;
    if (raised & unmasked & mxcsr::before_computing) raised &= mxcsr::before_computing;
    // Hardware may also flag an inexact result then; only a signal handler could tell.
    if (raised & unmasked & (mxcsr::overflow | mxcsr::underflow)) raised &= ~mxcsr::inexact;
    guest |= raised;
    if (x.insn.uses_mmx()) x.cpu.x87.enter_mmx();
    if (raised & unmasked)
        x.cpu.raise(x.cpu.system.cr4 & cr4::osxmmexcpt ? Vector::SimdError : Vector::InvalidOpcode);
    return result;
}

void apply(General& x, Arithmetic compute, int rounding = -1, u32 ignored = 0) {
    const Simd a = operand(x, 0);
    const Simd b = operand(x, 1);
    x.set(0, std::bit_cast<Vec>(checked(
                 x, [&] { return compute(a, b); }, rounding, ignored)));
}

// The row lists its mnemonics in the order of `Each`.
template <Arithmetic... Each> void one_of(General& x) {
    static constexpr Arithmetic all[] = {Each...};
    apply(x, all[x.variant()]);
}

void compare(General& x) {
#define WP_PREDICATES(s)                                                                           \
    {                                                                                              \
        sse::cmpeq##s, sse::cmplt##s, sse::cmple##s, sse::cmpunord##s, sse::cmpneq##s,             \
            sse::cmpnlt##s, sse::cmpnle##s, sse::cmpord##s                                         \
    }
    static constexpr Arithmetic all[4][8] = {WP_PREDICATES(ps), WP_PREDICATES(pd),
                                             WP_PREDICATES(ss), WP_PREDICATES(sd)};
    apply(x, all[x.variant()][x.insn.imm & 7]);
}

void round(General& x) {
    static constexpr Arithmetic all[] = {sse::roundps, sse::roundpd, sse::roundss, sse::roundsd};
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
    const Simd a = keep(operand(x, 0), x.insn.imm >> 4);
    const Simd b = keep(operand(x, 1), x.insn.imm >> 4);
    Simd total = checked(x, [&] { return Multiply(a, b); });
    for (unsigned left = lanes; left > 1; left /= 2)
        total = checked(x, [&] { return Add(total, total); });
    x.set(0, std::bit_cast<Vec>(keep(total, x.insn.imm)));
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
    {"roundps,roundpd,roundss,roundsd", plain_vector<round>, "mr-"},
    {"comiss,comisd,ucomiss,ucomisd", plain_vector<order>, "rr", flags},
    {"dpps", plain_vector<dot_product<u32, sse::mulps, sse::haddps>>, "mr-"},
    {"dppd", plain_vector<dot_product<u64, sse::mulpd, sse::haddpd>>, "mr-"},
    {"cvtss2sd,cvtsd2ss", plain_vector<one_of<sse::cvtss2sd, sse::cvtsd2ss>>, "mr"},
    {"cvtps2pd,cvtpd2ps,cvtdq2ps,cvtps2dq,cvttps2dq,cvtdq2pd,cvtpd2dq,cvttpd2dq",
     plain_vector<one_of<sse::cvtps2pd, sse::cvtpd2ps, sse::cvtdq2ps, sse::cvtps2dq, sse::cvttps2dq,
                         sse::cvtdq2pd, sse::cvtpd2dq, sse::cvttpd2dq>>,
     "wr"},
    {"cvtpi2ps,cvtps2pi,cvttps2pi,cvtpi2pd,cvtpd2pi,cvttpd2pi",
     plain_vector<one_of<low_half<sse::cvtdq2ps>, low_half<sse::cvtps2dq>, low_half<sse::cvttps2dq>,
                         sse::cvtdq2pd, sse::cvtpd2dq, sse::cvttpd2dq>>,
     "mr"},
    {"cvtss2si,cvttss2si,cvtsd2si,cvttsd2si", plain_vector<to_integer>, "wr"},
    {"cvtsi2ss,cvtsi2sd", plain_vector<from_integer>, "mr"},
};

} // namespace

std::span<const Row> vector_float_rows() { return rows; }

} // namespace wp::x86
