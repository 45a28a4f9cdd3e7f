#pragma once

#include <optional>

#include "cpu/pred/btb_index.hh"
#include "cpu/pred/targets.hh"

namespace wp::pred {

// A bit for each byte of code at which the BTB may take there to be a branch, so that fetch need
// not look every byte up. It is no part of the model: a stale bit only costs a look at the BTB.
class BtbMarks {
public:
    explicit BtbMarks(const BtbIndex& index) : index_(index) {}

    // The bits of a page. Those of its first byte are the lowest, and 8 bytes may be read anywhere.
    const u8* of_page(VirtAddr pc) const { return &bits_[first_of(pc) / 8]; }

    void mark(VirtAddr pc) {
        const u32 position = first_of(pc) + (pc & page_mask);
        if (bits_[position / 8] == 0) marked_.push_back(position / 8);
        bits_[position / 8] |= bit(position % 8);
    }

    // The first marked address from `from` to before `end`, within the page.
    std::optional<VirtAddr> first(VirtAddr from, VirtAddr end) const {
        const u8* const bits = of_page(from);
        const VirtAddr page = from & ~page_mask;
        const u64 stop = std::min(end - page, page_size);
        for (u64 at = from - page; at < stop; at += 56) {
            const u64 found = load_bytes<u64>(bits + at / 8) >> at % 8 &
                              low_bits(static_cast<unsigned>(std::min<u64>(stop - at, 56)));
            if (found) return page + at + std::countr_zero(found);
        }
        return std::nullopt;
    }

    void note_stale(TargetTable& btb) {
        constexpr unsigned patience = 64;
        if (++stale_ % patience == 0) renew(btb);
    }
    void renew(TargetTable& btb) {
        for (const u32 byte : marked_) bits_[byte] = 0;
        marked_.clear();
        btb.for_each_valid([this](const Entry& entry) { mark(entry.trainer()); });
    }

private:
    u32 first_of(VirtAddr pc) const { return u32{index_.page_class(pc)} << page_bits; }

    const BtbIndex& index_;
    host::ZeroTable<u8> bits_{bit(BtbIndex::page_class_bits + page_bits) / 8 + sizeof(u64)};
    std::vector<u32> marked_; // the bytes of `bits_` that are not zero
    unsigned stale_ = 0;
};

} // namespace wp::pred
