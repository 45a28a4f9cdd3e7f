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
    };
    using Victim = LruSets<Line>::Slot;
    static bool valid(const Victim& victim) { return victim.key != LruSets<Line>::no_key; }

    Cache(const Params& params, const std::string& key, const StatGroup& stats)
        : latency(params[key + ".latency"]),
          accesses(stats, "overallAccesses::total", "accesses, wrong paths included"),
          misses(stats, "overallMisses::total", "misses, wrong paths included"),
          writebacks(stats, "writebacks::total", "dirty lines evicted"),
          lines_(params[key + ".size"] / line_size, params.count(key + ".ways")) {}

    [[gnu::always_inline]] Line* access(u64 number) {
        ++accesses;
        Line* line = lines_.touch(number, number);
        if (!line) ++misses;
        return line;
    }
    // Finds a line without making it the most recent.
    Line* peek(u64 number) { return lines_.peek(number, number); }
    Victim fill(u64 number, const Line& line) {
        const Victim victim = lines_.insert(number, number, line);
        writebacks += victim.dirty;
        return victim;
    }
    void evict(u64 number) { lines_.erase(number, number); }
    void serialize(const Archive& archive) { lines_.serialize(archive); }

    const Cycle latency; // from issue to use, on a hit at this level
    Counter accesses;
    Counter misses;
    Counter writebacks;

private:
    LruSets<Line> lines_;
};

// A line that is asked for at `issued` and comes at `arrives`.
inline Cache::Line arriving(Cycle issued, Cycle arrives, bool exclusive) {
    return {arrives, static_cast<u32>(arrives - issued), exclusive};
}

} // namespace wp
