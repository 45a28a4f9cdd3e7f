#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "base/archive.hh"

namespace wp {

// Set-associative storage with true LRU replacement. Each set is kept most recent first, so the
// usual hit costs one comparison. A default-constructed Entry matches nothing.
template <class Entry> class LruSets {
public:
    LruSets(u64 entries, unsigned ways)
        : ways_(ways), sets_(std::max<u64>(1, entries / ways)),
          power_of_two_((sets_ & (sets_ - 1)) == 0), entries_(sets_ * ways) {}

    u64 sets() const { return sets_; }
    std::span<Entry> all() { return entries_; }

    // Finds an entry and makes it the most recent.
    template <class Match> [[gnu::always_inline]] Entry* touch(u64 index, const Match& match) {
        Entry* first = set(index);
        if (match(*first)) [[likely]]
            return first;
        for (unsigned way = 1; way < ways_; ++way) {
            if (!match(first[way])) continue;
            push_front(first, way, first[way]);
            return first;
        }
        return nullptr;
    }

    template <class Match> Entry* peek(u64 index, const Match& match) {
        Entry* first = set(index);
        Entry* found = std::find_if(first, first + ways_, match);
        return found == first + ways_ ? nullptr : found;
    }

    // Returns the entry that made room.
    Entry insert(u64 index, const Entry& entry) {
        Entry* first = set(index);
        const Entry victim = first[ways_ - 1];
        push_front(first, ways_ - 1, entry);
        return victim;
    }

    template <class Match> bool erase(u64 index, const Match& match) {
        Entry* found = peek(index, match);
        if (!found) return false;
        *std::copy(found + 1, set(index) + ways_, found) = Entry{};
        return true;
    }

    void clear() { std::fill(entries_.begin(), entries_.end(), Entry{}); }
    void serialize(const Archive& archive, const std::string& name) {
        archive.field(name, entries_);
    }

private:
    [[gnu::always_inline]] Entry* set(u64 index) {
        return &entries_[(power_of_two_ ? index & (sets_ - 1) : index % sets_) * ways_];
    }

    // A chain of swaps, which unlike a shifting loop does not compile to a call of memmove.
    static void push_front(Entry* first, unsigned last_way, Entry carried) {
        for (unsigned way = 0; way <= last_way; ++way) std::swap(carried, first[way]);
    }

    unsigned ways_;
    u64 sets_;
    bool power_of_two_;
    std::vector<Entry> entries_;
};

} // namespace wp
