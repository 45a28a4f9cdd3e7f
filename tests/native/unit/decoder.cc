#include <doctest/doctest.h>

#include <random>
#include <tuple>

#include "arch/x86/decoder.hh"

namespace wp::test {

using namespace x86;

namespace {

auto fields_of(const Decoded& decoded) {
    const Insn& i = decoded.insn;
    const Dataflow& f = decoded.flow;
    return std::tuple{
        std::tuple{i.run, i.imm, i.disp, i.offset, i.base, i.index, i.scale, i.length, i.variant},
        std::tuple{std::to_array(i.reg), i.memory_bytes, +i.kinds, +i.segment, +i.address_bytes},
        std::tuple{+i.width, +i.repeat, +i.writes_memory, +i.aligned, +i.vex, +i.wide},
        std::tuple{f.reads, f.writes, f.form, std::to_array(f.address), std::to_array(f.operands)},
        std::tuple{f.role, f.memory, f.zero_idiom, f.floats, f.length_changing, f.clears_upper},
        std::tuple{decoded.mnemonic, decoded.branch, decoded.alone, decoded.invalid,
                   decoded.undefined}};
}

} // namespace

TEST_CASE("a remembered instruction decodes as afresh, wherever it lies and whatever follows it") {
    constexpr u8 leading[] = {0x0f, 0x0f, 0x0f, 0x66, 0x67, 0xf0, 0xf2,
                              0xf3, 0x64, 0x41, 0x48, 0xc4, 0xc5};
    std::mt19937 random{1};
    Decoder decoder;
    std::array<u8, 20> bytes{};
    const auto scramble_from = [&](std::size_t first) {
        for (std::size_t n = first; n < bytes.size(); ++n) bytes[n] = static_cast<u8>(random());
    };
    for (int round = 0; round < 60'000; ++round) {
        const std::size_t prefixes = random() % 4;
        for (std::size_t n = 0; n < prefixes; ++n) bytes[n] = leading[random() % sizeof leading];
        scramble_from(prefixes);
        for (int again = 0; again < 5; ++again) {
            const auto code_size = static_cast<CodeSize>(std::min<u64>(random() % 6, 2));
            const auto offset = static_cast<u16>(random() % page_size);
            const std::span<const u8> given{bytes.data(), random() % 4 ? 20 : 1 + random() % 8};
            const Decoded expected = decoder.decode_afresh(given, offset, code_size);
            REQUIRE((fields_of(decoder.decode(given, offset, code_size)) == fields_of(expected)));
            scramble_from(expected.insn.length - random() % 4 / 3);
        }
    }
}

TEST_CASE("every opcode and ModRM decodes as afresh, whatever its constants are") {
    constexpr u8 edges[] = {0, 0, 0, 1, 2, 0x25, 0x7f, 0x80, 0x81, 0xff};
    std::mt19937 random{2};
    Decoder decoder;
    for (const int rex : {0, 0x41, 0x48, 0x4e})
        for (unsigned start = 0; start < 0x10000; ++start) {
            std::array<u8, 16> bytes{u8(rex), u8(start >> 8), u8(start)};
            for (std::size_t n = 3; n < bytes.size(); ++n)
                bytes[n] = edges[random() % sizeof edges];
            const auto given = std::span<const u8>{bytes}.subspan(rex ? 0 : 1);
            const Decoded expected = decoder.decode_afresh(given, 0x123, CodeSize::Bits64);
            const Decoded decoded = decoder.decode(given, 0x123, CodeSize::Bits64);
            REQUIRE_MESSAGE((fields_of(decoded) == fields_of(expected)), rex, " ", start);
        }
}

TEST_CASE("a branch's target and an address relative to RIP count from the start of the page") {
    Decoder decoder;
    const std::array<u8, max_insn_bytes> call{0xe8, 0xf0, 0xff, 0xff, 0xff},
        load{0x48, 0x8b, 0x05, 0x10};
    for (const u16 offset : {u16{0x100}, u16{0x800}}) {
        CHECK(decoder.decode(call, offset, CodeSize::Bits64).insn.imm == offset + 5 - 0x10);
        CHECK(decoder.decode(load, offset, CodeSize::Bits64).insn.disp == offset + 7 + 0x10);
    }
}

TEST_CASE("the memo finds an instruction by its own bytes and size of code alone") {
    DecodeMemo<int> memo;
    const std::array<u8, 4> bytes{0x48, 0x89, 0xc3, 0x90};
    memo.add(std::span{bytes}.first(3), CodeSize::Bits64, 7);
    REQUIRE(memo.find(bytes, CodeSize::Bits64));
    CHECK(*memo.find(bytes, CodeSize::Bits64) == 7);
    CHECK(!memo.find(bytes, CodeSize::Bits32));
    CHECK(!memo.find(std::span{bytes}.first(2), CodeSize::Bits64));
}

} // namespace wp::test
