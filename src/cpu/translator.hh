#pragma once

#include "arch/x86/paging.hh"
#include "cpu/core.hh"
#include "cpu/stalls.hh"

namespace wp {

// How long one thread's address translations take: two TLB levels, then a walk through the caches.
// Each returns the cycle at which it is done, or `never` if a squash comes first.
class Translator {
public:
    Translator(const Params& params, Core& core, const Ram& ram, const x86::SystemState& system,
               StallLedger& stalls, const StatGroup& stats);

    [[gnu::always_inline]] Cycle data(VirtAddr address, Cycle issued, Cycle squash,
                                      Tlb::Use use = Tlb::Use::Load) {
        return translate(core_.dtlb, core_.stlb, address, issued, squash, use);
    }
    Cycle code(VirtAddr address, Cycle issued, Cycle squash) {
        return translate(core_.itlb, core_.second_itlb ? *core_.second_itlb : core_.stlb, address,
                         issued, squash, Tlb::Use::StoreOrFetch);
    }
    // Whether the DTLB could answer at once. This changes nothing.
    bool has_ready(VirtAddr address, Cycle now) {
        const Tlb::Entry* entry = core_.dtlb.peek(address, context_);
        return entry && entry->arrives <= now;
    }
    // Where an address lies, if it is RAM that the running code may read.
    std::optional<PhysAddr> readable(VirtAddr address) const;

    void switch_address_space();
    void invalidate_page(VirtAddr address, u16 pcid);
    void invalidate_pcid(u16 pcid);
    void invalidate_all(bool global_too);
    void serialize(const Archive& archive);

private:
    friend class jit::FetchCode;
    friend class jit::AccessCode;

    // Remembers which 2 MiB regions have their upper levels in the paging-structure caches.
    struct Region {
        u64 number = 0;
        u64 context = 0;
    };

    [[gnu::always_inline]] Cycle translate(Tlb& first, Tlb& second, VirtAddr address, Cycle issued,
                                           Cycle squash, Tlb::Use use) {
        if (Tlb::Entry* entry = first.access(address, context_, use)) [[likely]]
            return entry->arrives <= issued ? issued : entry->ready(issued);
        return refill(first, second, address, issued, squash, use);
    }
    Cycle refill(Tlb& first, Tlb& second, VirtAddr address, Cycle issued, Cycle squash,
                 Tlb::Use use);
    u32 context_of(u16 pcid);

    Core& core_;
    const Ram& ram_;
    const x86::SystemState& system_;
    StallLedger& stalls_;
    Cycle second_level_latency_;
    Cycle walk_cycles_;
    Cycle walking_until_ = 0;
    TlbContext context_;
    // As Tlb::key_difference(), for a user's small pages and for the kernel's large, global ones.
    u64 local_key_ = 0;
    u64 kernel_key_ = 0;
    std::vector<u32> contexts_; // by PCID; 0 until used
    std::array<Region, 32> regions_{};
    Counter walks_;
};

} // namespace wp
