#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <vector>

#include "base/archive.hh"
#include "base/host.hh"

namespace wp {

// Set-associative storage with true LRU replacement. An entry stays in its slot, and a table of
// hints remembers which that is, so the usual hit costs one comparison however many ways there are.
// A key's hint is chosen by `HintBits` of its bits, from bit `HintShift` on.
template <class Entry, unsigned HintBits = 10, unsigned HintShift = 0> class LruSets {
public:
    static constexpr u64 no_key = ~u64{0};

    struct Slot : Entry {
        u64 key = no_key;
        u64 used = 0;
    };

    LruSets(u64 entries, unsigned ways)
        : ways_(ways), sets_(std::max<u64>(1, entries / ways)),
          power_of_two_(std::has_single_bit(sets_)), slots_(sets_ * ways),
          digests_(slots_.size() + 16), way_mask_(low_bits(ways)) {
        hints_.fill(slots_.data());
    }
    LruSets(const LruSets&) = delete;
    LruSets& operator=(const LruSets&) = delete;

    u64 sets() const { return sets_; }
    unsigned ways() const { return ways_; }
    // Empty slots hold a default-constructed Entry.
    std::span<Slot> set(u64 index) { return {&slots_[first_of(index)], ways_}; }

    // Finds an entry and makes it the most recent. A key belongs to one set, which `index` picks.
    [[gnu::always_inline]] Entry* touch(u64 index, u64 key) {
        Slot& slot = hinted(key);
        if (slot.key == key) [[likely]]
            return use(slot);
        return search(index, key, key);
    }

    // The same without the hints, for a large table in which many lookups miss.
    [[gnu::always_inline]] Entry* touch_directly(u64 index, u64 key) {
        const u32 slot = find(index, key);
        return slot == nowhere ? nullptr : use(slots_[slot]);
    }

    // Goes by the hints alone, so that a miss is quick too. Now and then it overlooks an entry.
    [[gnu::always_inline]] Entry* recall(u64 key) {
        Slot& slot = hinted(key);
        return slot.key == key ? use(slot) : nullptr;
    }

    // The parts of touch(), for entries that several keys can find.
    [[gnu::always_inline]] Slot& hinted(u64 hint) { return *hint_for(hint); }
    [[gnu::always_inline]] Entry* use(Slot& slot) {
        slot.used = ++uses_;
        return &slot;
    }
    [[gnu::noinline]] Entry* search(u64 index, u64 key, u64 hint) {
        const u32 slot = find(index, key);
        return slot == nowhere ? nullptr : use(*(hint_for(hint) = &slots_[slot]));
    }

    Entry* peek(u64 index, u64 key) {
        const u32 slot = find(index, key);
        return slot == nowhere ? nullptr : &slots_[slot];
    }

    // The key must not be there yet. Returns what made room, whose key may be `no_key`.
    Slot insert(u64 index, u64 key, const Entry& entry) {
        const u32 first = first_of(index);
        u32 slot = first;
        u64 oldest = slots_[first].used;
        for (u32 other = first + 1; other < first + ways_; ++other) {
            const u64 used = slots_[other].used;
            slot = used < oldest ? other : slot;
            oldest = std::min(oldest, used);
        }
        hint_for(key) = &slots_[slot];
        digests_[slot] = digest(key);
        return std::exchange(slots_[slot], {entry, key, ++uses_});
    }

    void erase(u64 index, u64 key) {
        if (const u32 slot = find(index, key); slot != nowhere) slots_[slot] = {};
    }

    void serialize(const Archive& archive) {
        archive.field("slots", slots_);
        std::vector<u32> hints;
        for (const Slot* slot : hints_) hints.push_back(static_cast<u32>(slot - slots_.data()));
        archive.field("hints", hints);
        archive.field("uses", uses_);
        archive.require(std::ranges::max(hints) < slots_.size(), "hints");
        std::ranges::transform(hints, hints_.begin(), [&](u32 slot) { return &slots_[slot]; });
        std::ranges::transform(slots_, digests_.begin(), digest, &Slot::key);
    }

private:
    friend class jit::FetchCode;
    friend class jit::BranchCode;
    friend class jit::Runner;
    friend class jit::AccessCode;
    friend class jit::TimingCode;

    static constexpr u32 nowhere = ~u32{0};
    static constexpr u64 digest_mixer = 0x9e3779b97f4a7c15;
    static constexpr u64 hint_mask = low_bits(HintBits);
    static constexpr unsigned hint_shift = HintShift;

    Slot*& hint_for(u64 key) { return hints_[key >> HintShift & hint_mask]; }
    u32 first_of(u64 index) const {
        return static_cast<u32>((power_of_two_ ? index & (sets_ - 1) : index % sets_) * ways_);
    }
    static u8 digest(u64 key) { return static_cast<u8>(key * digest_mixer >> 56); }
    [[gnu::always_inline]] u32 find(u64 index, u64 key) const {
        const u32 first = first_of(index);
        u64 candidates = host::equal_bytes(&digests_[first], digest(key));
        for (u32 way = 16; way < ways_; way += 16)
            candidates |= u64{host::equal_bytes(&digests_[first + way], digest(key))} << way;
        for (candidates &= way_mask_; candidates != 0; candidates &= candidates - 1)
            if (const u32 slot = first + std::countr_zero(candidates); slots_[slot].key == key)
                return slot;
        return nowhere;
    }

    unsigned ways_;
    u64 sets_;
    bool power_of_two_;
    std::vector<Slot> slots_;
    std::vector<u8> digests_; // of their keys, to compare many ways at once
    u64 way_mask_;
    u64 uses_ = 0;
    std::array<Slot*, hint_mask + 1> hints_;
};

} // namespace wp
