// TAGE-SC-L, after Seznec, "TAGE-SC-L Branch Predictors Again" (2016): tagged tables with geometric
// lengths of history, a statistical corrector, and a predictor for loops.
//
// It departs from the paper in these ways. A branch leaves one bit of history, not two or three, so
// the lengths are half the paper's. No table has two ways. Bimodal counters share no hysteresis.
// The corrector has one threshold, one local history, and no weights for its components.

#include <cmath>

#include "cpu/pred/design.hh"

using namespace wp;
using namespace wp::pred;

class TageScL : public DirectionDesign {
    static constexpr unsigned most_lengths = 18, most_terms = 14, ring_bits = 2048;

public:
    struct History {
        std::array<u64, ring_bits / 64> ring;
        u32 youngest;
        std::array<std::array<u16, 3>, most_lengths> folds; // for an index, and two for a tag
        u32 path;
        u64 backward_taken;
        u16 inner_iteration;
        std::array<u16, 256> local;
        std::array<u16, 32> iteration; // of each entry for a loop
    };
    struct Ticket {
        u32 address;
        std::array<u32, most_lengths> places;
        std::array<u16, most_lengths> tags;
        int provider, alternate; // -1 is the bimodal table
        bool longest_says, alternate_says, tage_says, weak, strong;
        int loop; // its entry, or -1
        u16 iteration;
        bool loop_is_sure, loop_says;
        bool before_correction;
        std::array<u32, most_terms> terms;
        int sum;
        bool answer;
    };

    explicit TageScL(const Params& parameters) : DirectionDesign(parameters) {
        const double shortest = large_ ? 3 : 2, longest = large_ ? 1500 : 500;
        for (unsigned n = 0; n < count_; ++n) {
            const double length = shortest * std::pow(longest / shortest, n / (count_ - 1.0));
            lengths_[n] =
                std::max(static_cast<unsigned>(std::lround(length)), n ? lengths_[n - 1] + 1 : 0);
            const unsigned widths[] = {log_bank_, tag_bits(n), tag_bits(n) - 1};
            for (unsigned k = 0; k < 3; ++k) folding_[n][k] = {widths[k], lengths_[n] % widths[k]};
        }
        count_bits(lengths_[count_ - 1] + 27 + 40 + 8 + u64{locals_} * 11 + loops_.size() * 10);
    }

    bool predict(u64 address, const History& history, Ticket& ticket) const {
        ticket.address = static_cast<u32>(address);
        ask_tage(history, ticket);
        ask_loops(history, ticket);
        const bool by_loop = ticket.loop_is_sure && choosers_[TrustsLoops] >= 0;
        ticket.before_correction = by_loop ? ticket.loop_says : ticket.tage_says;
        return ticket.answer = corrected(history, ticket);
    }

    void follow(History& history, const Followed& branch) const {
        const bool conditional = branch.kind == BranchKind::Conditional;
        const auto address = static_cast<u32>(branch.address);
        if (conditional) {
            u16& local = history.local[mixed(address) & (locals_ - 1)];
            local = static_cast<u16>(local << 1 | branch.taken);
            if (branch.backward)
                history.inner_iteration = branch.taken ? history.inner_iteration + 1 : 0;
            history.backward_taken =
                history.backward_taken << 1 | (branch.taken && branch.backward);
            if (const int loop = find_loop(address); loop >= 0) {
                u16& iteration = history.iteration[loop];
                iteration = branch.taken == loops_[loop].body ? (iteration + 1) % 1024 : 0;
            }
        }
        const bool parity = __builtin_parity(branch.footprint);
        history.path = history.path << 1 ^ (branch.footprint ^ branch.footprint >> 7) % 128;
        push(history, conditional ? branch.taken : parity);
    }

    void train(const Ticket& ticket, bool taken) {
        train_loops(ticket, taken);
        train_corrector(ticket, taken);
        train_tage(ticket, taken);
    }

private:
    struct Tagged {
        u16 tag = 0xffff;
        i8 counter = 0; // from -4 to 3
        bool useful = false;
    };
    struct Loop {
        u16 tag = 0xffff;
        u16 trips = 0;
        u8 confidence = 0;
        u8 age = 0;
        bool body = false; // the direction in all iterations but the last
    };
    enum Chooser : u8 {
        TrustsLoops,
        DoubtsSureTage,
        DoubtsMiddlingTage,
        UsesAlternate,
        Choosers = UsesAlternate + 8
    };
    enum Register : u8 { Threshold, Failures, Random, Registers };

