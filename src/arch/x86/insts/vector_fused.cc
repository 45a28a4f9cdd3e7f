// Fused multiply-add, and the conversions of half precision. Not every host has them.

#include "arch/x86/insts/handlers.hh"
#include "arch/x86/insts/mxcsr.hh"

namespace wp::x86 {

namespace {

using host::Simd;

// The bits of this say which elements subtract, the even ones or the odd ones, and whether the
// product is negated.
enum Signs : u8 { Add, SubtractEven, SubtractOdd, Subtract, NegateAndAdd, NegateAndSubtract = 7 };

struct Fused {
    Wide a, b, c;
    unsigned elements;
    Signs signs;

    template <class Element> static constexpr FloatFormat format() {
        return sizeof(Element) == 4 ? binary32 : binary64;
    }

    template <class Element> u32 in_software(u32 control, Wide& result) const {
        SoftFloat unit{control};
        for (unsigned n = 0; n < elements; ++n)
            result.set(n, static_cast<Element>(unit.multiply_add(
                              format<Element>(), a.get<Element>(n), b.get<Element>(n),
                              c.get<Element>(n), signs & NegateAndAdd, signs >> n % 2 & 1)));
        return unit.raised;
    }

    // False if a result is a NaN, whose bits are left to the software.
    template <class Element> bool on_host(Wide& result) const {
        constexpr auto sign = static_cast<Element>(format<Element>().sign());
        constexpr unsigned in_lane = sizeof(Vec) / sizeof(Element);
        Vec of_product, of_addend, used;
        for (unsigned n = 0; n < std::min(elements, in_lane); ++n) {
            of_product.set<Element>(n, signs & NegateAndAdd ? sign : 0);
            of_addend.set<Element>(n, signs >> n % 2 & 1 ? sign : 0);
            used.set(n, ~Element{0});
        }
        const auto simd = [](const Vec& value) { return std::bit_cast<Simd>(value); };
        for (unsigned lane = 0; lane * in_lane < elements; ++lane) {
            const Simd sum =
                host::multiply_add<Element>((simd(a.lanes[lane]) ^ simd(of_product)) & simd(used),
                                            simd(b.lanes[lane]) & simd(used),
                                            (simd(c.lanes[lane]) ^ simd(of_addend)) & simd(used));
            result.lanes[lane] =
                std::bit_cast<Vec>((sum & simd(used)) | (simd(result.lanes[lane]) & ~simd(used)));
        }
        for (unsigned n = 0; n < elements; ++n)
            if (format<Element>().is_nan(result.get<Element>(n))) return false;
        return true;
    }
};

// A row lists the orders 132, 213 and 231, first packed and then scalar.
template <class Element, Signs What> void multiply_add(General& x) {
    const Wide third = get<Wide>(x, 1), second = get<Wide>(x, 0), first = x.ymm(x.insn.reg[0]);
    const unsigned order = x.variant() % 3;
    const Fused fused{order == 0 ? first : second, order == 1 ? first : third,
                      order == 0   ? second
                      : order == 1 ? third
                                   : first,
                      x.variant() < 3 ? x.lanes() * 16 / unsigned{sizeof(Element)} : 1, What};
    Wide result = first;
    under_mxcsr(x, [&](u32 control) {
        bool done = false;
        u32 raised = 0;
        if (x.cpu.uses_host_extensions && host::has_multiply_add)
            raised = on_host(x.cpu, control, [&] { done = fused.on_host<Element>(result); });
        return done ? raised : fused.in_software<Element>(control, result);
    });
    x.set(0, result);
}

// Halves that are denormal are never taken for zero, nor flagged, nor flushed.
void from_halves(General& x) {
    const Vec source = get<Vec>(x, 1);
    Wide result;
    under_mxcsr(x, [&](u32) {
        SoftFloat unit{mxcsr::initial};
        for (unsigned n = 0; n < 4 * x.lanes(); ++n)
            result.set(n, static_cast<u32>(unit.convert(binary16, binary32, source.get<u16>(n))));
        return unit.raised & ~mxcsr::denormal;
    });
    x.set(0, result);
}

void to_halves(General& x) {
    const Wide source = get<Wide>(x, 1);
    const bool underflow_is_masked = x.regs.mxcsr >> 7 & mxcsr::underflow;
    Vec result;
    const auto convert = [&](u32 control) {
        SoftFloat unit{underflow_is_masked ? control & ~mxcsr::flush_to_zero : control};
        for (unsigned n = 0; n < 4 * x.lanes(); ++n)
            result.set(n, static_cast<u16>(unit.convert(binary32, binary16, source.get<u32>(n))));
        return unit.raised;
    };
    under_mxcsr(x, convert, x.insn.imm & 4 ? -1 : static_cast<int>(x.insn.imm & 3));
    x.set(0, result);
}

// clang-format off
#define WP_ORDERS(stem, type) "vf" stem "132" type ",vf" stem "213" type ",vf" stem "231" type
#define WP_PACKED(stem, signs) \
    {WP_ORDERS(stem, "ps"), plain_vector<multiply_add<u32, (signs)>>, "mrr"}, \
    {WP_ORDERS(stem, "pd"), plain_vector<multiply_add<u64, (signs)>>, "mrr"}
#define WP_ALL(stem, signs) \
    {WP_ORDERS(stem, "ps") "," WP_ORDERS(stem, "ss"), plain_vector<multiply_add<u32, (signs)>>, "mrr"}, \
    {WP_ORDERS(stem, "pd") "," WP_ORDERS(stem, "sd"), plain_vector<multiply_add<u64, (signs)>>, "mrr"}
// clang-format on

constexpr Row rows[] = {
    WP_ALL("madd", Add),
    WP_ALL("msub", Subtract),
    WP_ALL("nmadd", NegateAndAdd),
    WP_ALL("nmsub", NegateAndSubtract),
    WP_PACKED("maddsub", SubtractEven),
    WP_PACKED("msubadd", SubtractOdd),
    {"vcvtph2ps", plain_vector<from_halves>, "wr"},
    {"vcvtps2ph", plain_vector<to_halves>, "wr-"},
};

} // namespace

std::span<const Row> vector_fused_rows() { return rows; }

} // namespace wp::x86
