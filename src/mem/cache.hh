#pragma once

#include "base/lru_sets.hh"
#include "base/params.hh"
#include "base/stats.hh"

namespace wp {

// The tags of one cache, by line number. Data always lives in Ram.
class Cache {
public:
    struct Line {
        // Accesses come in program order, not time order, so a hit may have to wait for this.
        Cycle arrives = 0;
        u32 delay = 0;          // from the request to then
        bool exclusive = false; // no other core holds it
        bool dirty = false;
        bool prefetched = false; // and not used yet

        auto bools() const { return std::tie(exclusive, dirty, prefetched); }
    };
    using Lines = LruSets<Line, 12>;
    using Victim = Lines::Slot;
    static bool valid(const Victim& victim) { return victim.key != Lines::no_key; }

    Cache(const Params& params, const std::string& key, const StatGroup& stats,
          bool scatters = false)
        : latency(params[key + ".latency"]),
          accesses(stats, "overallAccesses::total", "accesses, wrong paths included"),
          misses(stats, "overallMisses::total", "misses, wrong paths included"),
          writebacks(stats, "writebacks::total", "dirty lines evicted"),
          lines_(params[key + ".size"] / line_size, params.count(key + ".ways")),
          scatters_(scatters), salt_(params.has("seed") ? params["seed"] << 32 : 0) {}

    [[gnu::always_inline]] Line* access(u64 number) {
        ++accesses;
        if (Line* line = lines_.recall(number)) [[likely]]
            return line;
        Line* line = lines_.search(index(number), number, number);
        if (!line) ++misses;
        return line;
    }
    // The same for a large cache, in which a line is seldom used twice in a short while.
    [[gnu::always_inline]] Line* access_directly(u64 number) {
        ++accesses;
        Line* line = lines_.touch_directly(index(number), number);
        if (!line) ++misses;
        return line;
    }
    // Finds a line without making it the most recent.
    Line* peek(u64 number) { return lines_.peek(index(number), number); }
    Victim fill(u64 number, const Line& line) {
        const Victim victim = lines_.insert(index(number), number, line);
        writebacks += victim.dirty;
        return victim;
    }
    void evict(u64 number) { lines_.erase(index(number), number); }
    void serialize(const Archive& archive) { lines_.serialize(archive); }

    const Cycle latency; // from issue to use, on a hit at this level
    Counter accesses;
    Counter misses;
    Counter writebacks;

private:
    friend class jit::FetchCode;
    friend class jit::AccessCode;

    // A guest that has just booted gets consecutive pages, which never conflict in a cache.
    // Scattering them over the sets stands in for the fragmented memory of a real machine.
    u64 index(u64 number) const {
        if (!scatters_) return number;
        u64 hash = (number / lines_per_page ^ salt_) * 0x9e3779b97f4a7c15;
        hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
        return (hash >> 32) * lines_per_page + number % lines_per_page;
    }

    Lines lines_;
    const bool scatters_;
    const u64 salt_;
};

// A line that is asked for at `issued` and comes at `arrives`.
inline Cache::Line arriving(Cycle issued, Cycle arrives, bool exclusive) {
    return {arrives, static_cast<u32>(arrives - issued), exclusive};
}

} // namespace wp
