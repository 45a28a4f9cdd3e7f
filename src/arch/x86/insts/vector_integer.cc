// Packed integer arithmetic, on MMX, XMM and YMM registers alike.

#include <algorithm>
#include <limits>

#include "arch/x86/insts/handlers.hh"

namespace wp::x86 {

namespace {

template <class Lane> Lane saturate(i64 value) {
    using Limits = std::numeric_limits<Lane>;
    return static_cast<Lane>(std::clamp<i64>(value, Limits::min(), Limits::max()));
}

template <class Lane, auto Compute> struct Lanewise : Op {
    template <class T, class X> static void run(X& x) {
        in_lanes(x, [](const Vec& first, const Vec& second, unsigned) {
            const auto a = std::bit_cast<std::array<Lane, 16 / sizeof(Lane)>>(first);
            auto b = std::bit_cast<std::array<Lane, 16 / sizeof(Lane)>>(second);
            for (unsigned n = 0; n < b.size(); ++n) b[n] = static_cast<Lane>(Compute(a[n], b[n]));
            return std::bit_cast<Vec>(b);
        });
    }
};

constexpr auto sum = [](auto a, auto b) { return a + b; };
constexpr auto difference = [](auto a, auto b) { return a - b; };
constexpr auto clamped_sum = []<class L>(L a, L b) { return saturate<L>(a + b); };
constexpr auto clamped_difference = []<class L>(L a, L b) { return saturate<L>(a - b); };
constexpr auto both = [](u64 a, u64 b) { return a & b; };
constexpr auto second_only = [](u64 a, u64 b) { return ~a & b; };
constexpr auto either = [](u64 a, u64 b) { return a | b; };
constexpr auto differing = [](u64 a, u64 b) { return a ^ b; };
constexpr auto equal = [](auto a, auto b) { return a == b ? -1 : 0; };
constexpr auto greater = [](auto a, auto b) { return a > b ? -1 : 0; };
constexpr auto smaller = [](auto a, auto b) { return a < b ? a : b; };
constexpr auto larger = [](auto a, auto b) { return a > b ? a : b; };
constexpr auto average = [](int a, int b) { return (a + b + 1) >> 1; };
constexpr auto magnitude = [](i64, i64 b) { return b < 0 ? -b : b; };
constexpr auto with_sign = [](i64 a, i64 b) { return b < 0 ? -a : b == 0 ? 0 : a; };
constexpr auto low_product = [](u64 a, u64 b) { return a * b; };
constexpr auto high_product = [](i64 a, i64 b) { return a * b >> 16; };
constexpr auto rounded_product = [](i64 a, i64 b) { return ((a * b >> 14) + 1) >> 1; };
constexpr auto wide_product = [](u64 a, u64 b) { return (a & 0xffffffff) * (b & 0xffffffff); };
constexpr auto signed_wide_product = [](u64 a, u64 b) {
    return i64{static_cast<i32>(a)} * static_cast<i32>(b);
};
constexpr auto word_products = [](u32 a, u32 b) {
    return i64{static_cast<i16>(a)} * static_cast<i16>(b) +
           i64{static_cast<i16>(a >> 16)} * static_cast<i16>(b >> 16);
};
constexpr auto byte_products = [](u16 a, u16 b) {
    return saturate<i16>((a & 0xff) * static_cast<i8>(b) + (a >> 8) * static_cast<i8>(b >> 8));
};
constexpr auto byte_distances = [](u64 a, u64 b) {
    int total = 0;
    for (unsigned shift = 0; shift < 64; shift += 8)
        total += std::abs(static_cast<u8>(a >> shift) - static_cast<u8>(b >> shift));
    return total;
};

template <bool Left, class Lane> Lane shifted(Lane value, u64 count) {
    const u64 most = bits_of<Lane> - 1;
    if (count > most && std::is_unsigned_v<Lane>) return 0;
    const u64 by = std::min(count, most);
    return static_cast<Lane>(Left ? value << by : value >> by);
}

template <bool Left>
constexpr auto shifted_by_own =
    []<class L>(L a, L b) { return shifted<Left>(a, static_cast<std::make_unsigned_t<L>>(b)); };

template <class Lane, bool Left> void shift(General& x) {
    u64 count = 0;
    in_lanes(x, [&](Vec value, const Vec& counts, unsigned lane) {
        if (lane == 0) count = counts.get<u64>(0);
        for (unsigned n = 0; n < 16 / sizeof(Lane); ++n)
            value.set(n, shifted<Left>(value.get<Lane>(n), count));
        return value;
    });
}

// Calls `each(source, lane)` across both operands, laid end to end, and packs the results.
template <class To, class Each> void across_both(General& x, const Each& each) {
    const unsigned half = x.vector_bytes() / sizeof(To) / 2;
    in_lanes(x, [&](const Vec& a, const Vec& b, unsigned) {
        Vec result;
        for (unsigned n = 0; n < half; ++n) {
            result.set(n, static_cast<To>(each(a, n)));
            result.set(half + n, static_cast<To>(each(b, n)));
        }
        return result;
    });
}

template <class From, class To> void pack(General& x) {
    across_both<To>(x, [](const Vec& v, unsigned n) { return saturate<To>(v.get<From>(n)); });
}

template <class Lane, auto Compute> void horizontal(General& x) {
    across_both<Lane>(x, [](const Vec& v, unsigned n) {
        return Compute(v.get<Lane>(2 * n), v.get<Lane>(2 * n + 1));
    });
}

// `Tested` has the bits that count in each 64.
template <u64 Tested> void test(General& x) {
    const Wide a = get<Wide>(x, 0), b = get<Wide>(x, 1);
    u64 common = 0, only_second = 0;
    for (unsigned n = 0; n < 2 * x.lanes(); ++n) {
        common |= a.get<u64>(n) & b.get<u64>(n) & Tested;
        only_second |= ~a.get<u64>(n) & b.get<u64>(n) & Tested;
    }
    x.regs.flags.unpack((common ? 0 : rflags::zf) | (only_second ? 0 : rflags::cf));
}

void find_minimum(General& x) {
    const auto words = std::bit_cast<std::array<u16, 8>>(get<Vec>(x, 1));
    const auto* least = std::min_element(words.begin(), words.end());
    Vec result;
    result.set(0, *least);
    result.set(1, static_cast<u16>(least - words.begin()));
    x.set(0, result);
}

void sliding_distances(General& x) {
    in_lanes(x, [&](const Vec& a, const Vec& b, unsigned lane) {
        const auto control = static_cast<unsigned>(x.insn.imm) >> 3 * lane;
        Vec result;
        for (unsigned n = 0; n < 8; ++n)
            result.set(n,
                       static_cast<u16>(byte_distances(load_bytes<u32>(a.bytes + (control & 4) + n),
                                                       b.get<u32>(control & 3))));
        return result;
    });
}

// The four string comparisons of SSE4.2.
class StringComparison {
public:
    StringComparison(General& x, bool explicit_lengths)
        : control_(static_cast<u8>(x.insn.imm)), size_(control_ & 1 ? 8 : 16),
          a_(elements(get<Vec>(x, 0))), b_(elements(get<Vec>(x, 1))),
          a_length_(explicit_lengths ? given_length(x, Rax) : terminated_length(a_)),
          b_length_(explicit_lengths ? given_length(x, Rdx) : terminated_length(b_)) {
        for (unsigned n = 0; n < size_; ++n) matches_ |= matches_at(n) ? 1U << n : 0;
        if (control_ & 0x10) matches_ ^= (1U << (control_ & 0x20 ? b_length_ : size_)) - 1;
        x.regs.flags.unpack((matches_ ? rflags::cf : 0) | (b_length_ < size_ ? rflags::zf : 0) |
                            (a_length_ < size_ ? rflags::sf : 0) | (matches_ & 1 ? rflags::of : 0));
    }

