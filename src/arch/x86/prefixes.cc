#include "arch/x86/prefixes.hh"

namespace wp::x86 {

namespace {

// Opcodes after 0F that no prefix turns into another instruction.
bool takes_no_mandatory_prefix(u8 opcode) {
    constexpr std::pair<u8, u8> ranges[] = {{0x00, 0x00}, {0x02, 0x0d}, {0x18, 0x1d}, {0x1f, 0x23},
                                            {0x30, 0x35}, {0x40, 0x4f}, {0x80, 0xad}, {0xaf, 0xb7},
                                            {0xb9, 0xbb}, {0xbe, 0xc1}, {0xc8, 0xcf}, {0xff, 0xff}};
    return std::ranges::any_of(
        ranges, [opcode](auto range) { return range.first <= opcode && opcode <= range.second; });
}

// VEX.W makes no other instruction of these, but Capstone refuses it.
bool is_known_only_without_w(unsigned map, u8 opcode) {
    if (map == 1) return opcode == 0xc4 || opcode == 0xc5;
    if (map == 2) return opcode == 0x06 || opcode == 0x2b;
    return opcode == 0x14 || opcode == 0x15 || opcode == 0x20 || (opcode & 0xfc) == 0x60;
}

} // namespace

Prefixes prefixes_of(std::span<const u8> bytes, bool long_mode) {
    Prefixes found;
    for (; found.count + 1 < std::min<std::size_t>(bytes.size(), max_insn_bytes); ++found.count) {
        const u8 byte = bytes[found.count];
        const bool rex = long_mode && byte >> 4 == 4;
        if (byte == 0x66)
            found.operand_size = true;
        else if (byte == 0x67)
            found.address_size = true;
        else if (byte == 0xf0)
            found.lock = true;
        else if (byte == 0xf2 || byte == 0xf3)
            found.repeat = byte == 0xf3 ? Repeat::WhileEqual : Repeat::WhileUnequal;
        else if ((byte & 0xfe) == 0x64)
            found.segment = byte == 0x64 ? Fs : Gs;
        else if ((byte & 0xe7) == 0x26)
            found.segment = long_mode ? found.segment : static_cast<SegmentId>(byte >> 3 & 3);
        else if (!rex)
            break;
        found.rex = rex ? byte : 0; // it counts only directly before the opcode
    }
    // Outside 64-bit mode, these are LES and LDS unless a register would be their operand.
    const auto rest = bytes.subspan(found.count);
    found.vex = rest.size() > 2 && (rest[0] & 0xfe) == 0xc4 && (long_mode || rest[1] >= 0xc0);
    found.vex_w = found.vex && long_mode && rest[0] == 0xc4 && rest[2] & 0x80;
    return found;
}

Stripped without_idle_prefixes(std::span<const u8> bytes, const Prefixes& prefixes) {
    const auto rest =
        bytes.first(std::min<std::size_t>(bytes.size(), max_insn_bytes)).subspan(prefixes.count);
    const auto at = [&](std::size_t n) { return n < rest.size() ? rest[n] : u8{0}; };
    const bool f3 = prefixes.repeat == Repeat::WhileEqual;
    const bool escaped = at(0) == 0x0f;
    const bool counts_bits = escaped && (at(1) == 0xb8 || at(1) == 0xbc || at(1) == 0xbd);
    const bool crc_or_movbe = escaped && at(1) == 0x38 && at(2) >> 1 == 0xf0 >> 1;
    // Reserved hints, MPX among them, which do nothing here. CET's are known to Capstone.
    const bool hint = escaped && at(1) >> 3 == 3 && !(at(1) == 0x1e && f3 && at(2) >> 3 == 0x19) &&
                      !(at(1) == 0x1e && f3 && at(2) >> 1 == 0xfa >> 1) &&
                      (at(1) != 0x18 || at(2) >= 0xc0) && (at(1) != 0x1c || at(2) >= 0xc0);
    const bool plain = !escaped || hint || takes_no_mandatory_prefix(at(1));

    const bool pause = at(0) == 0x90 && f3 && !(prefixes.rex & 1);
    const bool keeps_repeat =
        prefixes.repeat != Repeat::None && (pause || (counts_bits ? f3 : !plain));
    // On integer instructions 66 is a size, which REX.W overrides. On the rest F2 and F3 do.
    const bool is_size = plain || counts_bits || crc_or_movbe;
    const bool keeps_66 = prefixes.operand_size && !(is_size ? prefixes.rex_w() : keeps_repeat);

    Stripped stripped;
    const auto keep = [&](bool wanted, u8 byte) {
        if (wanted) stripped.bytes[stripped.size++] = byte;
    };
    keep(prefixes.address_size, 0x67);
    keep(keeps_66 && !pause, 0x66);
    keep(keeps_repeat, f3 ? 0xf3 : 0xf2);
    keep(prefixes.rex != 0 && !pause, prefixes.rex);
    stripped.has_selector =
        escaped && !counts_bits && at(1) != 0x1e && (keeps_repeat || (keeps_66 && !is_size));
    stripped.dropped = prefixes.count - stripped.size;
    for (const u8 byte : rest) keep(true, byte);
    const std::size_t opcode = prefixes.count - stripped.dropped;
    if (prefixes.vex_w && opcode + 3 < stripped.size && is_known_only_without_w(at(1) & 31, at(3)))
        stripped.bytes[opcode + 2] &= 0x7f;
    if (hint) {
        stripped.bytes[opcode + 1] = 0x1f;
        if (opcode + 2 < stripped.size) stripped.bytes[opcode + 2] &= 0xc7;
    }
    return stripped;
}

} // namespace wp::x86
