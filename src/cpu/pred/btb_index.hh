#pragma once

#include <array>
#include <bit>
#include <vector>

#include "cpu/pred/policy.hh"

namespace wp::pred {

// Where the BTB keeps the branch at an address. It sees some address bits only as the XOR of a
// group, a fold, which stands in the place of the group's lowest bit. Of what it sees, the lowest
// bits are the branch's offset, the next name the set, and the tag has the offset and the rest.
class BtbIndex {
public:
    explicit BtbIndex(const Params& params) {
        const u64 visible = low_bits(params.count("btb.address_bits"));
        std::vector<u64> folds;
        u64 alone = visible;
        for (unsigned n = 0; n < params.count("btb.folds"); ++n) {
            const u64 fold = params["btb.folds." + std::to_string(n)] & visible;
            if (fold) folds.push_back(fold);
            alone &= ~fold;
        }
        for (; alone != 0; alone &= alone - 1) folds.push_back(alone & -alone);
        std::ranges::stable_sort(folds, {}, [](u64 fold) { return std::countr_zero(fold); });
        folds.resize(std::min<std::size_t>(folds.size(), 64));

        // All of this is linear, so an address's bytes can be looked up one by one.
        for (unsigned position = 0; position < 64; ++position) {
            u64 seen = 0;
            for (std::size_t n = 0; n < folds.size(); ++n) seen |= (folds[n] >> position & 1) << n;
            const Key key = key_of(seen, params);
            const auto page = static_cast<u16>(folded(seen >> page_bits, page_class_bits) &
                                               low_bits(page_class_bits));
            for (unsigned value = 0; value < 256; ++value) {
                if (!(value >> position % 8 & 1)) continue;
                keys_[position / 8][value] ^= std::bit_cast<u64>(key);
                pages_[position / 8][value] ^= page;
            }
        }
    }

    [[gnu::always_inline]] Key operator()(VirtAddr pc) const {
        return std::bit_cast<Key>(combine(keys_, pc));
    }

    // Pages that the BTB cannot tell apart have the same class.
    static constexpr unsigned page_class_bits = 12;
    u16 page_class(VirtAddr pc) const { return combine(pages_, pc); }

private:
    template <class T> using Tables = std::array<std::array<T, 256>, 8>;

    template <class T> static T combine(const Tables<T>& tables, VirtAddr pc) {
        T all = 0;
#pragma GCC unroll 8
        for (unsigned byte = 0; byte < 8; ++byte) all ^= tables[byte][pc >> 8 * byte & 255];
        return all;
    }

    // XORs what lies beyond the low `bits` into them.
    static u64 folded(u64 value, unsigned bits) {
        for (u64 rest = value; (rest >>= bits) != 0;) value ^= rest;
        return value;
    }

    static Key key_of(u64 seen, const Params& params) {
        const unsigned offset_bits = params.count("btb.offset_bits");
        const unsigned tag_bits = params.count("btb.tag_bits");
        const unsigned set_bits = std::countr_zero(params["btb.entries"] / params["btb.ways"]);
        const u64 tag =
            folded(seen >> (offset_bits + set_bits) << offset_bits | (seen & low_bits(offset_bits)),
                   tag_bits);
        const u64 mixed = params.flag("btb.hashes_index") ? tag & low_bits(tag_bits) : 0;
        return {static_cast<u32>((seen ^ mixed) >> offset_bits), static_cast<u32>(tag)};
    }

    Tables<u64> keys_{};
    Tables<u16> pages_{};
};

} // namespace wp::pred
