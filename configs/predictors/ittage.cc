// ITTAGE, after Seznec, "A 64-Kbytes ITTAGE indirect branch predictor" (2011): tagged tables of
// targets with geometric lengths of history. The longest that matches answers.
//
// It departs from the paper in these ways. The BTB stands in for the tagless table. There are eight
// tables of one size, not fifteen, and histories end at 512 bits. A target is stored as the BTB
// stores it, and not through a table of regions. Nothing mimics an immediate update.

#include "cpu/pred/design.hh"

using namespace wp;
using namespace wp::pred;

class Ittage : public IndirectDesign {
    static constexpr unsigned tables = 8, tag_bits = 11;
    static constexpr unsigned lengths[tables] = {6, 12, 24, 44, 80, 150, 280, 512};

public:
    struct History {
        std::array<u64, 8> words; // the youngest bits first
    };
    struct Ticket {
        std::array<u32, tables> places;
        std::array<u16, tables> tags;
        int provider, alternate; // -1 is the BTB
    };

    explicit Ittage(const Params& parameters) : IndirectDesign(parameters) {
        make_targets(entries_.size());
        count_bits(8 * sizeof(History));
    }

    std::optional<u64> predict(u64 address, const History& history, Ticket& ticket) const {
        ticket.provider = ticket.alternate = -1;
        std::optional<u64> flushed;
        for (unsigned table = 0; table < tables; ++table) {
            const u64 hash = hashed(address, history, lengths[table]);
            ticket.places[table] = static_cast<u32>(table * each_ + (hash >> 32) % each_);
            ticket.tags[table] = static_cast<u16>(hash >> 16 & low_bits(tag_bits));
            if (matches(ticket, static_cast<int>(table)))
                ticket.alternate = std::exchange(ticket.provider, table);
            else if (entries_[ticket.places[table]].tag == ticket.tags[table])
                flushed = ticket.places[table];
        }
        if (ticket.provider < 0) return flushed; // so that the miss is blamed on the flush
        const bool doubts = entries_[ticket.places[ticket.provider]].confidence == 0 &&
                            ticket.alternate >= 0 && registers_[UsesAlternate] >= 0;
        return ticket.places[doubts ? ticket.alternate : ticket.provider];
    }

    // Where an indirect branch or a call went tells more than a direction does.
    static void follow(History& history, const Followed& branch) {
        if (branch.kind == BranchKind::Jump || branch.kind == BranchKind::Return) return;
        const bool conditional = branch.kind == BranchKind::Conditional;
        const unsigned count = conditional ? 1 : branch.kind == BranchKind::Call ? 2 : 4;
        for (std::size_t n = history.words.size() - 1; n > 0; --n)
            history.words[n] = history.words[n] << count | history.words[n - 1] >> (64 - count);
        const u64 mixed = branch.footprint * 0x9e3779b97f4a7c15 >> (64 - count);
        history.words[0] = history.words[0] << count | (conditional ? branch.taken : mixed);
    }

    void train(const Ticket& ticket, const Entry& actual, bool mispredicted) {
        const auto has_it = [&](int table) {
            return matches(ticket, table) && target(ticket.places[table]).target == actual.target;
        };
        const bool right = has_it(ticket.provider), other_is_right = has_it(ticket.alternate);
        if (mispredicted && !right) allocate(ticket, actual);
        if (!matches(ticket, ticket.provider)) return;

        const u32 place = ticket.places[ticket.provider];
        Tagged& entry = entries_.learn(place);
        if (entry.confidence == 0 && ticket.alternate >= 0 && right != other_is_right)
            saturate(registers_.learn(UsesAlternate), other_is_right, -8, 7);
        if (right || entry.confidence == 0) store_target(place, actual);
        saturate(entry.confidence, right, 0, 3);
        if (right != other_is_right) entry.useful = right;
    }

private:
    struct Tagged {
        u16 tag = 0xffff;
        u8 confidence = 0;
        bool useful = false;
    };
    enum Register : u8 { UsesAlternate, Failures, Registers };

    static u64 hashed(u64 address, const History& history, unsigned length) {
        u64 hash = address + length;
        for (unsigned n = 0; 64 * n < length; ++n) {
            const u64 bits = history.words[n] & low_bits(std::min(64U, length - 64 * n));
            hash = (std::rotl(hash * 0xd6e8feb86659fd93, 29) ^ bits) * 0x9e3779b97f4a7c15;
        }
        return hash ^ hash >> 31;
    }

    bool matches(const Ticket& ticket, int table) const {
        return table >= 0 && entries_[ticket.places[table]].tag == ticket.tags[table] &&
               target(ticket.places[table]).valid();
    }

    // Takes up to three entries with longer histories. When too few can be had, none stays useful.
    void allocate(const Ticket& ticket, const Entry& actual) {
        unsigned made = 0;
        for (unsigned table = ticket.provider + 1; table < tables && made < 3; ++table) {
            const u32 place = ticket.places[table];
            const bool held = target(place).valid(), kept = held && entries_[place].useful;
            saturate(registers_.learn(Failures), kept, 0, 255);
            if (kept) continue;
            if (held) count_eviction();
            entries_.learn(place) = {ticket.tags[table++], 0, false};
            store_target(place, actual);
            ++made;
        }
        if (registers_[Failures] < 255) return;
        registers_.learn(Failures) = 0;
        for (u64 place = 0; place < entries_.size(); ++place) entries_.learn(place).useful = false;
    }

    const u64 each_ =
        (budget_bits - 8 * sizeof(History) - 16) / (u64{tables} * (tag_bits + 3 + target_bits));
    Table<Tagged> entries_{*this, {.entries = tables * each_, .bits = tag_bits + 3}};
    Table<i16> registers_{*this, {.entries = Registers, .bits = 8, .by_address = true}};
};

WRONGPATH_PREDICTOR(Ittage);
