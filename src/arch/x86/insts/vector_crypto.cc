// AES, carry-less multiplication and SHA. None of them uses the host's own instructions.

#include "arch/x86/insts/handlers.hh"

namespace wp::x86 {

namespace {

using Words = std::array<u32, 4>;
using Box = std::array<u8, 256>;

// Each of four bytes, times two in the field of AES.
constexpr u32 doubled(u32 bytes) {
    return (bytes & 0x7f7f7f7f) << 1 ^ (bytes >> 7 & 0x01010101) * 0x1b;
}

// An affine map of each byte's inverse. The powers of 3 run through the whole field.
constexpr Box substitution = [] {
    Box powers{1}, box{0x63};
    for (unsigned n = 1; n < 256; ++n)
        powers[n] = static_cast<u8>(powers[n - 1] ^ doubled(powers[n - 1]));
    for (unsigned n = 0; n < 255; ++n) {
        u8& mapped = box[powers[n]] = 0x63;
        for (int turn = 0; turn < 5; ++turn) mapped ^= std::rotl(powers[255 - n], turn);
    }
    return box;
}();

constexpr Box inverse_substitution = [] {
    Box box{};
    for (unsigned n = 0; n < 256; ++n) box[substitution[n]] = static_cast<u8>(n);
    return box;
}();

template <bool Inverse> u32 mixed(u32 column) {
    if (Inverse) column ^= doubled(doubled(column ^ std::rotr(column, 16)));
    const u32 next = std::rotr(column, 8);
    return doubled(column ^ next) ^ next ^ std::rotr(column, 16) ^ std::rotr(column, 24);
}

template <bool Inverse, bool Last> Words aes_round(Words state, Words key, const General&) {
    const auto bytes = std::bit_cast<std::array<u8, 16>>(state);
    const Box& box = Inverse ? inverse_substitution : substitution;
    for (unsigned n = 0; n < 4; ++n) {
        u32 column = 0;
        for (unsigned row = 0; row < 4; ++row)
            column |= u32{box[bytes[(Inverse ? n - row : n + row) % 4 * 4 + row]]} << 8 * row;
        key[n] ^= Last ? column : mixed<Inverse>(column);
    }
    return key;
}

Words unmix(Words, Words key, const General&) {
    for (u32& column : key) column = mixed<true>(column);
    return key;
}

Words expand_key(Words, Words key, const General& x) {
    for (unsigned n = 0; n < 4; n += 2) {
        key[n] = 0;
        for (unsigned shift = 0; shift < 32; shift += 8)
            key[n] |= u32{substitution[key[n + 1] >> shift & 0xff]} << shift;
        key[n + 1] = std::rotr(key[n], 8) ^ static_cast<u8>(x.insn.imm);
    }
    return key;
}

Words carryless_product(Words first, Words second, const General& x) {
    const u128 a = std::bit_cast<Vec>(first).get<u64>(x.insn.imm & 1);
    u128 product = 0;
    for (u64 b = std::bit_cast<Vec>(second).get<u64>(x.insn.imm >> 4 & 1); b != 0; b &= b - 1)
        product ^= a << std::countr_zero(b);
    return std::bit_cast<Words>(product);
}

u32 choice(u32 mask, u32 a, u32 b) { return (mask & a) | (~mask & b); }
u32 majority(u32 a, u32 b, u32 c) { return (a & b) | (a & c) | (b & c); }

// SHA-1 keeps its first word in the highest element.
Words sha1_rounds(Words state, Words words, const General& x) {
    constexpr Words constants{0x5a827999, 0x6ed9eba1, 0x8f1bbcdc, 0xca62c1d6};
    const unsigned stage = x.insn.imm & 3;
    u32 e = 0;
    for (unsigned n = 4; n-- > 0;) {
        const auto [d, c, b, a] = state;
        const u32 mix = stage == 0 ? choice(b, c, d) : stage == 2 ? majority(b, c, d) : b ^ c ^ d;
        state = {c, std::rotl(b, 30), a, mix + std::rotl(a, 5) + words[n] + e + constants[stage]};
        e = d;
    }
    return state;
}

Words sha1_next_e(Words state, Words words, const General&) {
    words[3] += std::rotl(state[3], 30);
    return words;
}

Words sha1_schedule(Words a, Words b, const General&) {
    return {a[0] ^ b[2], a[1] ^ b[3], a[2] ^ a[0], a[3] ^ a[1]};
}

Words sha1_finish_schedule(Words a, Words b, const General&) {
    for (unsigned n = 4; n-- > 0;) a[n] = std::rotl(a[n] ^ (n ? b[n - 1] : a[3]), 1);
    return a;
}

Words sha256_rounds(Words older, Words newer, const General& x) {
    for (unsigned n = 0; n < 2; ++n) {
        const auto [h, g, d, c] = older;
        const auto [f, e, b, a] = newer;
        const u32 common = choice(e, f, g) +
                           (std::rotr(e, 6) ^ std::rotr(e, 11) ^ std::rotr(e, 25)) +
                           x.regs.xmm[0].get<u32>(n) + h;
        const u32 own = majority(a, b, c) + (std::rotr(a, 2) ^ std::rotr(a, 13) ^ std::rotr(a, 22));
        older = {g, f, c, b};
        newer = {e, common + d, a, common + own};
    }
    return newer;
}

Words sha256_schedule(Words a, Words b, const General&) {
    for (unsigned n = 0; n < 4; ++n) {
        const u32 word = n < 3 ? a[n + 1] : b[0];
        a[n] += std::rotr(word, 7) ^ std::rotr(word, 18) ^ word >> 3;
    }
    return a;
}

Words sha256_finish_schedule(Words a, Words b, const General&) {
    for (unsigned n = 0; n < 4; ++n) {
        const u32 word = n < 2 ? b[n + 2] : a[n - 2];
        a[n] += std::rotr(word, 17) ^ std::rotr(word, 19) ^ word >> 10;
    }
    return a;
}

template <Words (*Compute)(Words, Words, const General&)> void on_words(General& x) {
    in_lanes(x, [&](const Vec& a, const Vec& b, unsigned) {
        return std::bit_cast<Vec>(Compute(std::bit_cast<Words>(a), std::bit_cast<Words>(b), x));
    });
}

template <Words (*Compute)(Words, Words, const General&)>
constexpr Binder each = plain_vector<on_words<Compute>>;

using trait::NoVex, trait::Unaligned;

constexpr Row rows[] = {
    {"aesenc", each<aes_round<false, false>>, "mr"},
    {"aesenclast", each<aes_round<false, true>>, "mr"},
    {"aesdec", each<aes_round<true, false>>, "mr"},
    {"aesdeclast", each<aes_round<true, true>>, "mr"},
    {"aesimc", each<unmix>, "wr"},
    {"aeskeygenassist", each<expand_key>, "wr-"},
    {"pclmulqdq", each<carryless_product>, "mr-"},
    {"sha1rnds4", each<sha1_rounds>, "mr-", 0, 0, NoVex | Unaligned},
    {"sha1nexte", each<sha1_next_e>, "mr", 0, 0, NoVex | Unaligned},
    {"sha1msg1", each<sha1_schedule>, "mr", 0, 0, NoVex | Unaligned},
    {"sha1msg2", each<sha1_finish_schedule>, "mr", 0, 0, NoVex | Unaligned},
    {"sha256rnds2", each<sha256_rounds>, "mr", 0, implicit::xmm0, NoVex | Unaligned},
    {"sha256msg1", each<sha256_schedule>, "mr", 0, 0, NoVex | Unaligned},
    {"sha256msg2", each<sha256_finish_schedule>, "mr", 0, 0, NoVex | Unaligned},
};

} // namespace

std::span<const Row> vector_crypto_rows() { return rows; }

} // namespace wp::x86
