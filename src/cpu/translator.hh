#pragma once

#include "arch/x86/paging.hh"
#include "cpu/core.hh"
#include "cpu/stalls.hh"

namespace wp {

// How long one thread's address translations take: two TLB levels, then a walk through the caches.
class Translator {
public:
    struct Result {
        PhysAddr address;
        Cycle ready; // `never` if there is no mapping, or a squash comes first
    };

    Translator(const Params& params, Core& core, const Ram& ram, const x86::SystemState& system,
               StallLedger& stalls, const StatGroup& stats);

    [[gnu::always_inline]] Result translate(Tlb& first_level, VirtAddr address, Cycle issued,
                                            Cycle squash) {
        if (const Tlb::Entry* entry = first_level.access(address, context_)) [[likely]]
            return {entry->translate(address), std::max(issued, entry->arrives)};
        return refill(first_level, address, issued, squash);
    }

    void switch_address_space() { context_.local = context_of(system_.pcid()); }
    void invalidate_page(VirtAddr address, u16 pcid);
    void invalidate_pcid(u16 pcid);
    void invalidate_all(bool global_too);
    void serialize(const Archive& archive);

private:
    // Remembers which 2 MiB regions have their upper levels in the paging-structure caches.
    struct Region {
        u64 number = 0;
        u64 context = 0;
    };

    Result refill(Tlb& first_level, VirtAddr address, Cycle issued, Cycle squash);
    u32 context_of(u16 pcid);

    Core& core_;
    const Ram& ram_;
    const x86::SystemState& system_;
    StallLedger& stalls_;
    Cycle second_level_latency_;
    Cycle walking_until_ = 0;
    TlbContext context_;
    std::vector<u32> contexts_; // by PCID; 0 until used
    std::array<Region, 32> regions_{};
    Counter walks_;
};

} // namespace wp
