#include "cpu/pred/direction.hh"

#include <algorithm>

namespace wp::pred {

DirectionPredictor::DirectionPredictor(const Params& params)
    : tables_(params.count("direction.history_bits")), sets_(params.count("direction.sets")),
      address_mask_(low_bits(params.count("direction.address_bits"))),
      base_most_(low_bits(params.count("direction.base_bits"))),
      base_predicts_first_(params.flag("direction.override_cycles")),
      base_(params["direction.base_entries"]), tagged_(std::size_t{tables_} * sets_ * ways) {
    for (unsigned table = 0; table < tables_; ++table)
        windows_.at(table) =
            History::Window{params, "direction.history_bits." + std::to_string(table)};
    for (unsigned base = 0; base <= base_most_; ++base) {
        const bool saturated = base == 0 || base == base_most_;
        const bool leans_taken = base > base_most_ / 2;
        dressed_[base] = static_cast<Way>(saturated ? leans_taken * 7 << counter_shift | useful
                                                    : (3 + leans_taken) << counter_shift);
        for (unsigned answer = 0; answer < guesses_[base].size(); ++answer) {
            const unsigned counter = answer / 2;
            const bool overrides = (counter >= 4) != leans_taken;
            const bool base_learns = base_predicts_first_ && (overrides || !saturated);
            const bool firm = (counter == 0 || counter == 7) && answer % 2;
            guesses_[base][answer] = {counter >= 4, firm && !base_learns, overrides};
        }
    }
    clear();
}

std::size_t DirectionPredictor::provider(const Ticket& ticket) const {
    for (unsigned table = tables_; table-- > 0;) {
        const std::size_t first = (std::size_t{table} * sets_ + ticket.sets[table]) * ways;
        if (const u64 equal = matches(load_bytes<u64>(&tagged_[first]), ticket.tags[table]))
            return base_.size() + first + static_cast<unsigned>(__builtin_ctzll(equal)) / 16;
    }
    return ticket.base;
}

void DirectionPredictor::restart(std::size_t counter, bool taken) {
    if (counter < base_.size()) {
        base_[counter] = static_cast<u8>(base_most_ / 2 + taken);
        return;
    }
    Way& entry = tagged_[counter - base_.size()];
    entry = static_cast<Way>((taken ? 4 : 3) << counter_shift | (entry & low_bits(counter_shift)));
}

void DirectionPredictor::train(const Ticket& ticket, bool taken) {
    const int step = taken ? 1 : -1;
    u8& base = base_[ticket.base];
    const auto stepped = static_cast<u8>(std::clamp<i64>(base + step, 0, base_most_));
    for (unsigned table = tables_; table-- > 0;) {
        const u64 equal = matches(load_bytes<u64>(set(table, ticket)), ticket.tags[table]);
        if (equal == 0) continue;
        Way& entry = set(table, ticket)[__builtin_ctzll(equal) / 16];
        const int counter = entry >> counter_shift;
        const bool right = (counter >= 4) == taken;
        entry = static_cast<Way>(std::clamp(counter + step, 0, 7) << counter_shift |
                                 (right ? useful : 0) | ticket.tags[table]);
        if (!right) allocate(ticket, table + 1, taken);
        if (base_predicts_first_) base = stepped;
        return;
    }
    if ((base > base_most_ / 2) != taken) allocate(ticket, 0, taken);
    base = stepped;
}

// Takes an entry that has not proved useful, in the shortest table that has one. If none has,
// each loses the protection of one entry instead. A new entry is protected until it is wrong.
void DirectionPredictor::allocate(const Ticket& ticket, unsigned first_table, bool taken) {
    ++next_way_;
    for (unsigned table = first_table; table < tables_; ++table) {
        Way* candidates = set(table, ticket);
        for (unsigned n = 0; n < ways; ++n) {
            Way& entry = candidates[(next_way_ + n) % ways];
            if (entry & useful) continue;
            evictions_ += (entry & present) != 0;
            entry =
                static_cast<Way>((taken ? 4 : 3) << counter_shift | useful | ticket.tags[table]);
            return;
        }
    }
    for (unsigned table = first_table; table < tables_; ++table)
        set(table, ticket)[next_way_ % ways] &= static_cast<Way>(~useful);
}

u64 DirectionPredictor::storage_bits(bool only_base) const {
    return base_.size() * std::bit_width(base_most_) +
           (only_base ? 0 : tagged_.size() * 8 * sizeof(Way));
}

void DirectionPredictor::save(SavedDirections& into) const {
    const auto add = [&](std::span<const std::byte> table) {
        into.tables.emplace_back(table.begin(), table.end());
    };
    add(std::as_bytes(std::span{base_}));
    if (!into.only_base) add(std::as_bytes(std::span{tagged_}));
    into.bits = storage_bits(into.only_base);
}

void DirectionPredictor::restore(const SavedDirections& saved) {
    const auto take = [&](std::size_t number, std::span<std::byte> table) {
        std::ranges::copy(saved.table(number, table.size()), table.begin());
    };
    take(0, std::as_writable_bytes(std::span{base_}));
    if (!saved.only_base) take(1, std::as_writable_bytes(std::span{tagged_}));
}

bool DirectionPredictor::fits(const Ticket& ticket) const {
    return ticket.base < base_.size() && *std::ranges::max_element(ticket.sets) < sets_;
}

void DirectionPredictor::clear() {
    std::ranges::fill(base_, base_most_ / 2);
    std::ranges::fill(tagged_, 0);
}

void DirectionPredictor::forget_some(std::minstd_rand& random, unsigned percent) {
    for (Way& entry : tagged_)
        if (random() % 100 < percent) entry = 0;
}

void DirectionPredictor::serialize(const Archive& archive) {
    archive.field("base", base_);
    archive.field("tagged", tagged_);
    archive.field("next_way", next_way_);
}

} // namespace wp::pred
