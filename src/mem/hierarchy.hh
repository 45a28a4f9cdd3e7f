#pragma once

#include <array>

#include "mem/cache.hh"

namespace wp {

class CoreCaches;

// What the cores share: a last-level cache, if there is one, and DRAM behind it.
class Uncore {
public:
    Uncore(const Params& params, const StatGroup& stats);

    void attach(CoreCaches& core) { cores_.push_back(&core); }
    // Brings a line to `asker`, taking it from the other cores if it is to be written.
    Cache::Line fetch(const CoreCaches& asker, u32 number, Cycle issued, bool write);
    // Removes a line from every cache of every core.
    void flush(u32 number);
    void serialize(const Archive& archive);

private:
    Cache l3_;
    bool present_;
    bool inclusive_;
    Cycle dram_latency_;
    Cycle dram_line_cycles_;
    Cycle snoop_latency_;
    // Lines requested in recent windows of time, which is what limits DRAM bandwidth.
    struct Window {
        Cycle start = 0;
        Cycle busy = 0;
    };
    std::array<Window, 256> dram_windows_{};
    std::vector<CoreCaches*> cores_;
    Counter snoop_hits_;

    Cycle read_dram(Cycle issued);
};

// One core's private caches, shared by its hardware threads.
class CoreCaches {
public:
    CoreCaches(const Params& params, Uncore& uncore, const StatGroup& stats);

    // The cycle at which the data can be used. A miss that cannot start before `squash` leaves no
    // trace and returns `never`.
    [[gnu::always_inline]] Cycle load(PhysAddr address, Cycle issued, Cycle squash = never) {
        if (const Cache::Line* line = l1d_.access(number_of(address))) [[likely]]
            return std::max(issued + l1d_.latency, line->arrives);
        return miss(number_of(address), issued, squash, false);
    }

    // The cycle from which the line can be written.
    [[gnu::always_inline]] Cycle own(PhysAddr address, Cycle issued) {
        Cache::Line* line = l1d_.access(number_of(address));
        if (!line) return miss(number_of(address), issued, never, true);
        if (!line->exclusive) [[unlikely]]
            return upgrade(number_of(address), issued);
        return std::max(issued, line->arrives);
    }

    // The cycle at which fetch can go on. A hit is hidden in the front end's depth.
    [[gnu::always_inline]] Cycle fetch(PhysAddr address, Cycle issued) {
        if (const Cache::Line* line = l1i_.access(number_of(address))) [[likely]]
            return std::max(issued, line->arrives);
        return fetch_miss(number_of(address), issued);
    }

    void flush(PhysAddr address) { uncore_.flush(number_of(address)); }
    bool in_l1d(PhysAddr address) { return l1d_.peek(number_of(address)) != nullptr; }
    u64 data_fills() const { return data_fills_.value(); }

    // Another core wants the line. Returns this core's copy as it was, if it had one.
    Cache::Line snoop(u32 number, bool invalidate);
    void serialize(const Archive& archive);

private:
    static u32 number_of(PhysAddr address) { return static_cast<u32>(address.line()); }

    Cycle miss(u32 number, Cycle issued, Cycle squash, bool write);
    Cycle upgrade(u32 number, Cycle issued);
    Cycle fetch_miss(u32 number, Cycle issued);
    Cache::Line from_l2(u32 number, Cycle issued, bool write);
    void prefetch(u32 number, Cycle issued);

    Cache l1i_;
    Cache l1d_;
    Cache l2_;
    Uncore& uncore_;
    std::vector<Cycle> fill_buffers_; // the cycle from which each is free
    unsigned prefetch_lines_;
    std::array<u32, 32> last_miss_in_page_{};
    Counter data_fills_;
    Counter prefetches_;
};

} // namespace wp
