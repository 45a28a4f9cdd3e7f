#pragma once

#include <array>

#include "base/archive.hh"
#include "base/params.hh"

namespace wp::pred {

// What a taken branch leaves in the history: 16 bits drawn from its address and its target.
class Footprint {
public:
    explicit Footprint(const Params& params) {
        for (unsigned position = 0; position < 16; ++position) {
            // Bits 0 to 23 select bits of the branch, and 24 to 31 bits of the target.
            const u64 selected = params["history.footprint." + std::to_string(position)];
            for (unsigned byte = 0; byte < tables_.size(); ++byte)
                for (unsigned value = 0; value < 256; ++value)
                    if (__builtin_parityll(selected >> (8 * byte) & value))
                        tables_[byte][value] |= static_cast<u16>(1U << position);
        }
    }

    u16 operator()(VirtAddr pc, VirtAddr target) const {
        return tables_[0][pc & 255] ^ tables_[1][pc >> 8 & 255] ^ tables_[2][pc >> 16 & 255] ^
               tables_[3][target & 255];
    }

private:
    std::array<std::array<u16, 256>, 4> tables_{};
};

// The path history register. Each taken branch shifts it by two and XORs in its footprint.
class History {
public:
    static constexpr unsigned max_bits = 448;

    explicit History(unsigned bits) : last_word_((std::max(bits, 1U) - 1) / 64) {}

    void record(u16 footprint) {
        for (u64 n = last_word_; n > 0; --n) words_[n] = words_[n] << 2 | words_[n - 1] >> 62;
        words_[0] = words_[0] << 2 ^ footprint;
    }

    // Mixes the youngest `bits` bits with `seed`. The vendors' own hashes are not public.
    u64 hash(unsigned bits, u64 seed) const {
        constexpr u64 odd = 0x9e3779b97f4a7c15;
        u64 mixed = seed * odd;
        unsigned n = 0;
        for (; bits > 64; bits -= 64) mixed = fold((mixed ^ words_[n++]) * odd);
        return fold(fold(mixed ^ (words_[n] & low_bits(bits))) * odd);
    }

    void serialize(const Archive& archive) { archive.field("history", words_); }

private:
    static u64 fold(u64 value) { return value ^ value >> 32; }

    std::array<u64, max_bits / 64> words_{};
    u64 last_word_;
};

} // namespace wp::pred
