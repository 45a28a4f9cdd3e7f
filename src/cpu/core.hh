#pragma once

#include "cpu/fetch_caches.hh"
#include "cpu/ports.hh"
#include "cpu/pred/predictor.hh"
#include "mem/core_caches.hh"
#include "mem/tlb.hh"

namespace wp {

// The hardware that a core's threads share.
struct Core {
    Core(const Params& params, Uncore& uncore, const StatGroup& stats)
        : caches(params, uncore, stats),
          itlb(params["itlb.entries"], params.count("itlb.ways"), stats.child("mmu.itb")),
          dtlb(params["dtlb.entries"], params.count("dtlb.ways"), stats.child("mmu.dtb")),
          stlb(params["stlb.entries"], params.count("stlb.ways"), stats.child("mmu.l2tlb")),
          walkers(params["stlb.walkers"]), predictor(params, stats), fetch_caches(params),
          strides(params["prefetch.stride_bytes"], params["prefetch.strides_ahead"]) {
        constexpr unsigned ways = 8;
        if (const u64 entries = params["itlb.second_entries"])
            second_itlb.emplace(entries, ways, stats.child("mmu.l2itb"));
    }

    void serialize(const Archive& archive) {
        caches.serialize(archive);
        itlb.serialize(archive.child("itlb"));
        dtlb.serialize(archive.child("dtlb"));
        stlb.serialize(archive.child("stlb"));
        if (second_itlb) second_itlb->serialize(archive.child("second_itlb"));
        walkers.serialize(archive, "walkers");
        predictor.serialize(archive);
        fetch_caches.serialize(archive);
        strides.serialize(archive, "strides");
        ports.serialize(archive.child("ports"));
        slots.serialize(archive.child("slots"));
        for (std::size_t n = 0; n < dividers.size(); ++n)
            dividers[n].serialize(archive, "divider" + std::to_string(n));
        archive.field("last_tlb_context", last_tlb_context);
    }

    bool shared() const { return running_threads > 1; }

    CoreCaches caches;
    Tlb itlb;
    Tlb dtlb;
    Tlb stlb;
    std::optional<Tlb> second_itlb; // without it, instructions use the STLB too
    Pool walkers;
    pred::CorePredictor predictor;
    FetchCaches fetch_caches;
    StridePrefetcher strides;
    PortCalendar ports;
    PortCalendar slots;              // of fetch and rename, booked only while threads compete
    std::array<Divider, 2> dividers; // for integers, and for floating point
    u32 last_tlb_context = 0;
    unsigned running_threads = 0;
};

} // namespace wp
