#pragma once

// All that a predictor of one's own includes. docs/predictors.md is the manual.

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <optional>
#include <type_traits>
#include <vector>

#include "cpu/pred/policy.hh"

namespace wp::pred {

// A branch that fetch has just passed, perhaps on a wrong path.
struct Followed {
    BranchKind kind;
    bool taken;
    bool backward; // it has gone, or would go, to a lower address
    u16 footprint; // bits of its address and of where it went, as the CPU's own history has them
    u64 address;   // for a conditional branch, what predict() was given
};

struct TableShape {
    u64 entries;
    unsigned bits;           // of each, in hardware
    bool by_address = false; // no history goes into its index
};

// Everything that a design has learnt. The engine flushes, saves and disturbs it here.
struct Learnt {
    struct Store {
        TableShape shape;
        std::size_t first; // the number of its first entry, among those of all tables
        std::vector<std::byte> untrained;
        std::vector<std::byte> bytes;

        void restart(std::size_t index) {
            std::memcpy(&bytes[index * untrained.size()], untrained.data(), untrained.size());
        }
    };

    std::deque<Store> stores;
    std::size_t entries = 0;
    u64 bits = 0;
    u64 evictions = 0;

    std::vector<Entry> targets;
    std::vector<std::size_t> stored_targets; // all that may be valid

    // Only while a policy judges directions by who trained them.
    std::vector<Entry> trainers;
    Entry trainer;
    bool notes_reads = false;
    std::vector<std::size_t> read;
    std::vector<std::size_t> withheld;
};

// There is one instance for each core.
class Design {
public:
    explicit Design(const Params& parameters) : params(parameters) {}
    Design(const Design&) = delete;
    virtual ~Design() = default;

    Learnt learnt;

protected:
    // For what is in no table, such as a thread's history.
    void count_bits(u64 bits) { learnt.bits += bits; }
    // Training has displaced what another branch had learnt.
    void count_eviction() { ++learnt.evictions; }

    const Params params;
};

// An index is taken modulo the table's size.
template <class T> class Table {
public:
    static_assert(std::is_trivially_copyable_v<T>, "an entry must be plain data");

    Table(Design& owner, TableShape shape, const T& untrained = {})
        : learnt_(owner.learnt), store_(learnt_.stores.emplace_back()), untrained_(untrained) {
        constexpr u64 most_bytes = u64{1} << 28;
        if (shape.entries == 0 || shape.entries > most_bytes / sizeof(T))
            throw std::invalid_argument("a table has at least one entry, and at most 256 MiB");
        const auto image = std::as_bytes(std::span{&untrained, 1});
        store_ = {shape, learnt_.entries, {image.begin(), image.end()}, {}};
        store_.bytes.resize(shape.entries * sizeof(T));
        for (u64 index = 0; index < shape.entries; ++index) store_.restart(index);
        learnt_.entries += shape.entries;
        learnt_.bits += shape.entries * shape.bits;
    }

    u64 size() const { return store_.shape.entries; }

    const T& operator[](u64 index) const {
        index = within(index);
        if (learnt_.notes_reads) [[unlikely]] {
            if (std::ranges::count(learnt_.withheld, store_.first + index)) return untrained_;
            learnt_.read.push_back(store_.first + index);
        }
        return values()[index];
    }

    // The entry, for train() to change.
    T& learn(u64 index) {
        index = within(index);
        if (!learnt_.trainers.empty()) [[unlikely]] {
            const Entry earlier =
                std::exchange(learnt_.trainers[store_.first + index], learnt_.trainer);
            if (earlier.valid() && earlier.word != learnt_.trainer.word) store_.restart(index);
        }
        return values()[index];
    }

private:
    u64 within(u64 index) const {
        if (index < size()) return index;
        return size() & (size() - 1) ? index % size() : index & (size() - 1);
    }
    T* values() const { return reinterpret_cast<T*>(store_.bytes.data()); }

    Learnt& learnt_;
    Learnt::Store& store_;
    const T untrained_;
};

// Moves a counter one step, and keeps it within its range.
template <class Counter> void saturate(Counter& counter, bool up, int least, int most) {
    counter = static_cast<Counter>(std::clamp(counter + (up ? 1 : -1), least, most));
}

// A class that derives from this has the types History and Ticket, and
//     bool predict(u64 address, const History&, Ticket&) const;
//     void follow(History&, const Followed&) const;
//     void train(const Ticket&, bool taken);
class DirectionDesign : public Design {
public:
    using Design::Design;

protected:
    const u64 budget_bits = 8 * params["direction.size"];
};

// A class that derives from this has the types History and Ticket, and
//     std::optional<u64> predict(u64 address, const History&, Ticket&) const;
//     void follow(History&, const Followed&) const;
//     void train(const Ticket&, const Entry& actual, bool mispredicted);
// A prediction is the index of a target. Without one, the BTB answers.
class IndirectDesign : public Design {
public:
    using Design::Design;

protected:
    // Call it once, in the constructor.
    void make_targets(u64 count) {
        constexpr u64 most = u64{1} << 22;
        if (count == 0 || count > most)
            throw std::invalid_argument("there are from 1 to 4,194,304 targets");
        learnt.targets.resize(count);
        count_bits(count * target_bits);
    }
    // It is not valid() until it is stored, nor after a flush.
    const Entry& target(u64 index) const { return learnt.targets.at(index); }
    void store_target(u64 index, const Entry& entry) {
        if (!target(index).valid()) learnt.stored_targets.push_back(index);
        learnt.targets[index] = entry;
    }

