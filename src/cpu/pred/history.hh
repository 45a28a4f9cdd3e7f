#pragma once

#include <array>
#include <bit>

#include "base/archive.hh"
#include "cpu/pred/policy.hh"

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
    // The youngest so many bits.
    struct Window {
        explicit Window(unsigned bits = 1)
            : last_word((bits - 1) / 64), mask(low_bits((bits - 1) % 64 + 1)) {}

        unsigned last_word;
        u64 mask;
    };

    explicit History(unsigned bits) : last_word_((std::max(bits, 1U) - 1) / 64) {}

    void record(u16 footprint) {
        for (u64 n = last_word_; n > 0; --n) words_[n] = words_[n] << 2 | words_[n - 1] >> 62;
        words_[0] = words_[0] << 2 ^ footprint;
    }

    // Mixes the bits in `window` with `seed`. The vendors' own hashes are not public.
    [[gnu::always_inline]] u64 hash(Window window, u64 seed) const {
        u64 folded = words_[window.last_word] & window.mask;
        for (unsigned n = window.last_word; n > 0; --n)
            folded = std::rotl(folded, 23) + words_[n - 1];
        const u128 product = u128{folded ^ seed * 0xd6e8feb86659fd93} * 0x9e3779b97f4a7c15;
        return static_cast<u64>(product) ^ static_cast<u64>(product >> 64);
    }

    HistoryBits& bits() { return words_; }
    void serialize(const Archive& archive) { archive.field("history", words_); }

private:
    HistoryBits words_{};
    u64 last_word_;
};

} // namespace wp::pred
