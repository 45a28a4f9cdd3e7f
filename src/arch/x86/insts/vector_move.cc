// Moving and rearranging vectors, each lane by itself.

#include "arch/x86/insts/handlers.hh"

namespace wp::x86 {

namespace {

template <bool Aligned> struct Move : Op {
    static constexpr bool aligned = Aligned;
    template <class T, class X> static void run(X& x) { x.set(0, get<Vectors<X>>(x, 1)); }
};

template <class Lane> void move_low_and_clear(General& x) {
    Vec result;
    result.set(0, get<Vec>(x, 1).get<Lane>(0));
    x.set(0, result);
}

// Between registers the other lanes stay; a load clears them.
template <class Lane> void move_scalar(General& x) {
    Vec result = x.in_memory(0) || x.in_memory(1) ? Vec{} : get<Vec>(x, 0);
    result.set(0, get<Vec>(x, 1).get<Lane>(0));
    x.set(0, result);
}

// Copies a half of one register to a half of another. Memory stands in for either.
template <unsigned To, unsigned From> void move_half(General& x) {
    Vec result = x.in_memory(0) ? Vec{} : get<Vec>(x, 0);
    result.set(x.in_memory(0) ? 0 : To, get<Vec>(x, 1).get<u64>(x.in_memory(1) ? 0 : From));
    x.set(0, result);
}

// Builds each element as `Pick(a, b, n, count, immediate, bit)`. It is number `n` of the `count` in
// its lane. Where the immediate has a bit for each element, `bit` is that.
template <class Lane, auto Pick> struct Arrange : Op {
    template <class T, class X> static void run(X& x) {
        const unsigned count = x.vector_bytes() / sizeof(Lane);
        const auto imm = static_cast<u8>(x.insn.imm);
        in_lanes(x, [&](const Vec& a, const Vec& b, unsigned lane) {
            Vec result;
            for (unsigned n = 0; n < count; ++n)
                result.set<Lane>(n, Pick.template operator()<Lane>(
                                        a, b, n, count, imm, imm >> (lane * count + n) % 8 & 1));
            return result;
        });
    }
};

#define WP_PICK                                                                                    \
    []<class L>([[maybe_unused]] const Vec& a, [[maybe_unused]] const Vec& b,                      \
                [[maybe_unused]] unsigned n, [[maybe_unused]] unsigned count,                      \
                [[maybe_unused]] unsigned imm, [[maybe_unused]] unsigned bit) -> L

constexpr auto interleave_low = WP_PICK { return (n & 1 ? b : a).get<L>(n / 2); };
constexpr auto interleave_high = WP_PICK { return (n & 1 ? b : a).get<L>((count + n) / 2); };
constexpr auto by_immediate = WP_PICK { return b.get<L>(imm >> (2 * n) & 3); };
constexpr auto low_words = WP_PICK { return b.get<L>(n < 4 ? imm >> (2 * n) & 3 : n); };
constexpr auto high_words = WP_PICK { return b.get<L>(n < 4 ? n : 4 + (imm >> (2 * n - 8) & 3)); };
constexpr auto singles = WP_PICK { return (n < 2 ? a : b).get<L>(imm >> (2 * n) & 3); };
constexpr auto doubles = WP_PICK { return (n == 0 ? a : b).get<L>(bit); };
constexpr auto by_bits = WP_PICK { return b.get<L>(bit); };
constexpr auto by_elements = WP_PICK { return a.get<L>(b.get<L>(n) / (4 / count) % count); };
constexpr auto even_lanes = WP_PICK { return b.get<L>(n & ~1U); };
constexpr auto odd_lanes = WP_PICK { return b.get<L>(n | 1); };
constexpr auto blend = WP_PICK { return (bit ? b : a).get<L>(n); };
constexpr auto by_bytes = WP_PICK {
    return b.bytes[n] & 0x80 ? 0 : a.bytes[b.bytes[n] & (count - 1)];
};
constexpr auto align = WP_PICK {
    const unsigned from = n + imm;
    return from < count ? b.bytes[from] : from < 2 * count ? a.bytes[from - count] : 0;
};
constexpr auto bytes_left = WP_PICK { return n >= imm ? a.bytes[n - imm] : 0; };
constexpr auto bytes_right = WP_PICK { return n + imm < count ? a.bytes[n + imm] : 0; };

// SSE has no immediate here, and so chooses by XMM0.
template <class Lane> void blend_by_register(General& x) {
    const Wide choices = x.ymm(static_cast<u8>(x.insn.imm) >> 4);
    in_lanes(x, [&](Vec result, const Vec& source, unsigned lane) {
        for (unsigned n = 0; n < 16 / sizeof(Lane); ++n)
            if (sign_of(choices.lanes[lane].get<Lane>(n))) result.set(n, source.get<Lane>(n));
        return result;
    });
}

template <class From, class To> void widen(General& x) {
    const Vec source = get<Vec>(x, 1);
    Wide result;
    for (unsigned n = 0; n < sizeof result / sizeof(To); ++n)
        result.set(n, To{source.get<From>(n)});
    x.set(0, result);
}

template <class Lane> unsigned chosen_lane(const General& x, unsigned operand) {
    const unsigned bytes = x.insn.kind(operand) == Kind::Mmx ? 8 : 16;
    return static_cast<u8>(x.insn.imm) % (bytes / sizeof(Lane));
}

template <class Lane> void extract(General& x) {
    Vec result;
    result.set(0, get<Vec>(x, 1).get<Lane>(chosen_lane<Lane>(x, 1)));
    x.set(0, result);
}

template <class Lane> void insert(General& x) {
    Vec result = get<Vec>(x, 0);
    result.set(chosen_lane<Lane>(x, 0), get<Vec>(x, 1).get<Lane>(0));
    x.set(0, result);
}

void insert_single(General& x) {
    const auto control = static_cast<u8>(x.insn.imm);
    Vec result = get<Vec>(x, 0);
    result.set(control >> 4 & 3, get<Vec>(x, 1).get<u32>(x.in_memory(1) ? 0 : control >> 6));
    for (unsigned n = 0; n < 4; ++n)
        if (control >> n & 1) result.set(n, u32{0});
    x.set(0, result);
}

template <class Lane> struct GatherSigns : Op {
    template <class T, class X> static void run(X& x) {
        const auto source = get<Vectors<X>>(x, 1);
        u64 signs = 0;
        if constexpr (sizeof(Lane) == 1) {
            // One multiplication moves the sign bits of eight bytes into the top one.
            for (unsigned n = 0; n < 2 * x.lanes(); ++n)
                signs |= (source.template get<u64>(n) & 0x8080808080808080) * 0x0002040810204081 >>
                         56 << (8 * n);
        } else {
            for (unsigned n = 0; n < x.lanes() * (16 / sizeof(Lane)); ++n)
                signs |= u64{sign_of(source.template get<Lane>(n))} << n;
        }
        x.set(0, signs);
    }
};

constexpr unsigned moves = forms::XX | forms::XM | forms::MX;
template <class Lane, auto Pick>
constexpr Binder combine = typed<Arrange<Lane, Pick>, Vec, forms::XX>;
template <class Lane, auto Pick> constexpr Binder rare = typed<Arrange<Lane, Pick>, Vec>;

// VPERMILPS and VPERMILPD take their choices from an immediate or from a vector.
template <class Lane, auto ByImmediate> Handler permute(const Shape& shape) {
    return (shape.kind(2) == Kind::Imm ? rare<Lane, ByImmediate> : rare<Lane, by_elements>)(shape);
}

using namespace implicit;
using namespace trait;

constexpr Row rows[] = {
    {"movntps,movntpd,movntdq", typed<Move<true>, Vec, moves>, "wr", 0, 0,
     Aligned | BypassesCaches},
    {"movntq", typed<Move<true>, Vec>, "wr", 0, 0, NoVex | BypassesCaches},
    {"movaps,movapd,movdqa,movntdqa", typed<Move<true>, Vec, moves>, "wr", 0, 0, Aligned},
    {"movups,movupd,movdqu,lddqu", typed<Move<false>, Vec, moves>, "wr", 0, 0, Unaligned},
    {"movd", plain_vector<move_low_and_clear<u32>>, "wr"},
    {"movq", plain_vector<move_low_and_clear<u64>>, "wr"},
    {"movq2dq,movdq2q", plain_vector<move_low_and_clear<u64>>, "wr", 0, 0, NoVex},
    {"movss", plain_vector<move_scalar<u32>>, "sr"},
    {"movsd", plain_vector<move_scalar<u64>>, "sr"},
    {"movlps,movlpd", plain_vector<move_half<0, 0>>, "pr"},
    {"movhps,movhpd", plain_vector<move_half<1, 1>>, "pr"},
    {"movlhps", plain_vector<move_half<1, 0>>, "mr"},
    {"movhlps", plain_vector<move_half<0, 1>>, "mr"},
    {"punpcklbw", combine<u8, interleave_low>, "mr"},
    {"punpcklwd", combine<u16, interleave_low>, "mr"},
    {"punpckldq,unpcklps", combine<u32, interleave_low>, "mr"},
    {"punpcklqdq,unpcklpd", combine<u64, interleave_low>, "mr"},
    {"punpckhbw", combine<u8, interleave_high>, "mr"},
    {"punpckhwd", combine<u16, interleave_high>, "mr"},
    {"punpckhdq,unpckhps", combine<u32, interleave_high>, "mr"},
    {"punpckhqdq,unpckhpd", combine<u64, interleave_high>, "mr"},
    {"pshufd", combine<u32, by_immediate>, "wr-"},
    {"pshufw", combine<u16, low_words>, "wr-", 0, 0, NoVex},
    {"pshuflw", combine<u16, low_words>, "wr-"},
    {"pshufhw", combine<u16, high_words>, "wr-"},
    {"pshufb", combine<u8, by_bytes>, "mr"},
    {"palignr", combine<u8, align>, "mr-"},
    {"shufps", combine<u32, singles>, "mr-"},
    {"shufpd", combine<u64, doubles>, "mr-"},
    {"vpermilps", permute<u32, by_immediate>, "wrr"},
    {"vpermilpd", permute<u64, by_bits>, "wrr"},
    {"movsldup", combine<u32, even_lanes>, "wr"},
    {"movshdup", combine<u32, odd_lanes>, "wr"},
    {"movddup", combine<u64, even_lanes>, "wr"},
    {"pblendw", combine<u16, blend>, "mr-"},
    {"blendps", combine<u32, blend>, "mr-"},
    {"vpblendd", rare<u32, blend>, "wrr"},
    {"blendpd", combine<u64, blend>, "mr-"},
    {"pblendvb", plain_vector<blend_by_register<u8>>, "mr", 0, xmm0},
    {"blendvps", plain_vector<blend_by_register<u32>>, "mr", 0, xmm0},
    {"blendvpd", plain_vector<blend_by_register<u64>>, "mr", 0, xmm0},
    {"pslldq", rare<u8, bytes_left>, "m-"},
    {"psrldq", rare<u8, bytes_right>, "m-"},
    {"pmovsxbw", plain_vector<widen<i8, i16>>, "wr"},
    {"pmovsxbd", plain_vector<widen<i8, i32>>, "wr"},
    {"pmovsxbq", plain_vector<widen<i8, i64>>, "wr"},
    {"pmovsxwd", plain_vector<widen<i16, i32>>, "wr"},
    {"pmovsxwq", plain_vector<widen<i16, i64>>, "wr"},
    {"pmovsxdq", plain_vector<widen<i32, i64>>, "wr"},
    {"pmovzxbw", plain_vector<widen<u8, u16>>, "wr"},
    {"pmovzxbd", plain_vector<widen<u8, u32>>, "wr"},
    {"pmovzxbq", plain_vector<widen<u8, u64>>, "wr"},
    {"pmovzxwd", plain_vector<widen<u16, u32>>, "wr"},
    {"pmovzxwq", plain_vector<widen<u16, u64>>, "wr"},
    {"pmovzxdq", plain_vector<widen<u32, u64>>, "wr"},
    {"pextrb", plain_vector<extract<u8>>, "wr-"},
    {"pextrw", plain_vector<extract<u16>>, "wr-"},
    {"pextrd,extractps", plain_vector<extract<u32>>, "wr-"},
    {"pextrq", plain_vector<extract<u64>>, "wr-"},
    {"pinsrb", plain_vector<insert<u8>>, "mr-"},
    {"pinsrw", plain_vector<insert<u16>>, "mr-"},
    {"pinsrd", plain_vector<insert<u32>>, "mr-"},
    {"pinsrq", plain_vector<insert<u64>>, "mr-"},
    {"insertps", plain_vector<insert_single>, "mr-"},
    {"pmovmskb", typed<GatherSigns<u8>, Vec, forms::RX>, "wr"},
    {"movmskps", typed<GatherSigns<u32>, Vec>, "wr"},
    {"movmskpd", typed<GatherSigns<u64>, Vec>, "wr"},
};

} // namespace

std::span<const Row> vector_move_rows() { return rows; }

} // namespace wp::x86
