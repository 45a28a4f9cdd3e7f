// The instructions of AVX that move data between lanes, or clear them.

#include "arch/x86/insts/handlers.hh"

namespace wp::x86 {

namespace {

// Sets each element of operand 0 to `pick(n)`.
template <class Element, class Pick> void build(General& x, const Pick& pick) {
    Wide result;
    for (unsigned n = 0; n < sizeof result / sizeof(Element); ++n) result.set<Element>(n, pick(n));
    x.set(0, result);
}

template <class Element> void broadcast(General& x) {
    const auto element = get<Vec>(x, 1).get<Element>(0);
    build<Element>(x, [&](unsigned) { return element; });
}

void insert_lane(General& x) {
    Wide result = get<Wide>(x, 0);
    result.lanes[x.insn.imm & 1] = get<Vec>(x, 1);
    x.set(0, result);
}

void extract_lane(General& x) { x.set(0, get<Wide>(x, 1).lanes[x.insn.imm & 1]); }

void choose_lanes(General& x) {
    const Wide a = get<Wide>(x, 0), b = get<Wide>(x, 1);
    build<Vec>(x, [&](unsigned lane) {
        const auto choice = x.insn.imm >> 4 * lane;
        return choice & 8 ? Vec{} : (choice & 2 ? b : a).lanes[choice & 1];
    });
}

void permute_by_vector(General& x) {
    const Wide choices = get<Wide>(x, 0), source = get<Wide>(x, 1);
    build<u32>(x, [&](unsigned n) { return source.get<u32>(choices.get<u32>(n) % 8); });
}

void permute_by_immediate(General& x) {
    const Wide source = get<Wide>(x, 1);
    build<u64>(x, [&](unsigned n) { return source.get<u64>(x.insn.imm >> 2 * n & 3); });
}

template <bool Whole> void clear(General& x) {
    const unsigned registers = x.cpu.system.code_size == CodeSize::Bits64 ? 16 : 8;
    std::fill_n(x.regs.upper, registers, Vec{});
    if (Whole) std::fill_n(x.regs.xmm, registers, Vec{});
}

constexpr Row rows[] = {
    {"vpbroadcastb", plain_vector<broadcast<u8>>, "wr"},
    {"vpbroadcastw", plain_vector<broadcast<u16>>, "wr"},
    {"vpbroadcastd,vbroadcastss", plain_vector<broadcast<u32>>, "wr"},
    {"vpbroadcastq,vbroadcastsd", plain_vector<broadcast<u64>>, "wr"},
    {"vbroadcasti128,vbroadcastf128", plain_vector<broadcast<Vec>>, "wr"},
    {"vinserti128,vinsertf128", plain_vector<insert_lane>, "wrr"},
    {"vextracti128,vextractf128", plain_vector<extract_lane>, "wr-"},
    {"vperm2i128,vperm2f128", plain_vector<choose_lanes>, "wrr"},
    {"vpermd,vpermps", plain_vector<permute_by_vector>, "wrr"},
    {"vpermq,vpermpd", plain_vector<permute_by_immediate>, "wr-"},
    {"vzeroupper", plain_vector<clear<false>>, "", 0, 0, trait::ClearsUpper},
    {"vzeroall", plain_vector<clear<true>>, "", implicit::vectors},
};

} // namespace

std::span<const Row> vector_across_rows() { return rows; }

} // namespace wp::x86