    static constexpr u8 sure = 15;

    static u32 mixed(u64 value) { return static_cast<u32>(value * 0x9e3779b97f4a7c15 >> 32); }
    static int strength(int counter) { return std::abs(2 * counter + 1); }
    static unsigned log_of(u64 bits) {
        if (bits < u64{8} * 8192)
            throw std::invalid_argument("direction.size must be at least 8KiB");
        return std::countr_zero(bits) - 9;
    }

    bool is_long(unsigned table) const { return table >= count_ / 3; }
    unsigned tag_bits(unsigned table) const { return is_long(table) ? 12 : 8; }
    const Table<Tagged>& pool(int table) const { return is_long(table) ? long_ : short_; }
    Tagged& learn(const Ticket& ticket, int table) {
        return (is_long(table) ? long_ : short_).learn(ticket.places[table]);
    }
    bool matches(const Ticket& ticket, int table) const {
        return pool(table)[ticket.places[table]].tag == ticket.tags[table];
    }
    u32 random() {
        u32& state = registers_.learn(Random);
        return (state = state * 1664525 + 1013904223) >> 16;
    }

    // Each fold is its length of history, wrapped round a narrower register.
    void push(History& history, bool taken) const {
        history.youngest = (history.youngest + 1) % ring_bits;
        u64& word = history.ring[history.youngest / 64];
        word = (word & ~bit(history.youngest % 64)) | u64{taken} << history.youngest % 64;
        for (unsigned table = 0; table < count_; ++table) {
            const unsigned length = lengths_[table], at = (history.youngest - length) % ring_bits;
            const u32 leaving = history.ring[at / 64] >> at % 64 & 1;
            for (unsigned n = 0; n < 3; ++n) {
                const auto [width, exit] = folding_[table][n];
                const u32 fold = (history.folds[table][n] << 1 | taken) ^ leaving << exit;
                history.folds[table][n] =
                    static_cast<u16>((fold ^ fold >> width) & ((1U << width) - 1));
            }
        }
    }

    // The tables of a pool take its banks in turn, from one that the address picks.
    void ask_tage(const History& history, Ticket& ticket) const {
        const u32 spread = mixed(ticket.address);
        ticket.provider = ticket.alternate = -1;
        for (unsigned table = 0; table < count_; ++table) {
            const auto& [for_index, for_tag, for_tag_again] = history.folds[table];
            const u32 path = mixed(history.path & low_bits(std::min(lengths_[table], 27U)));
            const u32 index = (spread >> table ^ for_index ^ path >> table) & low_bits(log_bank_);
            const u32 banks = pool(static_cast<int>(table)).size() >> log_bank_;
            ticket.places[table] = ((spread >> 20) + table) % banks << log_bank_ | index;
            ticket.tags[table] = static_cast<u16>(
                (mixed(spread + table) ^ for_tag ^ for_tag_again << 1) & low_bits(tag_bits(table)));
            if (matches(ticket, static_cast<int>(table)))
                ticket.alternate = std::exchange(ticket.provider, table);
        }
        const u8 base = bimodal_[spread];
        const auto counter = [&](int table) {
            return table < 0 ? (base == 0   ? -4
                                : base == 3 ? 3
                                            : base - 2)
                             : pool(table)[ticket.places[table]].counter;
        };
        ticket.longest_says = counter(ticket.provider) >= 0;
        ticket.alternate_says = counter(ticket.alternate) >= 0;
        ticket.weak = strength(counter(ticket.provider)) == 1;
        ticket.strong = strength(counter(ticket.provider)) == 7;
        const bool is_new = ticket.provider >= 0 && ticket.weak;
        ticket.tage_says = is_new && choosers_[alternate_chooser(ticket)] >= 0
                               ? ticket.alternate_says
                               : ticket.longest_says;
    }

    static unsigned alternate_chooser(const Ticket& ticket) {
        return UsesAlternate + ticket.provider / 5 * 2 + (ticket.alternate >= 0);
    }

