#pragma once

#include <bit>
#include <random>

#include "base/lru_sets.hh"
#include "cpu/pred/history.hh"
#include "cpu/pred/policy.hh"

namespace wp::pred {

// Branch targets under partial tags, so that branches alias as they do in hardware. It serves as
// both the BTB and the history-indexed indirect predictor.
class TargetTable {
public:
    TargetTable(const Params& params, const std::string& name, bool hesitates)
        : entries_(params[name + ".entries"], params.count(name + ".ways")),
          proven_(hesitates ? params[name + ".entries"] : 0), filled_((entries_.sets() + 63) / 64),
          index_bits_(static_cast<unsigned>(std::countr_zero(entries_.sets()))),
          address_mask_(low_bits(params.count(name + ".address_bits"))),
          tag_bits_(params.count(name + ".tag_bits")),
          tag_mask_(static_cast<u32>(low_bits(tag_bits_))) {}

    Key key_by_history(VirtAddr pc, const History& history, History::Window window) const {
        const u64 hash = history.hash(window, pc & address_mask_);
        return {static_cast<u32>(hash >> 8), static_cast<u32>(hash >> 32)};
    }

    Key kept_bits() const { return {static_cast<u32>(entries_.sets() - 1), tag_mask_}; }

    // The entry may be an empty or a flushed one.
    [[gnu::always_inline]] Entry* find(Key key) {
        return entries_.touch_directly(key.index, full(key));
    }

    // The same, without making it the most recent.
    const Entry* peek(Key key) { return entries_.peek(key.index, full(key)); }

    template <class Visit> void for_each_valid(const Visit& visit) {
        for (u64 set = 0; set < entries_.sets(); ++set)
            for (const Entry& entry : entries_.set(set))
                if (entry.valid()) visit(entry);
    }

    void store(Key key, Entry entry) {
        entry.tag = key.tag & tag_mask_;
        entry.state = Entry::State::Valid;
        Entry* const existing = find(key);
        const bool held = existing && existing->valid();
        const bool agrees = held && existing->target == entry.target;
        if (!existing) evictions_ += entries_.insert(key.index, full(key), entry).valid();
        if (!proven_.empty() && std::exchange(proven(*find(key)), agrees) && held && !agrees)
            return;
        if (existing) *existing = entry;
        const u64 set = key.index & (entries_.sets() - 1);
        filled_[set / 64].any |= bit(set % 64);
        if (entry.indirect) filled_[set / 64].indirect |= bit(set % 64);
    }

    u64 evictions() const { return evictions_; }
    u64 storage_bits(unsigned target_bits) const {
        return entries_.sets() * entries_.ways() * (tag_bits_ + target_bits) + proven_.size();
    }
    u64 seen_address(VirtAddr pc) const { return pc & address_mask_; }

    void erase(Key key) { entries_.erase(key.index, full(key)); }

    void forget_some(std::minstd_rand& random, unsigned percent) {
        for (u64 set = 0; set < entries_.sets(); ++set)
            for (Entry& entry : entries_.set(set))
                if (random() % 100 < percent) entry.state = Entry::State::Empty;
    }

    // Visits only sets that hold something, since some kernels flush at every entry.
    void flush(Controls::Scope scope, const Controls::Filter& filter) {
        const bool all = scope == Controls::Scope::AllBranches;
        for (std::size_t word = 0; word < filled_.size(); ++word) {
            Filled& filled = filled_[word];
            for (u64 sets = all ? filled.any : filled.indirect; sets != 0; sets &= sets - 1) {
                const std::size_t set = word * 64 + static_cast<unsigned>(std::countr_zero(sets));
                for (Entry& entry : entries_.set(set))
                    if (entry.valid() && (all || entry.indirect) && (!filter || filter(entry)))
                        entry.state = Entry::State::Flushed;
            }
            if (!filter) filled = {all ? 0 : filled.any, 0};
        }
    }

    void serialize(const Archive& archive) {
        entries_.serialize(archive);
        archive.field("proven", proven_);
        if (!archive.restoring()) return;
        for (u64 set = 0; set < entries_.sets(); ++set)
            filled_[set / 64].indirect = filled_[set / 64].any |= bit(set % 64);
    }

private:
    friend class jit::BranchCode;
    friend class jit::Runner;

    // A bit for each of 64 sets.
    struct Filled {
        u64 any = 0;
        u64 indirect = 0;
    };

    u8& proven(Entry& entry) {
        return proven_[static_cast<LruSets<Entry>::Slot*>(&entry) - entries_.set(0).data()];
    }
    u64 full(Key key) const {
        return u64{key.tag & tag_mask_} << index_bits_ | (key.index & (entries_.sets() - 1));
    }

    LruSets<Entry> entries_;
    std::vector<u8> proven_; // for each entry, if the table hesitates to replace a target
    std::vector<Filled> filled_;
    unsigned index_bits_;
    u64 address_mask_;
    unsigned tag_bits_;
    u32 tag_mask_;
    u64 evictions_ = 0;
};

} // namespace wp::pred