    const u64 budget_bits = 8 * params["indirect.size"];
    const unsigned target_bits = params.count("btb.target_bits");
};

// What a plug-in exports. Histories and tickets are plain bytes to the engine.
struct DesignTable {
    static constexpr u64 no_target = ~u64{0};

    Structure structure;
    std::size_t history_bytes;
    std::size_t ticket_bytes;
    Design* (*make)(const Params&);
    void (*start)(void* history);
    u64 (*predict)(const Design&, u64 address, const void* history, void* ticket);
    void (*follow)(const Design&, void* history, const Followed&);
    void (*train)(Design&, const void* ticket, const Entry& actual, bool mispredicted);
};

template <class Class> constexpr DesignTable design_table() {
    using OwnHistory = typename Class::History;
    using Ticket = typename Class::Ticket;
    constexpr bool directs = std::is_base_of_v<DirectionDesign, Class>;
    static_assert(directs || std::is_base_of_v<IndirectDesign, Class>,
                  "a predictor derives from DirectionDesign or from IndirectDesign");
    static_assert(std::is_trivially_copyable_v<OwnHistory> && std::is_trivially_copyable_v<Ticket>,
                  "History and Ticket must be plain data");
    static_assert(sizeof(OwnHistory) <= 1 << 16 && sizeof(Ticket) <= 1 << 16,
                  "History and Ticket have at most 64 KiB each");
    static_assert(alignof(OwnHistory) <= 8 && alignof(Ticket) <= 8,
                  "History and Ticket are aligned to at most 8 bytes");
    return {directs ? Structure::Direction : Structure::Indirect,
            sizeof(OwnHistory),
            sizeof(Ticket),
            [](const Params& params) -> Design* { return new Class(params); },
            [](void* history) { new (history) OwnHistory{}; },
            [](const Design& self, u64 address, const void* history, void* ticket) -> u64 {
                const auto answer = static_cast<const Class&>(self).predict(
                    address, *static_cast<const OwnHistory*>(history), *new (ticket) Ticket{});
                if constexpr (directs)
                    return answer ? 1 : 0;
                else
                    return answer.value_or(DesignTable::no_target);
            },
            [](const Design& self, void* history, const Followed& branch) {
                static_cast<const Class&>(self).follow(*static_cast<OwnHistory*>(history), branch);
            },
            [](Design& self, const void* ticket, const Entry& actual,
               [[maybe_unused]] bool mispredicted) {
                const Ticket& own = *static_cast<const Ticket*>(ticket);
                if constexpr (directs)
                    static_cast<Class&>(self).train(own, (actual.target & 1) != 0);
                else
                    static_cast<Class&>(self).train(own, actual, mispredicted);
            }};
}

} // namespace wp::pred

#define WRONGPATH_PREDICTOR(Class)                                                                 \
    extern "C"                                                                                     \
        [[gnu::visibility("default")]] constexpr wp::pred::DesignTable wrongpath_predictor =       \
            wp::pred::design_table<Class>()
