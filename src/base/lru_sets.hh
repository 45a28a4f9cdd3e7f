#pragma once

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "base/archive.hh"

namespace wp {

// Set-associative storage with true LRU replacement. An entry stays in its slot, and a table of
// hints remembers which that is, so the usual hit costs one comparison however many ways there are.
template <class Entry> class LruSets {
public:
    static constexpr u64 no_key = ~u64{0};

    struct Slot : Entry {
        u64 used = 0;
    };
    struct Evicted : Entry {
        u64 key;
    };

    LruSets(u64 entries, unsigned ways)
        : ways_(ways), sets_(std::max<u64>(1, entries / ways)),
          power_of_two_(std::has_single_bit(sets_)), keys_(sets_ * ways, no_key),
          slots_(keys_.size()),
          hints_(std::clamp<u64>(4 * std::bit_ceil(keys_.size()), 1 << 10, 1 << 14)),
          hint_mask_(hints_.size() - 1) {}

    u64 sets() const { return sets_; }
    // Empty slots hold a default-constructed Entry.
    std::span<Slot> set(u64 index) { return {&slots_[first_of(index)], ways_}; }

    // Finds an entry and makes it the most recent. A key belongs to one set, which `index` picks.
    [[gnu::always_inline]] Entry* touch(u64 index, u64 key) {
        if (Entry* entry = recall(key)) [[likely]]
            return entry;
        return search(index, key, hint_for(key));
    }

    // Goes by the hints alone, so that a miss is quick too. Now and then it overlooks an entry.
    [[gnu::always_inline]] Entry* recall(u64 key) {
        return recall(hint_for(key), [key](u64 other) { return other == key; });
    }

    // The two halves of touch(), for entries that several keys can find.
    template <class Match> [[gnu::always_inline]] Entry* recall(u64 hint, const Match& match) {
        const u32 slot = hints_[hint & hint_mask_];
        return match(keys_[slot]) ? use(slot) : nullptr;
    }
    Entry* search(u64 index, u64 key, u64 hint) {
        const u32 slot = find(index, key);
        return slot == nowhere ? nullptr : use(hints_[hint & hint_mask_] = slot);
    }

    Entry* peek(u64 index, u64 key) {
        const u32 slot = find(index, key);
        return slot == nowhere ? nullptr : &slots_[slot];
    }

    // The key must not be there yet. Returns what made room, whose key may be `no_key`.
    Evicted insert(u64 index, u64 key, const Entry& entry) {
        const u32 first = first_of(index);
        u32 slot = first;
        u64 oldest = slots_[first].used;
        for (u32 other = first + 1; other < first + ways_; ++other) {
            const u64 used = slots_[other].used;
            slot = used < oldest ? other : slot;
            oldest = std::min(oldest, used);
        }
        hints_[hint_for(key) & hint_mask_] = slot;
        return {std::exchange(slots_[slot], {entry, ++uses_}), std::exchange(keys_[slot], key)};
    }

    void erase(u64 index, u64 key) {
        const u32 slot = find(index, key);
        if (slot == nowhere) return;
        keys_[slot] = no_key;
        slots_[slot] = {};
    }

    void serialize(const Archive& archive) {
        archive.field("keys", keys_);
        archive.field("slots", slots_);
        archive.field("hints", hints_);
        archive.field("uses", uses_);
        archive.require(std::ranges::max(hints_) < keys_.size(), "hints");
    }

private:
    static constexpr u32 nowhere = ~u32{0};

    static u64 hint_for(u64 key) { return key ^ key >> 32; }
    u32 first_of(u64 index) const {
        return static_cast<u32>((power_of_two_ ? index & (sets_ - 1) : index % sets_) * ways_);
    }
    // Looks at every way, because the host cannot predict which one matches.
    u32 find(u64 index, u64 key) const {
        const u32 first = first_of(index);
        u32 found = nowhere;
        for (u32 slot = first; slot < first + ways_; ++slot)
            found = keys_[slot] == key ? slot : found;
        return found;
    }
    [[gnu::always_inline]] Entry* use(u32 slot) {
        slots_[slot].used = ++uses_;
        return &slots_[slot];
    }

    unsigned ways_;
    u64 sets_;
    bool power_of_two_;
    std::vector<u64> keys_;
    std::vector<Slot> slots_;
    std::vector<u32> hints_;
    u64 hint_mask_;
    u64 uses_ = 0;
};

} // namespace wp
