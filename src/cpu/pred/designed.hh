#pragma once

#include <memory>
#include <random>

#include "base/archive.hh"
#include "cpu/pred/design.hh"

namespace wp::pred {

// The way into a design's own code.
class DesignCalls {
public:
    virtual ~DesignCalls() = default;
    virtual const DesignTable& table() const = 0;
    virtual Learnt& learnt() = 0;
    virtual void start(void* history) = 0;
    virtual u64 predict(u64 address, const void* history, void* ticket) = 0;
    virtual void follow(void* history, const Followed& branch) = 0;
    virtual void train(const void* ticket, const Entry& actual, bool mispredicted) = 0;
};

// A predictor that stands in for the vendor's, with its threads' histories and tickets.
class Designed {
public:
    // A branch's ticket lies in the slot that its training has in the thread's queue.
    struct Place {
        u8 thread;
        u8 slot;
    };

    explicit Designed(std::unique_ptr<DesignCalls> calls);

    bool predict_direction(Place place, u64 address) { return predict(place, address) != 0; }
    // An entry that `allow` refuses reads as untrained. `trainer` gets that of the last one used.
    bool predict_direction(Place place, u64 address, const Controls::Filter& allow, Entry& trainer);
    const Entry* predict_target(Place place, u64 address);
    void follow(u8 thread, const Followed& branch) { calls_->follow(history(thread), branch); }
    // Returns how many entries of other branches it displaced.
    unsigned train(Place place, const Entry& actual, bool mispredicted);

    // Around a wrong path.
    void push_history(u8 thread);
    void pop_history(u8 thread);
    // The CPU's own history has been replaced. This one becomes what it was when that was last the
    // same, and otherwise holds nothing but the new bits.
    void replace_history(u8 thread, const HistoryBits& before, const HistoryBits& after);

    void note_trainers() { learnt_.trainers.resize(learnt_.entries); }
    void clear();
    void flush_targets(const Controls::Filter& filter);
    void forget_some(std::minstd_rand& random, unsigned percent);
    void save(SavedDirections& into) const;
    void restore(const SavedDirections& saved);
    u64 storage_bits() const { return learnt_.bits; }
    void serialize(const Archive& archive);

private:
    using Words = std::vector<u64>;

    static constexpr std::size_t slots = 256, most_put_aside = 64;

    u64 predict(Place place, u64 address) {
        return calls_->predict(address, history(place.thread), ticket(place));
    }
    u64* history(u8 thread) { return histories_[thread].data(); }
    u64* ticket(Place place) {
        return &tickets_[(place.thread * slots + place.slot) * ticket_words_];
    }

    std::unique_ptr<DesignCalls> calls_;
    Learnt& learnt_;
    const std::size_t ticket_words_;
    std::array<Words, 2> histories_;
    Words tickets_;
    Words pushed_;
    std::deque<std::pair<HistoryBits, Words>> put_aside_; // the youngest first
};

} // namespace wp::pred
