#pragma once

#include "base/lru_sets.hh"
#include "base/params.hh"
#include "base/recent_set.hh"

namespace wp {

// The small structures that decide how quickly a core fetches code that it has seen before: the
// micro-op cache, and the first levels of the BTB.
class FetchCaches {
public:
    explicit FetchCaches(const Params& params)
        : has_op_cache_(params["decode.cache_lines"] > 0),
          op_cache_(params["decode.cache_lines"] * params["decode.line_entries"],
                    params.count("decode.cache_ways")),
          quickest_(params["core.taken_branch_cycles"]) {
        for (unsigned level = 0; level < params.count("btb.level_entries"); ++level)
            levels_.emplace_back(params["btb.level_entries." + std::to_string(level)],
                                 params["btb.level_cycles." + std::to_string(level)]);
    }

    // Whether the micro-op cache has an entry that begins at `start`. Afterwards it has.
    [[gnu::always_inline]] bool holds_ops(u64 window, PhysAddr start) {
        if (!has_op_cache_) return false;
        if (op_cache_.touch(window, start.value())) [[likely]]
            return true;
        op_cache_.insert(window, start.value(), {});
        return false;
    }

    // The predictors' cycles for a taken branch that the BTB holds.
    [[gnu::always_inline]] Cycle taken_branch_cycles(VirtAddr pc) {
        Cycle cycles = quickest_;
        for (auto& [level, beyond] : levels_) {
            if (level.touch(pc)) break;
            cycles = beyond;
        }
        return cycles;
    }

    void serialize(const Archive& archive) {
        op_cache_.serialize(archive.child("op_cache"));
        for (std::size_t n = 0; n < levels_.size(); ++n)
            levels_[n].first.serialize(archive, "btb_level" + std::to_string(n));
    }

private:
    friend class jit::FetchCode;
    friend class jit::BranchCode;
    friend class jit::Runner;

    struct Ops {};

    bool has_op_cache_;
    LruSets<Ops, 12, 2> op_cache_;
    Cycle quickest_;
    std::vector<std::pair<RecentSet, Cycle>> levels_;
};

} // namespace wp
