#pragma once

#include <optional>

#include "mem/cache.hh"
#include "mem/ram.hh"
#include "mem/resources.hh"

namespace wp {

// A core's private caches, as the rest of the machine sees them.
class Snooper {
public:
    virtual ~Snooper() = default;
    // Another core wants the line. Returns this core's copy as it was, if it had one.
    virtual std::optional<Cache::Line> snoop(u64 number, bool invalidate) = 0;
};

// What the cores share: a last-level cache, if there is one, and DRAM behind it.
class Uncore {
public:
    Uncore(const Params& params, const StatGroup& stats);

    void attach(Snooper& core) { cores_.push_back(&core); }
    // Brings a line to `asker`, taking it from the other cores if it is to be written.
    Cache::Line fetch(const Snooper& asker, u64 number, Cycle issued, bool write);
    // Whether the L3 wants an evicted line even if it is clean.
    bool keeps_victims() const { return victim_; }
    // Takes a line that an L2 has evicted.
    void accept(const Cache::Victim& victim, Cycle now);
    // The line, if the L3 has it.
    Cache::Line* peek(u64 number) { return present_ ? l3_.peek(number) : nullptr; }
    // Removes a line from every cache of every core. Returns whether any had it.
    bool flush(u64 number, Cycle now);
    // Returns when DRAM takes the line.
    Cycle write_to_dram(Cycle now);
    // Stands in for warming the L3 all along: it gets every line of the pages that were used last.
    void assume_recent_pages(const Ram& ram, Cycle now);
    void serialize(const Archive& archive);

private:
    void fill(u64 number, const Cache::Line& line, Cycle now);

    Cache l3_;
    u64 l3_pages_;
    bool present_;
    bool victim_;
    bool inclusive_;
    Cycle dram_latency_;
    Cycle snoop_latency_;
    Link dram_;
    std::vector<Snooper*> cores_;
    StatGroup stats_;
    Counter snoop_hits_{stats_, "l3.snoopHits", "lines taken from another core"};
    Counter dram_reads_{stats_, "mem_ctrl.readReqs", "lines read from DRAM"};
    Counter dram_writes_{stats_, "mem_ctrl.writeReqs", "lines written to DRAM"};
};

} // namespace wp
