#include "cpu/translator.hh"

namespace wp {

Translator::Translator(const Params& params, Core& core, const Ram& ram,
                       const x86::SystemState& system, StallLedger& stalls, const StatGroup& stats)
    : core_(core), ram_(ram), system_(system), stalls_(stalls),
      second_level_latency_(params["stlb.latency"]), walk_cycles_(params["stlb.walk_cycles"]),
      nested_walk_cycles_(params["vm.walk_cycles"]), contexts_(page_size), stats_(stats) {
    invalidate_all(true);
}

u32& Translator::slot_of(u16 pcid) {
    if (system_.guest.machine) [[unlikely]]
        return guests_contexts_[u32{system_.guest.tag} << 16 | pcid];
    return pcid == of_global_pages ? hosts_global_ : contexts_[pcid];
}

u32 Translator::context_of(u16 pcid) {
    u32& context = slot_of(pcid);
    if (context == 0) context = ++core_.last_tlb_context;
    return context;
}

void Translator::switch_address_space() {
    constexpr std::size_t most_for_guests = 4096;
    if (guests_contexts_.size() > most_for_guests) guests_contexts_.clear();
    context_.global = context_of(of_global_pages);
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
    std::optional<x86::TwoStageWalk> both;
    if (system_.guest.nesting != x86::Nesting::None) [[unlikely]]
        both = x86::walk_two_stages(ram_, system_, address);
    const x86::PageWalk walk = both ? both->result : x86::walk_page_tables(ram_, system_, address);
    const u64 number = address >> Tlb::large_page_bits;
    Region& region = region_for(number);
    // What is cached of the upper levels leads straight to the last table in RAM.
    const bool upper_levels_cached = region.number == number && region.context == context_.local;
    Reads reads{time, squash};
    for (unsigned level = upper_levels_cached && walk.levels > 0 ? walk.levels - 1 : 0;
         level < walk.levels; ++level) {
        if (both && !upper_levels_cached) walk_second_stage(both->stages[level], reads);
        read_entry(walk.entries[level], reads);
    }
    if (both && both->count > walk.levels) walk_second_stage(both->stages[walk.levels], reads);
    if (reads.time >= never) return never;
    walker = time = reads.time + walk_cycles_;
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

inline void Translator::read_entry(PhysAddr entry, Reads& reads) {
    const auto [time, squash] = reads;
    reads.time = time < squash ? core_.caches.load(entry, time, squash).ready : never;
}

// The host's upper levels share the paging-structure caches with the guest's.
void Translator::walk_second_stage(const x86::TwoStageWalk::Stage& stage, Reads& reads) {
    const x86::PageWalk& walk = stage.walk;
    const unsigned covered = Tlb::large_page_bits + (walk.large() ? 9 : 0);
    const Region wanted{(stage.address >> covered) + covered, context_of(of_second_stage)};
    Region& region = region_for(wanted.number);
    const bool cached = region.number == wanted.number && region.context == wanted.context;
    for (unsigned level = cached && walk.levels > 0 ? walk.levels - 1 : 0; level < walk.levels;
         ++level)
        read_entry(walk.entries[level], reads);
    if (walk.mapped() && reads.time < never) region = wanted;
    reads.time += nested_walk_cycles_;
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
    slot_of(pcid) = 0;
    switch_address_space();
}

void Translator::invalidate_all(bool global_too) {
    if (system_.guest.machine) {
        const u32 first = u32{system_.guest.tag} << 16;
        guests_contexts_.erase(guests_contexts_.lower_bound(first),
                               guests_contexts_.lower_bound(first + page_size));
    } else {
        std::ranges::fill(contexts_, 0);
        // A guest without a tag shares the host's.
        guests_contexts_.erase(guests_contexts_.begin(), guests_contexts_.lower_bound(1 << 16));
    }
    if (global_too) slot_of(of_global_pages) = 0;
    switch_address_space();
}

void Translator::invalidate_guest(u16 tag) {
    std::erase_if(guests_contexts_,
                  [tag](const auto& each) { return tag == 0 || each.first >> 16 == tag; });
    switch_address_space();
}

void Translator::serialize(const Archive& archive) {
    archive.field("context", context_);
    archive.field("contexts", contexts_);
    archive.field("regions", regions_);
    archive.field("walking_until", walking_until_);
    hosts_global_ = system_.guest.machine ? hosts_global_ : context_.global;
    archive.newer_field("hosts_global", hosts_global_);
    std::string pairs;
    for (const auto& [key, context] : guests_contexts_)
        pairs.append(std::bit_cast<std::array<char, 8>>(std::array{key, context}).data(), 8);
    archive.newer_field("guests_contexts", pairs);
    guests_contexts_.clear();
    for (std::size_t at = 0; at + 8 <= pairs.size(); at += 8)
        guests_contexts_[load_bytes<u32>(&pairs[at])] = load_bytes<u32>(&pairs[at + 4]);
}

} // namespace wp