    void train_tage(const Ticket& ticket, bool taken) {
        bool allocates = ticket.tage_says != taken;
        if (ticket.provider >= 0 && ticket.weak) {
            allocates &= ticket.longest_says != taken;
            if (ticket.longest_says != ticket.alternate_says)
                saturate(choosers_.learn(alternate_chooser(ticket)), ticket.alternate_says == taken,
                         -16, 15);
        }
        // Another part has got it right.
        if (allocates && ticket.answer == taken) allocates = random() % 32 == 0;
        if (allocates) allocate(ticket, taken);

        const auto step = [&](int table) {
            if (table < 0)
                saturate(bimodal_.learn(mixed(ticket.address)), taken, 0, 3);
            else if (matches(ticket, table))
                saturate(learn(ticket, table).counter, taken, -4, 3);
        };
        if (ticket.provider >= 0 && ticket.weak && ticket.longest_says != taken)
            step(ticket.alternate);
        step(ticket.provider);
        if (ticket.provider < 0 || !matches(ticket, ticket.provider)) return;
        Tagged& entry = learn(ticket, ticket.provider);
        if (strength(entry.counter) == 1) entry.useful = false;
        if (ticket.longest_says == taken && ticket.alternate_says != taken) entry.useful = true;
    }

    // Takes up to two entries with longer histories. When too few can be had, none stays useful.
    void allocate(const Ticket& ticket, bool taken) {
        int refused = 0, made = 0;
        for (int table = ticket.provider + 1 + (random() % 4 == 0);
             table < static_cast<int>(count_) && made < 2; ++table) {
            const Tagged& old = pool(table)[ticket.places[table]];
            if (old.useful) {
                ++refused;
            } else if (strength(old.counter) > 3) {
                saturate(learn(ticket, table).counter, old.counter < 0, -4, 3);
            } else {
                if (old.tag != Tagged{}.tag) count_eviction();
                learn(ticket, table) = {ticket.tags[table], static_cast<i8>(taken ? 0 : -1), false};
                ++table;
                ++made;
            }
        }
        u32& failures = registers_.learn(Failures);
        failures = std::max(0, static_cast<int>(failures) + refused - 2 * made);
        if (failures < 1024) return;
        failures = 0;
        for (Table<Tagged>* each : {&short_, &long_})
            for (u64 place = 0; place < each->size(); ++place)
                if ((*each)[place].useful) each->learn(place).useful = false;
    }

    unsigned first_loop(u32 address) const { return mixed(address) & (loops_.size() - 4); }
    static u16 loop_tag(u32 address) { return static_cast<u16>(mixed(address) >> 22); }
    int find_loop(u32 address) const {
        for (unsigned way = 0, first = first_loop(address); way < 4; ++way)
            if (loops_[first + way].tag == loop_tag(address)) return static_cast<int>(first + way);
        return -1;
    }

    void ask_loops(const History& history, Ticket& ticket) const {
        ticket.loop = find_loop(ticket.address);
        if (ticket.loop < 0) return;
        const Loop& loop = loops_[ticket.loop];
        ticket.iteration = history.iteration[ticket.loop];
        ticket.loop_is_sure = loop.confidence == sure || loop.confidence * loop.trips > 128;
        ticket.loop_says = loop.body != (ticket.iteration == loop.trips);
    }

    void train_loops(const Ticket& ticket, bool taken) {
        if (ticket.loop < 0) {
            if (ticket.answer == taken || random() % 4 != 0 || find_loop(ticket.address) >= 0)
                return;
            Loop& loop = loops_.learn(first_loop(ticket.address) + random() % 4);
            if (loop.age > 0)
                --loop.age;
            else
                loop = {loop_tag(ticket.address), 0, 0, 7, !taken}; // most mistakes are exits
            return;
        }
        Loop& loop = loops_.learn(ticket.loop);
        if (ticket.loop_is_sure && ticket.loop_says != ticket.tage_says) {
            saturate(choosers_.learn(TrustsLoops), ticket.loop_says == taken, -64, 63);
            if (ticket.loop_says == taken) saturate(loop.age, true, 0, 15);
        }
        if (ticket.loop_is_sure && ticket.loop_says != taken) {
            loop = {};
        } else if (taken != loop.body && ticket.iteration == loop.trips && loop.trips >= 2) {
            saturate(loop.confidence, true, 0, sure);
        } else if (taken != loop.body) {
            loop.trips = ticket.iteration;
            loop.confidence = 0;
            saturate(loop.age, false, 0, 15);
        }
    }

    int threshold() const { return static_cast<int>(registers_[Threshold] / 8) + 12; }