    u32 index() const {
        if (matches_ == 0) return size_;
        return static_cast<u32>(control_ & 0x40 ? 31 - std::countl_zero(matches_)
                                                : std::countr_zero(matches_));
    }

    Vec mask() const {
        Vec result;
        if (!(control_ & 0x40)) result.set(0, matches_);
        for (unsigned n = 0; control_ & 0x40 && n < 16; ++n)
            result.bytes[n] = matches_ >> (n * size_ / 16) & 1 ? 0xff : 0;
        return result;
    }

private:
    using Elements = std::array<int, 16>;

    Elements elements(const Vec& v) const {
        Elements all{};
        for (unsigned n = 0; n < size_; ++n)
            all[n] = size_ == 8 ? (control_ & 2 ? v.get<i16>(n) : v.get<u16>(n))
                                : (control_ & 2 ? v.get<i8>(n) : v.get<u8>(n));
        return all;
    }

    unsigned given_length(const General& x, Slot slot) const {
        const i64 length = x.insn.width == 8 ? x.reg<i64>(slot) : x.reg<i32>(slot);
        return static_cast<unsigned>(std::abs(std::clamp<i64>(length, -i64{size_}, size_)));
    }

    unsigned terminated_length(const Elements& all) const {
        return static_cast<unsigned>(std::find(all.begin(), all.begin() + size_, 0) - all.begin());
    }

