#include "cpu/translator.hh"

namespace wp {

Translator::Translator(const Params& params, Core& core, const Ram& ram,
                       const x86::SystemState& system, StallLedger& stalls, const StatGroup& stats)
    : core_(core), ram_(ram), system_(system), stalls_(stalls),
      second_level_latency_(params["stlb.latency"]), walk_cycles_(params["stlb.walk_cycles"]),
      contexts_(page_size), walks_(stats, "mmu.walks", "page walks, wrong paths included") {
    invalidate_all(true);
}

u32 Translator::context_of(u16 pcid) {
    if (contexts_[pcid] == 0) contexts_[pcid] = ++core_.last_tlb_context;
    return contexts_[pcid];
}

void Translator::switch_address_space() {
    context_.local = context_of(system_.pcid());
    local_key_ = Tlb::key_difference(0, false, context_.local);
    kernel_key_ = Tlb::key_difference(~VirtAddr{0}, true, context_.global);
}

Cycle Translator::refill(Tlb& first, Tlb& second, VirtAddr address, Cycle issued, Cycle squash,
                         Tlb::Use use) {
    Cycle time = issued + second_level_latency_;
    const auto arriving = [&](bool large, bool global) {
        return Tlb::Entry{time, static_cast<u32>(time - issued), large, global};
    };
    if (Tlb::Entry* found = second.access(address, context_, use)) {
        time = std::max(time, found->ready(issued));
        first.fill(address, context_, arriving(found->large, found->global));
        return time;
    }

    Cycle& walker = core_.walkers.best_for(time);
    time = std::max(time, walker);
    if (time >= squash) return never;
    ++walks_;
    const x86::PageWalk walk = x86::walk_page_tables(ram_, system_, address);
    const u64 number = address >> Tlb::large_page_bits;
    Region& region = regions_[number % regions_.size()];
    const bool upper_levels_cached = region.number == number && region.context == context_.local;
    for (unsigned level = upper_levels_cached && walk.levels > 0 ? walk.levels - 1 : 0;
         level < walk.levels; ++level) {
        time = time < squash ? core_.caches.load(walk.entries[level], time, squash).ready : never;
        if (time >= never) return never;
    }
    walker = time += walk_cycles_;
    if (squash >= never && time > walking_until_) {
        stalls_.charge(Stall::Tlb, system_.user(), time - std::max(issued, walking_until_));
        walking_until_ = time;
    }
    if (!walk.mapped()) return time;
    region = {number, context_.local};
    for (Tlb* tlb : {&second, &first})
        tlb->fill(address, context_, arriving(walk.large(), walk.global));
    return time;
}

std::optional<PhysAddr> Translator::readable(VirtAddr address) const {
    const x86::PageWalk walk = x86::walk_page_tables(ram_, system_, address);
    const auto rights = system_.user() ? x86::Rights::User : x86::Rights::Kernel;
    const bool allowed = x86::canonical(address) && ram_.holds(walk.address) &&
                         x86::permits(walk, system_, x86::Access::Read, rights);
    return allowed ? std::optional{walk.address} : std::nullopt;
}

void Translator::invalidate_page(VirtAddr address, u16 pcid) {
    const TlbContext context{context_of(pcid), context_.global};
    for (Tlb* tlb : {&core_.itlb, &core_.dtlb, &core_.stlb}) tlb->invalidate(address, context);
    if (core_.second_itlb) core_.second_itlb->invalidate(address, context);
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
    archive.field("walking_until", walking_until_);
}

} // namespace wp
