#pragma once

// Capstone mis-sizes operands when an instruction carries prefixes that hardware ignores, and lets
// LOCK through where hardware refuses it. So prefixes are read here, and Capstone is shown only
// those that select the instruction.

#include <array>
#include <optional>
#include <span>

#include "arch/x86/insn.hh"

namespace wp::x86 {

struct Prefixes {
    bool operand_size = false;
    bool address_size = false;
    bool lock = false;
    u8 rex = 0;
    bool vex = false; // it follows the others, and is not among the `count`
    bool vex_w = false;
    Repeat repeat = Repeat::None;
    std::optional<SegmentId> segment;
    std::size_t count = 0;

    bool rex_w() const { return rex & 8; }
    bool contradictory() const { return vex && (operand_size || repeat != Repeat::None || rex); }
};

Prefixes prefixes_of(std::span<const u8> bytes, bool long_mode);

struct Stripped {
    std::array<u8, max_insn_bytes> bytes{};
    std::size_t size = 0;
    std::size_t dropped = 0;
    bool has_selector = false; // a prefix that selects the instruction comes just before REX

    std::span<const u8> view() const { return {bytes.data(), size}; }
};

Stripped without_idle_prefixes(std::span<const u8> bytes, const Prefixes& prefixes);

} // namespace wp::x86
