#pragma once

#include <algorithm>
#include <vector>

#include "base/archive.hh"
#include "base/params.hh"
#include "cpu/pred/policy.hh"

namespace wp::pred {

// The return stack buffer: a ring that wrong paths push and pop too.
class Rsb {
public:
    enum class Underflow : u8 { Stall, Wrap, Fallback };
    // What a squash restores besides the position of the top.
    enum class Repair : u8 { Pointer, Full };

    struct Mark {
        u32 top;
        u32 count;
        std::size_t overwritten;
    };

    explicit Rsb(const Params& params)
        : underflow(params.choice<Underflow>("rsb.underflow")),
          repair_(params.choice<Repair>("rsb.repair")), entries_(params["rsb.entries"]) {}

    // The caller fills in the new top.
    Entry& push(bool transient) {
        top_ = top_ + 1 == size() ? 0 : top_ + 1;
        count_ = std::min(count_ + 1, size());
        if (transient && repair_ == Repair::Full) overwritten_.emplace_back(top_, entries_[top_]);
        return entries_[top_];
    }

    // Null on an underflow. The entry may be an empty or a flushed one.
    const Entry* pop() {
        if (count_ == 0 && underflow != Underflow::Wrap) return nullptr;
        const Entry& entry = entries_[top_];
        top_ = (top_ == 0 ? size() : top_) - 1;
        if (count_ > 0) --count_;
        return &entry;
    }

    Entry top() const { return count_ || underflow == Underflow::Wrap ? entries_[top_] : Entry{}; }

    Mark mark() const { return {top_, count_, overwritten_.size()}; }
    void repair(const Mark& mark) {
        top_ = mark.top;
        count_ = mark.count;
        for (; overwritten_.size() > mark.overwritten; overwritten_.pop_back())
            entries_[overwritten_.back().first] = overwritten_.back().second;
    }

    void flush(const Controls::Filter& filter) {
        for (Entry& entry : entries_)
            if (entry.valid() && (!filter || filter(entry))) entry.state = Entry::State::Flushed;
    }

    // Flushes what virtual machines have pushed. Returns whether it has spared the newest of that.
    bool flush_guests(bool spare_newest) {
        bool spared = false;
        for (u32 depth = 0; depth < size(); ++depth) {
            Entry& entry = entries_[(top_ + size() - depth) % size()];
            if (entry.valid() && entry.machine() && !(spare_newest && !std::exchange(spared, true)))
                entry.state = Entry::State::Flushed;
        }
        return spared;
    }

    void serialize(const Archive& archive) {
        archive.field("entries", entries_);
        archive.field("top", top_);
        archive.field("count", count_);
        archive.require(top_ < size(), "top");
    }

    const Underflow underflow;

private:
    friend class jit::BranchCode;
    friend class jit::Runner;

    u32 size() const { return static_cast<u32>(entries_.size()); }

    Repair repair_;
    std::vector<Entry> entries_;
    std::vector<std::pair<u32, Entry>> overwritten_;
    u32 top_ = 0;
    u32 count_ = 0;
};

} // namespace wp::pred
