#pragma once

#include "cpu/fetch_caches.hh"
#include "cpu/ports.hh"
#include "cpu/pred/predictor.hh"
#include "mem/hierarchy.hh"
#include "mem/tlb.hh"

namespace wp {

// The hardware that a core's threads share.
struct Core {
    Core(const Params& params, Uncore& uncore, const StatGroup& stats)
        : caches(params, uncore, stats), itlb(params, "itlb", stats.child("mmu.itb")),
          dtlb(params, "dtlb", stats.child("mmu.dtb")),
          stlb(params, "stlb", stats.child("mmu.l2tlb")), predictor(params, stats),
          fetch_caches(params, stats) {}

    void serialize(const Archive& archive) {
        caches.serialize(archive);
        itlb.serialize(archive, "itlb");
        dtlb.serialize(archive, "dtlb");
        stlb.serialize(archive, "stlb");
        predictor.serialize(archive);
        fetch_caches.serialize(archive);
        ports.serialize(archive, "ports");
        front_end.serialize(archive, "front_end");
        archive.field("divider_free", divider_free);
        archive.field("last_tlb_context", last_tlb_context);
    }

    CoreCaches caches;
    Tlb itlb;
    Tlb dtlb;
    Tlb stlb;
    pred::CorePredictor predictor;
    FetchCaches fetch_caches;
    PortCalendar ports;
    PortCalendar front_end; // fetch and rename slots, booked only while threads compete
    Cycle divider_free = 0;
    u32 last_tlb_context = 0;
    unsigned running_threads = 0;
};

} // namespace wp
