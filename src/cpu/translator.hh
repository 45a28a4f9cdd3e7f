#pragma once

#include <map>

#include "arch/x86/vm/two_stages.hh"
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
    // Those of the guests with this tag, or of all if it is 0.
    void invalidate_guest(u16 tag);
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
    struct Reads {
        Cycle time;
        Cycle squash;
    };
    Region& region_for(u64 number) { return regions_[number % regions_.size()]; }
    void read_entry(PhysAddr entry, Reads& reads);
    void walk_second_stage(const x86::TwoStageWalk::Stage& stage, Reads& reads);
    // In the place of a PCID, these stand for global pages and for the second stage.
    static constexpr u16 of_global_pages = page_size, of_second_stage = page_size + 1;
    u32& slot_of(u16 pcid);
    u32 context_of(u16 pcid);

    Core& core_;
    const Ram& ram_;
    const x86::SystemState& system_;
    StallLedger& stalls_;
    Cycle second_level_latency_;
    Cycle walk_cycles_;
    Cycle nested_walk_cycles_;
    Cycle walking_until_ = 0;
    TlbContext context_;
    // As Tlb::key_difference(), for a user's small pages and for the kernel's large, global ones.
    u64 local_key_ = 0;
    u64 kernel_key_ = 0;
    std::vector<u32> contexts_; // by PCID; 0 until used
    u32 hosts_global_ = 0;
    std::map<u32, u32> guests_contexts_; // the same, by a guest's tag and then its PCID
    std::array<Region, 32> regions_{};
    StatGroup stats_;
    Counter walks_{stats_, "mmu.walks", "page walks, wrong paths included"};
};

} // namespace wp