    bool matches_at(unsigned n) const {
        const bool valid = n < b_length_;
        switch (control_ >> 2 & 3) {
        case 0: // any of a set
            return valid && std::count(a_.begin(), a_.begin() + a_length_, b_[n]) > 0;
        case 1: // ranges
            for (unsigned k = 0; valid && k + 1 < a_length_; k += 2)
                if (a_[k] <= b_[n] && b_[n] <= a_[k + 1]) return true;
            return false;
        case 2: // element by element
            return valid == (n < a_length_) && (!valid || a_[n] == b_[n]);
        default: // a substring starts here
            for (unsigned k = 0; k < a_length_ && n + k < size_; ++k)
                if (n + k >= b_length_ || a_[k] != b_[n + k]) return false;
            return true;
        }
    }

    u8 control_;
    unsigned size_;
    Elements a_;
    Elements b_;
    unsigned a_length_;
    unsigned b_length_;
    u32 matches_ = 0;
};

template <bool Explicit> void string_index(General& x) {
    x.regs[Rcx] = StringComparison{x, Explicit}.index();
}

template <bool Explicit> void string_mask(General& x) {
    x.set_ymm(0, {{StringComparison{x, Explicit}.mask(), {}}});
}

template <class Lane, auto Compute>
constexpr Binder common = typed<Lanewise<Lane, Compute>, Vec, forms::XX | forms::XM>;
template <class Lane, auto Compute> constexpr Binder each = typed<Lanewise<Lane, Compute>, Vec>;

using namespace implicit;
using namespace trait;

constexpr Row rows[] = {
    {"pand,andps,andpd", common<u64, both>, "mr"},
    {"pandn,andnps,andnpd", common<u64, second_only>, "mr"},
    {"por,orps,orpd", common<u64, either>, "mr"},
    {"pxor,xorps,xorpd", common<u64, differing>, "mr", 0, 0, ZeroIdiom},
    {"paddb", common<u8, sum>, "mr"},
    {"paddw", common<u16, sum>, "mr"},
    {"paddd", common<u32, sum>, "mr"},
    {"paddq", common<u64, sum>, "mr"},
    {"psubb", common<u8, difference>, "mr", 0, 0, ZeroIdiom},
    {"psubw", common<u16, difference>, "mr", 0, 0, ZeroIdiom},
    {"psubd", common<u32, difference>, "mr", 0, 0, ZeroIdiom},
    {"psubq", common<u64, difference>, "mr", 0, 0, ZeroIdiom},
    {"paddsb", each<i8, clamped_sum>, "mr"},
    {"paddsw", each<i16, clamped_sum>, "mr"},
    {"paddusb", each<u8, clamped_sum>, "mr"},
    {"paddusw", each<u16, clamped_sum>, "mr"},
    {"psubsb", each<i8, clamped_difference>, "mr"},
    {"psubsw", each<i16, clamped_difference>, "mr"},
    {"psubusb", each<u8, clamped_difference>, "mr"},
    {"psubusw", each<u16, clamped_difference>, "mr"},
    {"pcmpeqb", common<u8, equal>, "mr", 0, 0, OnesIdiom},
    {"pcmpeqw", common<u16, equal>, "mr", 0, 0, OnesIdiom},
    {"pcmpeqd", common<u32, equal>, "mr", 0, 0, OnesIdiom},
    {"pcmpeqq", each<u64, equal>, "mr", 0, 0, OnesIdiom},
    {"pcmpgtb", common<i8, greater>, "mr", 0, 0, ZeroIdiom},
    {"pcmpgtw", each<i16, greater>, "mr", 0, 0, ZeroIdiom},
    {"pcmpgtd", common<i32, greater>, "mr", 0, 0, ZeroIdiom},
    {"pcmpgtq", each<i64, greater>, "mr"},
    {"pminub", common<u8, smaller>, "mr"},
    {"pminuw", each<u16, smaller>, "mr"},
    {"pminud", each<u32, smaller>, "mr"},
    {"pminsb", each<i8, smaller>, "mr"},
    {"pminsw", each<i16, smaller>, "mr"},
    {"pminsd", each<i32, smaller>, "mr"},
    {"pmaxub", common<u8, larger>, "mr"},
    {"pmaxuw", each<u16, larger>, "mr"},
    {"pmaxud", each<u32, larger>, "mr"},
    {"pmaxsb", each<i8, larger>, "mr"},
    {"pmaxsw", each<i16, larger>, "mr"},
    {"pmaxsd", each<i32, larger>, "mr"},
    {"pavgb", each<u8, average>, "mr"},
    {"pavgw", each<u16, average>, "mr"},
    {"pabsb", each<i8, magnitude>, "wr"},
    {"pabsw", each<i16, magnitude>, "wr"},
    {"pabsd", each<i32, magnitude>, "wr"},
    {"psignb", each<i8, with_sign>, "mr"},
    {"psignw", each<i16, with_sign>, "mr"},
    {"psignd", each<i32, with_sign>, "mr"},
    {"pmullw", each<u16, low_product>, "mr"},
    {"pmulld", each<u32, low_product>, "mr"},
    {"pmulhw", each<i16, high_product>, "mr"},
    {"pmulhuw", each<u16, high_product>, "mr"},
    {"pmulhrsw", each<i16, rounded_product>, "mr"},
    {"pmuludq", each<u64, wide_product>, "mr"},
    {"pmuldq", each<u64, signed_wide_product>, "mr"},
    {"pmaddwd", each<u32, word_products>, "mr"},
    {"pmaddubsw", each<u16, byte_products>, "mr"},
    {"psadbw", each<u64, byte_distances>, "mr"},
    {"mpsadbw", plain_vector<sliding_distances>, "mr-"},
    {"psllw", plain_vector<shift<u16, true>>, "mr"},
    {"pslld", plain_vector<shift<u32, true>>, "mr"},
    {"psllq", plain_vector<shift<u64, true>>, "mr"},
    {"psrlw", plain_vector<shift<u16, false>>, "mr"},
    {"psrld", plain_vector<shift<u32, false>>, "mr"},
    {"psrlq", plain_vector<shift<u64, false>>, "mr"},
    {"psraw", plain_vector<shift<i16, false>>, "mr"},
    {"psrad", plain_vector<shift<i32, false>>, "mr"},
    {"vpsllvd", each<u32, shifted_by_own<true>>, "wrr"},
    {"vpsllvq", each<u64, shifted_by_own<true>>, "wrr"},
    {"vpsrlvd", each<u32, shifted_by_own<false>>, "wrr"},
    {"vpsrlvq", each<u64, shifted_by_own<false>>, "wrr"},
    {"vpsravd", each<i32, shifted_by_own<false>>, "wrr"},
    {"packsswb", plain_vector<pack<i16, i8>>, "mr"},
    {"packuswb", plain_vector<pack<i16, u8>>, "mr"},
    {"packssdw", plain_vector<pack<i32, i16>>, "mr"},
    {"packusdw", plain_vector<pack<i32, u16>>, "mr"},
    {"phaddw", plain_vector<horizontal<u16, sum>>, "mr"},
    {"phaddd", plain_vector<horizontal<u32, sum>>, "mr"},
    {"phaddsw", plain_vector<horizontal<i16, clamped_sum>>, "mr"},
    {"phsubw", plain_vector<horizontal<u16, difference>>, "mr"},
    {"phsubd", plain_vector<horizontal<u32, difference>>, "mr"},
    {"phsubsw", plain_vector<horizontal<i16, clamped_difference>>, "mr"},
    {"phminposuw", plain_vector<find_minimum>, "wr"},
    {"ptest", plain_vector<test<~u64{0}>>, "rr", flags},
    {"vtestps", plain_vector<test<bit(63) | bit(31)>>, "rr", flags},
    {"vtestpd", plain_vector<test<bit(63)>>, "rr", flags},
    {"pcmpistri", plain_vector<string_index<false>>, "rr-", flags | rcx, 0, Unaligned},
    {"pcmpistrm", plain_vector<string_mask<false>>, "rr-", flags | xmm0, 0, Unaligned},
    {"pcmpestri", plain_vector<string_index<true>>, "rr-", flags | rcx, rax | rdx, Unaligned},
    {"pcmpestrm", plain_vector<string_mask<true>>, "rr-", flags | xmm0, rax | rdx, Unaligned},
};

} // namespace

std::span<const Row> vector_integer_rows() { return rows; }

} // namespace wp::x86
