#pragma once

#include "base/params.hh"
#include "base/recent_set.hh"
#include "base/stats.hh"

namespace wp {

// The small structures that decide how quickly a core fetches code that it has seen before: the
// micro-op cache, and the first levels of the BTB.
class FetchCaches {
public:
    FetchCaches(const Params& params, const StatGroup& stats)
        : has_op_cache_(params["decode.cache_lines"] > 0), op_cache_(params["decode.cache_lines"]),
          quickest_(params["core.taken_branch_cycles"]),
          decoded_lines_(stats, "fetch.decodedLines", "lines that missed the micro-op cache") {
        for (unsigned level = 0; level < params.count("btb.level_entries"); ++level)
            levels_.emplace_back(params["btb.level_entries." + std::to_string(level)],
                                 params["btb.level_cycles." + std::to_string(level)]);
    }

    bool has_op_cache() const { return has_op_cache_; }

    // Whether a line of code has to go through the decoders.
    bool needs_decoding(PhysAddr address) {
        if (has_op_cache_ && op_cache_.touch(address.line())) return false;
        ++decoded_lines_;
        return true;
    }

    // Fetch cycles for a taken branch that the BTB holds.
    [[gnu::always_inline]] Cycle taken_branch_cycles(VirtAddr pc) {
        Cycle cycles = quickest_;
        for (auto& [level, beyond] : levels_) {
            if (level.touch(pc)) break;
            cycles = beyond;
        }
        return cycles;
    }

    void serialize(const Archive& archive) {
        op_cache_.serialize(archive, "op_cache");
        for (std::size_t n = 0; n < levels_.size(); ++n)
            levels_[n].first.serialize(archive, "btb_level" + std::to_string(n));
    }

private:
    bool has_op_cache_;
    RecentSet op_cache_;
    Cycle quickest_;
    std::vector<std::pair<RecentSet, Cycle>> levels_;
    Counter decoded_lines_;
};

} // namespace wp
