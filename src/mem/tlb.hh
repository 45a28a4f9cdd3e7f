#pragma once

#include "base/lru_sets.hh"
#include "base/params.hh"
#include "base/stats.hh"

namespace wp {

// Whose translations a lookup may see. A flush hands out a fresh number instead of searching, so
// dead entries linger until they age out and the TLB seems slightly smaller than it is.
struct TlbContext {
    u32 local = 0;  // one thread's use of one PCID
    u32 global = 0; // that thread's global pages
};

// A modelled TLB: it decides only how long a translation takes.
class Tlb {
public:
    static constexpr unsigned large_page_bits = 21;

    struct Entry {
        u64 page = ~u64{0}; // from key()
        u32 context = 0;
        u32 frame = 0; // the first of the page
        Cycle arrives = 0;

        bool large() const { return page >> 63 != 0; }
        PhysAddr translate(VirtAddr address) const {
            return PhysAddr{(u64{frame} << page_bits) +
                            (address & low_bits(large() ? large_page_bits : page_bits))};
        }
    };

    static u64 key(VirtAddr address, bool large) {
        return large ? address >> large_page_bits | bit(63) : address >> page_bits;
    }

    Tlb(const Params& params, const std::string& name, const StatGroup& stats)
        : accesses_(stats, "accesses", "lookups, wrong paths included"),
          misses_(stats, "misses", "misses, wrong paths included"),
          entries_(params[name + ".entries"], params.count(name + ".ways")) {}

    // Both page sizes share the entries. Real first-level TLBs keep large pages apart.
    [[gnu::always_inline]] const Entry* access(VirtAddr address, TlbContext context) {
        ++accesses_;
        const u64 small = key(address, false);
        if (const Entry* entry = entries_.touch(small, Is{small, context})) [[likely]]
            return entry;
        const u64 large = key(address, true);
        const Entry* entry = entries_.touch(large, Is{large, context});
        if (!entry) ++misses_;
        return entry;
    }

    void fill(const Entry& entry) { entries_.insert(entry.page, entry); }

    void invalidate(VirtAddr address, TlbContext context) {
        for (const u64 page : {key(address, false), key(address, true)})
            entries_.erase(page, Is{page, context});
    }

    void serialize(const Archive& archive, const std::string& name) {
        entries_.serialize(archive, name);
    }

private:
    struct Is {
        u64 page;
        TlbContext context;
        bool operator()(const Entry& entry) const {
            return entry.page == page &&
                   (entry.context == context.local || entry.context == context.global);
        }
    };

    Counter accesses_;
    Counter misses_;
    LruSets<Entry> entries_;
};

} // namespace wp
