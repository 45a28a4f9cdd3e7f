#pragma once

#include "base/lru_sets.hh"
#include "base/params.hh"
#include "base/stats.hh"

namespace wp {

// The tags of one cache. Data always lives in Ram.
class Cache {
public:
    struct Line {
        u32 number = ~u32{0};
        bool exclusive = false; // no other core holds it
        // Accesses arrive in program order, not time order, so a hit may have to wait for this.
        Cycle arrives = 0;

        bool valid() const { return number != ~u32{0}; }
    };

    Cache(const Params& params, const std::string& key, const StatGroup& stats)
        : latency(params[key + ".latency"]),
          accesses(stats, "overallAccesses::total", "accesses, wrong paths included"),
          misses(stats, "overallMisses::total", "misses, wrong paths included"),
          lines_(params[key + ".size"] / line_size, params.count(key + ".ways")) {}

    [[gnu::always_inline]] Line* access(u32 number) {
        ++accesses;
        Line* line = lines_.touch(number, Is{number});
        if (!line) ++misses;
        return line;
    }
    Line* peek(u32 number) { return lines_.peek(number, Is{number}); }
    // Returns the evicted line.
    Line fill(const Line& line) { return lines_.insert(line.number, line); }
    bool evict(u32 number) { return lines_.erase(number, Is{number}); }
    void serialize(const Archive& archive, const std::string& name) {
        lines_.serialize(archive, name);
    }

    const Cycle latency; // from issue to use, on a hit at this level
    Counter accesses;
    Counter misses;

private:
    struct Is {
        u32 number;
        bool operator()(const Line& line) const { return line.number == number; }
    };

    LruSets<Line> lines_;
};

} // namespace wp
