#pragma once

#include <random>
#include <vector>

#include "base/archive.hh"
#include "cpu/pred/history.hh"

namespace wp::pred {

// Predicts conditional branches in the manner of TAGE: a table of counters by address, overruled
// by tagged tables that use ever more of the path history.
class DirectionPredictor {
public:
    static constexpr unsigned max_tables = 6;

    // What a later update needs in order to find the same entries.
    struct Ticket {
        u32 base = 0;
        u16 sets[max_tables] = {};
        u16 tags[max_tables] = {};
    };

    struct alignas(4) Guess {
        bool taken;
        bool settled;   // if it proves right, training would change nothing
        bool overrides; // the counter by address says otherwise
    };

    explicit DirectionPredictor(const Params& params);

    [[gnu::always_inline]] Guess predict(u64 address, const History& history,
                                         Ticket& ticket) const {
        ticket.base = static_cast<u32>(address & (base_.size() - 1));
        const u8 base = base_[ticket.base];
        // The base counter, dressed as an entry, then each hit in turn. Which table answers is as
        // hard to predict for the host as the branch itself, so nothing here branches on it.
        u64 answer = dressed_[base];
        for (unsigned table = 0; table < tables_; ++table) {
            note(ticket, table, history.hash(windows_[table], address & address_mask_));
            const u64 index = u64{table} * sets_ + ticket.sets[table];
            const auto entries = load_bytes<u64>(&tagged_[index * ways]);
            const u64 equal = matches(entries, ticket.tags[table]);
            const u64 hit = entries >> (__builtin_ctzll(equal | bit(63)) & 48);
            answer ^= (answer ^ hit) & -u64{equal != 0};
        }
        return guesses_[base][static_cast<Way>(answer) / useful];
    }

    // With the hash of the history for each table.
    void fill_in(Ticket& ticket, u64 address, const u64* hashes) const {
        ticket.base = static_cast<u32>(address & (base_.size() - 1));
        for (unsigned table = 0; table < tables_; ++table) note(ticket, table, hashes[table]);
    }

    // Counters are numbered from 0, the base counters first. This is the one that answers.
    std::size_t provider(const Ticket& ticket) const;
    std::size_t counters(bool only_base = false) const {
        return base_.size() + (only_base ? 0 : tagged_.size());
    }
    bool base_always_learns() const { return base_predicts_first_; }
    // Leaves a counter leaning weakly that way, whatever it had learnt.
    void restart(std::size_t counter, bool taken);
    u64 kept_address_bits() const { return address_mask_ | (base_.size() - 1); }

    void train(const Ticket& ticket, bool taken);
    u64 evictions() const { return evictions_; }
    u64 storage_bits(bool only_base = false) const;
    void save(SavedDirections& into) const;
    void restore(const SavedDirections& saved);
    bool fits(const Ticket& ticket) const;
    void clear();
    void forget_some(std::minstd_rand& random, unsigned percent);
    void serialize(const Archive& archive);

private:
    friend class jit::BranchCode;
    friend class jit::Runner;

    // From the top: a three-bit counter, `useful`, `present` and the tag.
    using Way = u16;
    static constexpr unsigned ways = 4, counter_shift = 13;
    static constexpr Way useful = 1 << 12, present = 1 << 11, tag_mask = present - 1;

    Way* set(unsigned table, const Ticket& ticket) {
        return &tagged_[(std::size_t{table} * sets_ + ticket.sets[table]) * ways];
    }

    void note(Ticket& ticket, unsigned table, u64 hash) const {
        ticket.sets[table] = static_cast<u16>(hash >> 16 & (sets_ - 1));
        ticket.tags[table] = static_cast<u16>((hash >> 48 & tag_mask) | present);
    }

    // Compares all four ways at once, and leaves a bit in each that holds the tag.
    static u64 matches(u64 entries, u64 tag) {
        constexpr u64 each = 0x0001000100010001;
        const u64 differing = (entries ^ tag * each) & (useful - 1) * each;
        return ~(differing + (useful - 1) * each) & useful * each;
    }

    void allocate(const Ticket& ticket, unsigned first_table, bool taken);

    unsigned tables_;
    unsigned sets_;
    u64 address_mask_;
    u64 base_most_;
    bool base_predicts_first_; // and so learns even where a tagged table has answered
    std::array<History::Window, max_tables> windows_;
    // For each value of a base counter, and then for each counter and `useful` of an answer.
    std::array<Way, 256> dressed_{};
    std::array<std::array<Guess, 16>, 256> guesses_{};
    std::vector<u8> base_;
    std::vector<Way> tagged_;
    u32 next_way_ = 0;
    u64 evictions_ = 0;
};

} // namespace wp::pred
