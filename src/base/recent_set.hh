#pragma once

#include <vector>

#include "base/archive.hh"

namespace wp {

// Remembers roughly the last so many keys, for structures whose only effect is on time. Four 16-bit
// tags share a word, most recent first.
class RecentSet {
public:
    explicit RecentSet(u64 entries) : sets_(std::max<u64>(1, entries / 4)) {}

    struct Place {
        u16 tag;
        u16 set;
    };
    [[gnu::always_inline]] Place place_of(u64 key) const {
        const u64 hash = key * 0x9e3779b97f4a7c15;
        return {static_cast<u16>((hash >> 16 & 0x7fff) | 1),
                static_cast<u16>((hash >> 32) * sets_.size() >> 32)};
    }
    u64* sets() { return sets_.data(); }

    // Whether the key was there. Afterwards it is.
    [[gnu::always_inline]] bool touch(u64 key) {
        constexpr u64 each = 0x0001000100010001;
        const auto [tag, index] = place_of(key);
        u64& set = sets_[index];
        const u64 equal = ~((set ^ tag * each) + 0x7fff * each) & 0x8000 * each;
        const u64 younger = low_bits(__builtin_ctzll(equal | bit(63)) & 48);
        set = (set & ~(younger << 16 | 0xffff)) | (set & younger) << 16 | tag;
        return equal != 0;
    }

    void serialize(const Archive& archive, const std::string& name) { archive.field(name, sets_); }

private:
    std::vector<u64> sets_;
};

} // namespace wp
