#pragma once

#include <algorithm>
#include <array>

#include "arch/x86/effects.hh"
#include "base/recent_set.hh"

namespace wp {

// Notices a program that times single loads, which fast timing cannot answer. It looks at each
// stretch of a few instructions between two reads of the time stamp counter. A program that only
// reads the clock goes on loading the same few lines there. One that times a long loop of loads is
// like any other that times itself, and is not noticed.
class LoadTimingDetector {
public:
    bool found() const { return found_; }
    // While this holds, pass the effects of all instructions to observe().
    bool watching() const { return left_ != 0; }

    void clock_read() {
        const bool closes = watching();
        if (closes) {
            // One that flushes nothing either probes many lines, or evicts its line in between.
            const bool after_other_work = !follows_stretch_ && longest - left_ <= tight;
            const bool timed = seen_.new_line || (seen_.data && after_other_work);
            score_ = std::max(0, score_ + (timed ? 3 : -1));
            found_ |= seen_.flushed_line || score_ >= convincing;
        }
        follows_stretch_ = closes;
        seen_ = {};
        // Watching is slow, so a program that reads the clock all the time gets only spot checks.
        ++reads_;
        left_ = !found_ && (reads_ < 65536 || reads_ % 4096 < 256) ? longest : 0;
    }

    void observe(const x86::EffectLog& effects, u64 instructions, VirtAddr stack) {
        for (const x86::Effect& effect : effects) {
            if (effect.kind != x86::Effect::Load && effect.kind != x86::Effect::Store) continue;
            const u64 line = effect.address / line_size;
            const bool known = lines_.touch(line);
            if (effect.kind == x86::Effect::Store) continue;
            seen_.flushed_line |= flushed_slot(line) == line;
            if (effect.address - stack + frame_bytes < 2 * frame_bytes) continue;
            seen_.data = true;
            seen_.new_line |= !known;
        }
        left_ -= std::min(left_, instructions);
    }

    void line_flushed(VirtAddr address) {
        flushed_slot(address / line_size) = address / line_size;
        seen_.flushed_line = true;
    }

    void stop_watching() { left_ = 0; }
    // Many short programs, each of which reads the clock a few times, must not add up.
    void address_space_changed() { score_ = 0; }

private:
    // In instructions. Two calls of clock_gettime() fit into the longest stretch.
    static constexpr u64 longest = 160, tight = 24;
    static constexpr u64 frame_bytes = 512;
    static constexpr int convincing = 32;

    struct Seen {
        bool data = false; // a load from outside the stack
        bool new_line = false;
        bool flushed_line = false;
    };

    u64& flushed_slot(u64 line) { return flushed_[line % flushed_.size()]; }

    u64 left_ = 0;
    u64 reads_ = 0;
    int score_ = 0;
    bool found_ = false;
    bool follows_stretch_ = false;
    Seen seen_;
    RecentSet lines_{256};
    std::array<u64, 509> flushed_{}; // a prime, so that lines a page apart spread out
};

} // namespace wp