    // A sum of counters, which overrules the rest where they have often been wrong.
    bool corrected(const History& history, Ticket& ticket) const {
        const u64 said = ticket.before_correction,
                  local = history.local[mixed(ticket.address) & (locals_ - 1)];
        const u64 sureness = ticket.weak ? 0 : ticket.strong ? 2 : 1;
        const u64 contexts[most_terms] = {
            (sureness == 0 && ticket.longest_says != ticket.alternate_says) * u64{2} + said,
            sureness * 2 + said,
            (static_cast<u64>(ticket.provider + 1) / 4 * 3 + sureness) * 2 + said,
            (history.backward_taken & low_bits(large_ ? 10 : 3)) * 2 + said,
            (history.backward_taken & low_bits(large_ ? 24 : 6)) * 2 + said,
            history.path & low_bits(9),
            history.path & low_bits(16),
            local & low_bits(3),
            local & low_bits(6),
            std::min<u64>(history.inner_iteration, 255),
            (history.backward_taken & low_bits(40)) * 2 + said,
            history.path & low_bits(25),
            local & low_bits(9),
            local & low_bits(11)};
        for (unsigned n = 0; n < terms_; ++n) {
            const u32 index = mixed(mixed(ticket.address + (u64{n} << 32)) + (contexts[n] << 20));
            ticket.terms[n] = n << log_term_ | (index >> (32 - log_term_));
            ticket.sum += 2 * corrector_[ticket.terms[n]] + 1;
        }
        // Until the counters have learnt something, they agree with what came before.
        ticket.sum += (said ? 8 : -8) - static_cast<int>(terms_);
        const std::optional<Chooser> chooser = corrector_chooser(ticket);
        const bool ignored = (ticket.strong && std::abs(ticket.sum) < threshold() / 4) ||
                             (chooser && choosers_[*chooser] < 0);
        return ignored ? ticket.before_correction : ticket.sum >= 0;
    }

    std::optional<Chooser> corrector_chooser(const Ticket& ticket) const {
        const int size = std::abs(ticket.sum);
        if (ticket.strong && size < threshold() / 2) return DoubtsSureTage;
        if (!ticket.weak && size < threshold() / 4) return DoubtsMiddlingTage;
        return std::nullopt;
    }

    void train_corrector(const Ticket& ticket, bool taken) {
        const bool says = ticket.sum >= 0;
        if (const auto chooser = corrector_chooser(ticket);
            chooser && says != ticket.before_correction)
            saturate(choosers_.learn(*chooser), says == taken, -64, 63);
        if (says == taken && std::abs(ticket.sum) >= threshold()) return;
        u32& scaled = registers_.learn(Threshold);
        scaled = std::clamp(static_cast<int>(scaled) + (says != taken ? 1 : -1), 0, 4095);
        for (unsigned n = 0; n < terms_; ++n)
            saturate(corrector_.learn(ticket.terms[n]), taken, -32, 31);
    }

    const unsigned log_bank_ = log_of(budget_bits); // 7 at 8 KiB, and 10 at 64
    const bool large_ = log_bank_ >= 9;
    const unsigned count_ = large_ ? 18 : 15;
    const unsigned terms_ = large_ ? 14 : 10;
    const unsigned log_term_ = large_ ? log_bank_ - 1 : log_bank_;
    const unsigned locals_ = large_ ? 256 : 64;
    std::array<unsigned, most_lengths> lengths_{};
    // Each fold's width, and the bit at which the oldest direction leaves it.
    std::array<std::array<std::pair<unsigned, unsigned>, 3>, most_lengths> folding_{};

    Table<u8> bimodal_{
        *this, {.entries = u64{large_ ? 8U : 16U} << log_bank_, .bits = 2, .by_address = true}, 1};
    Table<Tagged> short_{*this, {.entries = u64{large_ ? 10U : 9U} << log_bank_, .bits = 8 + 4}};
    Table<Tagged> long_{*this, {.entries = u64{large_ ? 20U : 17U} << log_bank_, .bits = 12 + 4}};
    Table<i8> corrector_{*this, {.entries = u64{terms_} << log_term_, .bits = 6}};
    Table<Loop> loops_{
        *this, {.entries = large_ ? 32U : 8U, .bits = 10 + 10 + 4 + 4 + 1, .by_address = true}};
    Table<i8> choosers_{*this, {.entries = Choosers, .bits = 7, .by_address = true}, -1};
    Table<u32> registers_{*this, {.entries = Registers, .bits = 18, .by_address = true}};
};

WRONGPATH_PREDICTOR(TageScL);
