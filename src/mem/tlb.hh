#pragma once

#include "base/lru_sets.hh"
#include "base/stats.hh"

namespace wp {

// Whose translations a lookup may see. A flush hands out a fresh number instead of searching, so
// dead entries linger until they age out and the TLB seems slightly smaller than it is.
struct TlbContext {
    u32 local = 0;  // one thread's use of one PCID
    u32 global = 0; // that thread's global pages
};

// A modelled TLB: it decides only how long a translation takes. Both page sizes share the entries,
// whereas real first-level TLBs keep large pages apart.
class Tlb {
public:
    static constexpr unsigned large_page_bits = 21;

    // What a lookup is counted as. gem5's x86 TLBs count a fetch among the writes.
    enum class Use : u8 { Load, StoreOrFetch };

    struct Entry {
        Cycle arrives = 0;
        u32 delay = 0; // from the request to then
        bool large = false;
        bool global = false;

        auto bools() const { return std::tie(large, global); }

        // A request that is earlier in time than the one that made the entry is the real first.
        Cycle ready(Cycle issued) {
            return std::max(issued, arrives = std::min(arrives, issued + delay));
        }
    };

    Tlb(u64 entries, unsigned ways, const StatGroup& stats)
        : accesses_{{stats, "rdAccesses", "lookups for loads"},
                    {stats, "wrAccesses", "lookups for stores and fetches"}},
          misses_{{stats, "rdMisses", "misses of loads"},
                  {stats, "wrMisses", "misses of stores and fetches"}},
          entries_(entries, ways) {
        stats.add_sum("accesses", "lookups, wrong paths included",
                      {&accesses_[0].value(), &accesses_[1].value()});
        stats.add_sum("misses", "misses, wrong paths included",
                      {&misses_[0].value(), &misses_[1].value()});
    }

    [[gnu::always_inline]] Entry* access(VirtAddr address, TlbContext context, Use use) {
        ++accesses_[static_cast<u8>(use)];
        auto& slot = entries_.hinted(address >> page_bits);
        if (slot.key == key(address, false, context.local)) [[likely]]
            return entries_.use(slot);
        return search(address, context, use);
    }

    const Entry* peek(VirtAddr address, TlbContext context) {
        for (const bool large : {false, true})
            for (const u32 owner : {context.local, context.global})
                if (const Entry* entry =
                        entries_.peek(index(address, large), key(address, large, owner)))
                    return entry;
        return nullptr;
    }

    void fill(VirtAddr address, TlbContext context, const Entry& entry) {
        entries_.insert(index(address, entry.large),
                        key(address, entry.large, entry.global ? context.global : context.local),
                        entry);
    }

    void invalidate(VirtAddr address, TlbContext context) {
        for (const bool large : {false, true})
            for (const u32 owner : {context.local, context.global})
                entries_.erase(index(address, large), key(address, large, owner));
    }

    // What turns a page's signed number into its key, if the page is in the same half as `address`.
    static u64 key_difference(VirtAddr address, bool large, u32 context) {
        return key(address, large, context) ^
               static_cast<u64>(static_cast<i64>(address) >> (large ? large_page_bits : page_bits));
    }

    void serialize(const Archive& archive) { entries_.serialize(archive); }

private:
    friend class jit::FetchCode;
    friend class jit::AccessCode;

    static constexpr unsigned page_number_bits = 36, context_shift = page_number_bits + 1;

    const u64& accesses(Use use) const { return accesses_[static_cast<u8>(use)].value(); }

    static u64 index(VirtAddr address, bool large) {
        return address >> (large ? large_page_bits : page_bits);
    }
    static u64 key(VirtAddr address, bool large, u32 context) {
        return (index(address, large) & low_bits(page_number_bits)) |
               u64{large} << page_number_bits | u64{context} << context_shift;
    }

    [[gnu::noinline]] Entry* search(VirtAddr address, TlbContext context, Use use) {
        auto& slot = entries_.hinted(address >> page_bits);
        if (slot.key == key(address, true, context.global) ||
            slot.key == key(address, false, context.global) ||
            slot.key == key(address, true, context.local))
            return entries_.use(slot);
        for (const bool large : {false, true})
            for (const u32 owner : {context.local, context.global})
                if (Entry* entry = entries_.search(
                        index(address, large), key(address, large, owner), address >> page_bits))
                    return entry;
        ++misses_[static_cast<u8>(use)];
        return nullptr;
    }

    Counter accesses_[2]; // by Use
    Counter misses_[2];
    LruSets<Entry> entries_;
};

} // namespace wp
