#include "cpu/translator.hh"

namespace wp {

Translator::Translator(const Params& params, Core& core, const Ram& ram,
                       const x86::SystemState& system, StallLedger& stalls, const StatGroup& stats)
    : core_(core), ram_(ram), system_(system), stalls_(stalls),
      second_level_latency_(params["stlb.latency"]), contexts_(page_size),
      walks_(stats, "mmu.walks", "page walks, wrong paths included") {
    invalidate_all(true);
}

u32 Translator::context_of(u16 pcid) {
    if (contexts_[pcid] == 0) contexts_[pcid] = ++core_.last_tlb_context;
    return contexts_[pcid];
}

// Any number of walks may overlap here, so code that misses the TLBs everywhere runs too fast.
Translator::Result Translator::refill(Tlb& first_level, VirtAddr address, Cycle issued,
                                      Cycle squash) {
    Cycle time = issued + second_level_latency_;
    if (const Tlb::Entry* found = core_.stlb.access(address, context_)) {
        Tlb::Entry entry = *found;
        entry.arrives = std::max(entry.arrives, time);
        first_level.fill(entry);
        return {entry.translate(address), entry.arrives};
    }

    ++walks_;
    const x86::PageWalk walk = x86::walk_page_tables(ram_, system_, address);
    const u64 number = address >> Tlb::large_page_bits;
    Region& region = regions_[number % regions_.size()];
    const bool upper_levels_cached = region.number == number && region.context == context_.local;
    for (unsigned level = upper_levels_cached && walk.levels > 0 ? walk.levels - 1 : 0;
         level < walk.levels; ++level) {
        if (time >= squash) return {PhysAddr{}, never};
        time = core_.caches.load(walk.entries[level], time, squash);
    }
    if (!walk.mapped() || time >= never) return {PhysAddr{}, never};

    if (squash >= never && time > walking_until_) {
        stalls_.charge(Stall::Tlb, system_.user(), time - std::max(issued, walking_until_));
        walking_until_ = time;
    }
    region = {number, context_.local};
    const u64 frame = walk.address.frame() & ~low_bits(walk.large() ? 9 : 0);
    const Tlb::Entry entry{Tlb::key(address, walk.large()),
                           walk.global ? context_.global : context_.local, static_cast<u32>(frame),
                           time};
    core_.stlb.fill(entry);
    first_level.fill(entry);
    return {walk.address, time};
}

void Translator::invalidate_page(VirtAddr address, u16 pcid) {
    for (Tlb* tlb : {&core_.itlb, &core_.dtlb, &core_.stlb})
        tlb->invalidate(address, {context_of(pcid), context_.global});
    regions_.fill({});
}

void Translator::invalidate_pcid(u16 pcid) {
    contexts_[pcid] = 0;
    switch_address_space();
}

void Translator::invalidate_all(bool global_too) {
    std::ranges::fill(contexts_, 0);
    if (global_too) context_.global = ++core_.last_tlb_context;
    switch_address_space();
}

void Translator::serialize(const Archive& archive) {
    archive.field("context", context_);
    archive.field("contexts", contexts_);
    archive.field("regions", regions_);
    archive.newer_field("walking_until", walking_until_);
}

} // namespace wp
