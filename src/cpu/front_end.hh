#pragma once

#include "cpu/translator.hh"
#include "cpu/uops/step.hh"

namespace wp {

// When one thread's instructions reach rename. The predictors name lines ahead of fetch, which
// reads them as entries of the micro-op cache or, failing that, through the decoders.
class FrontEnd {
public:
    // All that a wrong path moves forward, and that a squash puts back.
    struct Mark {
        Fine fetched = 0;     // when the last instruction was
        Fine next_entry = 0;  // the earliest that another entry can be read
        Fine bytes = 0;       // when the last instruction's bytes reached the decoders
        Cycle predicted = 0;  // when the predictors named the line being fetched
        u64 window = nowhere; // virtual, as is the line
        u64 line = nowhere;
        PhysAddr physical = {}; // of a byte of that line
        VirtAddr last_taken = 0;
        u32 filled = 0;      // of the entry, as Step::fills and with `entry_bias_`
        u32 branches = 0;    // that the predictors have dealt with in their last cycle
        u32 since_taken = 0; // micro-ops in the entries before it
        bool decoding = false;
        bool looping = false; // the queue before rename replays a loop

        auto bools() const { return std::tie(decoding, looping); }
    };

    // Where a block lies.
    struct Code {
        const x86::Block& block;
        VirtAddr page;

        // Of a step's last byte.
        PhysAddr physical(const Step& step) const {
            const PhysAddr frame = step.end < page_size ? block.address : block.second_page;
            return PhysAddr{frame.frame() * page_size + (step.end & page_mask)};
        }
    };

    FrontEnd(const Params& params, Core& core, Translator& translator, unsigned thread,
             const StatGroup& stats);

    // Call before the first of some instructions of a block is delivered.
    [[gnu::always_inline]] void approach(const Step& step, Code code) {
        const bool elsewhere = (code.page + step.end) >> window_bits_ != at_.window;
        at_.filled |= elsewhere ? std::bit_floor(Step::overfull) : 0;
    }
    // Fetches the next instruction, and returns when it can be renamed. `renamed` is when the one
    // before it was.
    [[gnu::always_inline]] Fine deliver(const Step& step, Code code, Fine renamed, Cycle squash) {
        const u32 filled = at_.filled + step.fills;
        if (filled & Step::overfull)
            begin_entry(step, code, renamed, squash);
        else
            at_.filled = filled;
        advance(step);
        return arrival();
    }

    // Fetch goes where the prediction for the branch that it has just delivered says.
    [[gnu::always_inline]] void follow(const pred::Branch& branch,
                                       const pred::Prediction& prediction) {
        const bool conditional = branch.kind == x86::BranchKind::Conditional;
        if (!prediction.unknown) {
            const bool another = at_.branches++ == branches_at_once_;
            at_.branches = another ? 1 : at_.branches;
            at_.predicted += another;
        }
        const Cycle overriding = prediction.overrides ? override_cycles_[conditional] : 0;
        if (!conditional || prediction.target != branch.next()) {
            take_branch(branch, prediction.from_decode, overriding);
        } else {
            at_.predicted += overriding;
            at_.fetched = std::max(at_.fetched, fine(at_.predicted));
        }
        at_.fetched += fine(prediction.delay);
    }
    // Only brings another line into the caches, for the instruction from `start` to these
    // addresses.
    [[gnu::always_inline]] void warm(VirtAddr address, PhysAddr physical, PhysAddr start,
                                     Cycle now) {
        const u64 line = address >> line_bits;
        if ((std::exchange(at_.line, line) ^ line) >= lines_per_page)
            now = translator_.code(address, now, never);
        core_.caches.fetch(physical, now);
        core_.fetch_caches.holds_ops(physical.value() >> window_bits_, start);
        at_.window = nowhere;
    }
    // The predictors have missed a branch, and name the lines behind it until that comes to light.
    void run_on();
    // Starts over at `cycle`.
    void redirect(Cycle cycle);
    // The same, in time for rename to go on at `resumes`.
    void refill_by(Fine resumes) {
        redirect(whole(std::max(at_.fetched, less_by(resumes, depth_))));
    }

    Cycle now() const { return whole(at_.fetched); }
    // The earliest that another instruction could reach rename.
    Fine arrival() const { return at_.fetched + depth_; }
    Cycle depth() const { return whole(depth_); }
    u64 line() const { return at_.line; }

    const Mark& mark() const { return at_; }
    void rollback(const Mark& mark) { at_ = mark; }
    void serialize(const Archive& archive) { archive.field("position", at_); }

private:
    friend class jit::FetchCode;
    friend class jit::BranchCode;
    friend class jit::Runner;

    static constexpr u64 nowhere = ~u64{0};

    [[gnu::always_inline]] void advance(const Step& step) {
        if (at_.decoding) {
            at_.bytes += step.bytes_time;
            if (step.flags & Step::FirstDecoder) at_.fetched = fine(rounded_up(at_.fetched));
            at_.fetched = std::max(at_.fetched + step.decode_time, at_.bytes);
        } else {
            at_.fetched += step.cached_time;
        }
    }
    void begin_entry(const Step& step, Code code, Fine renamed, Cycle squash);
    void take_branch(const pred::Branch& branch, bool from_decode, Cycle overriding);
    void enter_line(VirtAddr address, PhysAddr physical, bool jumped, Cycle squash);
    void read_entry(PhysAddr start, PhysAddr physical, bool jumped, bool new_line);
    u32 uops_since_taken() const {
        return at_.since_taken + ((at_.filled - entry_bias_) & low_bits(Step::fill_bits - 1));
    }

    Mark at_;
    const unsigned window_bits_;
    const u32 entry_bias_; // makes a count overflow when an entry cannot hold that much
    const Fine entry_time_;
    const Fine depth_; // from fetch to rename
    const Fine lead_;  // how far fetch can run ahead of rename
    const Cycle lookahead_;
    const Cycle miss_cycles_;
    const Cycle return_miss_cycles_;
    const std::array<Cycle, 2> override_cycles_; // for a target, and for a direction
    const u32 branches_at_once_;
    const Cycle start_cycles_;
    const Cycle decoded_branch_cycles_;
    const u32 miss_lines_;
    const Cycle itlb_miss_cycles_;
    const Cycle call_cycles_;
    const Cycle return_cycles_;
    const u32 loop_uops_;
    const unsigned thread_;
    Core& core_;
    Translator& translator_;
    StatGroup stats_;
    Counter cached_entries_{stats_, "fetch.cachedEntries", "entries read from the micro-op cache"};
    Counter decoded_lines_{stats_, "fetch.decodedLines", "lines that missed the micro-op cache"};
};

} // namespace wp
