#pragma once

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

    struct Guess {
        bool taken;
        bool settled; // if it proves right, training would change nothing
    };

    explicit DirectionPredictor(const Params& params);

    [[gnu::always_inline]] Guess predict(u64 address, const History& history,
                                         Ticket& ticket) const {
        ticket.base = static_cast<u32>(address & (base_.size() - 1));
        for (unsigned table = tables_; table-- > 0;) {
            const u64 hash = history.hash(history_bits_[table], address & address_mask_);
            ticket.sets[table] = static_cast<u16>(hash >> 16 & (sets_ - 1));
            ticket.tags[table] = static_cast<u16>(hash >> 48 & tag_mask) | present;
            // Shorter tables matter only to training, which looks at none of them after a hit.
            if (const int way = find(table, ticket); way >= 0) {
                const Way entry = set(table, ticket)[way];
                const int counter = entry >> counter_shift & 7;
                return {counter >= 4, (counter == 0 || counter == 7) && entry & useful};
            }
        }
        const u8 counter = base_[ticket.base];
        return {counter >= 2, counter == 0 || counter == 3};
    }

    void train(const Ticket& ticket, bool taken);
    bool fits(const Ticket& ticket) const;
    void clear();
    void serialize(const Archive& archive);

private:
    // From the top: a three-bit counter, `useful`, `present` and the tag.
    using Way = u16;
    static constexpr unsigned ways = 4, counter_shift = 13;
    static constexpr Way useful = 1 << 12, present = 1 << 11, tag_mask = present - 1;

    const Way* set(unsigned table, const Ticket& ticket) const {
        return &tagged_[(std::size_t{table} * sets_ + ticket.sets[table]) * ways];
    }
    Way* set(unsigned table, const Ticket& ticket) {
        return const_cast<Way*>(std::as_const(*this).set(table, ticket));
    }

    // Compares all four ways at once.
    [[gnu::always_inline]] int find(unsigned table, const Ticket& ticket) const {
        constexpr u64 each = 0x0001000100010001;
        const u64 differing =
            (load_bytes<u64>(set(table, ticket)) ^ ticket.tags[table] * each) & (useful - 1) * each;
        const u64 equal = ~(differing + (useful - 1) * each) & useful * each;
        return equal ? __builtin_ctzll(equal) / 16 : -1;
    }

    void allocate(const Ticket& ticket, unsigned first_table, bool taken);

    unsigned tables_;
    unsigned sets_;
    u64 address_mask_;
    std::array<unsigned, max_tables> history_bits_{};
    std::vector<u8> base_;
    std::vector<Way> tagged_;
    u32 next_way_ = 0;
};

} // namespace wp::pred
