#pragma once

#include "mem/prefetchers.hh"
#include "mem/uncore.hh"

namespace wp {

// One core's private caches, shared by its hardware threads.
class CoreCaches final : public Snooper {
public:
    struct Loaded {
        Cycle ready;
        bool novel; // it missed, or was the first to use a prefetched line
    };

    CoreCaches(const Params& params, Uncore& uncore, const StatGroup& stats);

    // When the data can be used. A miss that cannot start before `squash` leaves no trace, and is
    // never ready.
    [[gnu::always_inline]] Loaded load(PhysAddr address, Cycle issued, Cycle squash = never) {
        Cache::Line* line = l1d_.access(address.line());
        const Cycle soonest = issued + l1d_.latency;
        if (line && line->arrives <= soonest && !line->prefetched) [[likely]]
            return {soonest, false};
        return load_slowly(line, address.line(), issued, squash);
    }

    // The cycle from which the line can be written. It is dirty afterwards.
    [[gnu::always_inline]] Cycle own(PhysAddr address, Cycle issued) {
        Cache::Line* line = l1d_.access(address.line());
        if (!line || !line->exclusive || line->prefetched) [[unlikely]]
            return own_slowly(line, address.line(), issued);
        line->dirty = true;
        return std::max(issued, line->arrives);
    }

    // The cycle at which fetch can go on. A hit is hidden in the front end's depth.
    [[gnu::always_inline]] Cycle fetch(PhysAddr address, Cycle issued, Cycle squash = never) {
        if (const Cache::Line* line = l1i_.access(address.line())) [[likely]]
            return std::max(issued, line->arrives);
        return fetch_miss(address.line(), issued, squash);
    }

    // A load() for a prefetch instruction, which is no demand access.
    void load_ahead(PhysAddr address, Cycle issued, Cycle squash);
    // Brings a line into the L1D if a fill buffer is free, and otherwise only into the L2.
    void prefetch(PhysAddr address, Cycle issued);
    // Returns whether any cache of any core had the line.
    bool flush(PhysAddr address, Cycle now) { return uncore_.flush(address.line(), now); }
    // A non-temporal store. Returns when its buffer has gone to DRAM.
    Cycle write_around(PhysAddr address, Cycle issued);
    // Looks without any effect.
    bool in_l1d(PhysAddr address, Cycle now) {
        const Cache::Line* line = l1d_.peek(address.line());
        return line && line->arrives <= now + l1d_.latency;
    }
    Cycle l1d_latency() const { return l1d_.latency; }
    u64 data_fills() const { return data_fills_.value(); }

    std::optional<Cache::Line> snoop(u64 number, bool invalidate) override;
    void serialize(const Archive& archive);

private:
    friend class jit::FetchCode;
    friend class jit::AccessCode;

    Loaded load_slowly(Cache::Line* line, u64 number, Cycle issued, Cycle squash);
    Cycle own_slowly(Cache::Line* line, u64 number, Cycle issued);
    Cycle miss(u64 number, Cycle issued, Cycle squash, bool write);
    void fill_l1d(u64 number, const Cache::Line& line, Cycle now);
    void follow_stream(u64 number, Cycle issued);
    Cycle fetch_miss(u64 number, Cycle issued, Cycle squash);
    Cache::Line from_l2(u64 number, Cycle issued, bool write);
    Cycle hasten_l2(Cache::Line& line, u64 number, Cycle issued);
    Cache::Line from_uncore(u64 number, Cycle issued, bool write);
    void fill_l2(u64 number, const Cache::Line& line, Cycle now);
    void prefetch_into_l2(u64 number, Cycle issued);

    Cache l1i_;
    Cache l1d_;
    Cache l2_;
    Uncore& uncore_;
    Pool fill_buffers_;
    Pool instruction_misses_;
    Pool l2_misses_;
    Link data_link_; // between the L2 and the L1D
    Link code_link_;
    Link l3_link_;
    StreamPrefetcher l1_streams_;
    StreamPrefetcher l2_streams_;
    bool fetches_pairs_;
    std::array<u64, 4> combining_{}; // lines that non-temporal stores are filling
    StatGroup stats_;
    Counter data_fills_{stats_, "dcache.fills", "lines that accesses brought into the L1D"};
    Counter l1_prefetches_{stats_, "dcache.prefetches",
                           "lines that prefetchers brought into the L1D"};
    Counter l2_prefetches_{stats_, "l2cache.prefetches",
                           "lines that prefetchers brought into the L2"};
    Counter hinted_accesses_{stats_, "dcache.SoftPFReq.accesses::total",
                             "accesses of prefetch instructions"};
    Counter hinted_misses_{stats_, "dcache.SoftPFReq.misses::total",
                           "misses of prefetch instructions"};
};

} // namespace wp
