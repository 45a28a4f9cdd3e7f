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
    friend class jit::BranchCode;

    std::array<std::array<u16, 256>, 4> tables_{};
};

// The branch history, of one of two kinds. In Intel's, each taken branch shifts one long register
// by two and XORs in its footprint. AMD's has a bit for each conditional branch's direction, behind
// a first word with two bits of the footprint of each of the last few taken branches.
class History {
public:
    enum class Kind : u8 { Path, Directions };

    // The youngest so many bits, not counting that first word.
    struct Window {
        Window() = default;
        Window(const Params& params, const std::string& key, unsigned least_of_path = 16)
            : last_word(std::min((params.count(key) - 1) / 64 + first_word(params),
                                 last_word_of(params))),
              mask(low_bits((params.count(key) - 1) % 64 + 1)),
              first_mask(low_bits(
                  first_word(params) ? 16 + std::max(params.count(key), least_of_path) : 64)) {}

        unsigned last_word = 0;
        u64 mask = 0;       // of the last word
        u64 first_mask = 0; // of the path, which is cut to the same length
    };

    explicit History(const Params& params)
        : first_word_(first_word(params)), last_word_(last_word_of(params)),
          path_mask_(low_bits(2 * params.count("history.path_branches")) << 16),
          last_mask_(low_bits((params.count("history.bits") - 1) % 64 + 1)) {}

    bool has_directions() const { return first_word_ != 0; }

    [[gnu::always_inline]] void record_taken(u16 footprint, bool conditional) {
        if (!has_directions()) return shift_in(0, 2, footprint);
        // The branch that comes next sees the whole footprint.
        words_[0] =
            (((words_[0] & path_mask_) << 2 | (footprint & 3U) << 16) & path_mask_) | footprint;
        if (conditional) shift_in(1, 1, 1);
    }
    void record_not_taken() { shift_in(1, 1, 0); }

    // Mixes the bits in `window` with `seed`. The vendors' own hashes are not public.
    [[gnu::always_inline]] u64 hash(const Window& window, u64 seed) const {
        u64 folded = words_[window.last_word] & window.mask;
        for (unsigned n = window.last_word; n > 0; --n)
            folded = std::rotl(folded * word_mixer, 32) +
                     (words_[n - 1] & (n == 1 ? window.first_mask : ~u64{0}));
        const u128 product = u128{folded ^ seed * seed_mixer} * last_mixer;
        return static_cast<u64>(product) ^ static_cast<u64>(product >> 64);
    }

    HistoryBits& bits() { return words_; }
    // Without what has been shifted beyond its length.
    HistoryBits kept_bits() const {
        HistoryBits kept{};
        std::copy_n(words_.begin(), last_word_ + 1, kept.begin());
        kept[last_word_] &= last_mask_;
        return kept;
    }
    void serialize(const Archive& archive) { archive.field("history", words_); }

private:
    friend class jit::BranchCode;

    static constexpr u64 word_mixer = 0xbf58476d1ce4e5b9, seed_mixer = 0xd6e8feb86659fd93,
                         last_mixer = 0x9e3779b97f4a7c15;

    static unsigned first_word(const Params& params) {
        return params.choice<Kind>("history.kind") == Kind::Directions;
    }
    static unsigned last_word_of(const Params& params) {
        return (params.count("history.bits") - 1) / 64;
    }

    [[gnu::always_inline]] void shift_in(unsigned first, unsigned count, u64 bits) {
        for (u32 n = last_word_; n > first; --n)
            words_[n] = words_[n] << count | words_[n - 1] >> (64 - count);
        words_[first] = words_[first] << count ^ bits;
    }

    HistoryBits words_{};
    u32 first_word_;
    u32 last_word_;
    u64 path_mask_;
    u64 last_mask_;
};

} // namespace wp::pred
