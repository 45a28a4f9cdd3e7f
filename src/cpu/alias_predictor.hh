#pragma once

// Guesses about how a load relates to older stores, made by the load's address in the code.

#include <optional>
#include <random>

#include "base/lru_sets.hh"
#include "base/params.hh"

namespace wp {

// Decides whether a load may issue before the addresses of older stores are known.
class AliasPredictor {
public:
    // Perfect lets a load pass exactly the stores that it does not depend on.
    enum class Kind : u8 { Perfect, Predicted, Never };

    explicit AliasPredictor(const Params& params)
        : kind(params.choice<Kind>("core.store_bypass")),
          strikes_(params.count("core.alias_strikes")),
          loads_(params["core.alias_entries"], std::min(params.count("core.alias_entries"), 32U)) {}

    // Also learns from a committed load whether waiting was of any use.
    [[gnu::always_inline]] bool holds_back(VirtAddr pc, bool aliased, bool learns) {
        Load* load = loads_.recall(pc);
        if (!load || load->doubt == 0) return false;
        if (learns) load->doubt = aliased ? 2 * probation : load->doubt - 1;
        return true;
    }

    // The load has passed a store to its own bytes.
    void distrust(VirtAddr pc) {
        if (!loads_.touch(pc, pc)) loads_.insert(pc, pc, {});
        Load& load = *loads_.touch(pc, pc);
        load.strikes = std::min(load.strikes + 1, strikes_);
        if (load.strikes == strikes_) load.doubt = probation;
    }

    // The loads of other software take over some entries. Nothing else restores trust in a load
    // that meets a store every time.
    void forget_some(u64 seed, unsigned percent) {
        std::minstd_rand random{static_cast<u32>(seed)};
        for (u64 set = 0; set < loads_.sets(); ++set)
            for (Load& load : loads_.set(set))
                if (random() % 100 < percent) load = {};
    }

    void serialize(const Archive& archive) { loads_.serialize(archive); }

    const Kind kind;

private:
    friend class jit::AccessCode;

    // It has to miss the stores this often before it is trusted again.
    static constexpr u32 probation = 15;

    struct Load {
        u32 strikes = 0;
        u32 doubt = 0;
    };

    const u32 strikes_;
    LruSets<Load> loads_;
};

// Remembers loads that get their data from a store every time that it runs, so that rename can hand
// it over. Here a wrong guess is never acted on, which makes irregular pairs a little too quick.
class PairPredictor {
public:
    explicit PairPredictor(unsigned entries)
        : present_(entries > 0), pairs_(entries, std::max(entries, 1U)) {}

    // Whether the load had been learnt by now. `store` is the number of the one that serves it, and
    // `previous` that of the same instruction's store before, if there has been one lately.
    bool expects(VirtAddr load, u32 store, std::optional<u32> previous, bool learns) {
        constexpr u32 rounds_to_learn = 8;
        if (!present_) return false;
        Pair* pair = learns ? pairs_.touch(0, load) : pairs_.peek(0, load);
        if (!pair) {
            if (learns) pairs_.insert(0, load, {store, 1});
            return false;
        }
        const bool skipped = previous && static_cast<i32>(*previous - pair->store) > 0;
        const u32 rounds = skipped && learns ? 0 : pair->rounds;
        if (learns) *pair = {store, std::min(rounds + 1, rounds_to_learn)};
        return rounds == rounds_to_learn;
    }

    void serialize(const Archive& archive) { pairs_.serialize(archive); }

private:
    struct Pair {
        u32 store = 0;
        u32 rounds = 0;
    };

    const bool present_;
    LruSets<Pair> pairs_;
};

} // namespace wp
