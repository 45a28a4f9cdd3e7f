#pragma once

#include "base/host.hh"
#include "base/ring.hh"
#include "cpu/core.hh"
#include "cpu/steering.hh"
#include "cpu/uops/step.hh"

namespace wp {

// One thread's instructions from rename to retirement: the ROB, the register files, the schedulers
// and the times at which values are ready. An instruction goes through admit(), issue() and
// leave().
//
// Nothing is freed until something runs out, so the usual instruction pays one comparison for all
// that it holds until it retires, and one for all schedulers.
class Window {
    using Counts [[gnu::vector_size(16)]] = u16; // by Held

public:
    // All that a wrong path moves forward, and that a squash puts back.
    struct Mark {
        Counts taken = {}; // so far, in their low bits
        Counts freed = {};
        Fine renamed = 0;
        u32 oldest = 0; // committed instruction that has not been freed
        u32 next = 0;
        u64 stuck = 0; // entries of the schedulers that only a squash will free
        u8 order = 0;  // see Steering
        std::array<Cycle, x86::ValueCount> ready = {};
    };

    Window(const Params& params, Core& core, unsigned thread);

    // An instruction's place in the window.
    struct Seat {
        Fine renamed; // on a wrong path that may be never
        u64 waits;    // as Step::waits, and like its ports after steering
        u32 ports;
    };

    template <bool Shared>
    [[gnu::always_inline]] Seat admit(const Step& step, Fine arrives, Cycle squash) {
        u64 waits = step.waits;
        u32 ports = step.ports;
        if (steers(step)) {
            const Steering::Choice choice = steering_.choose(at_.order, static_cast<u8>(ports));
            at_.order = choice.order;
            waits = steered(waits, choice.port);
            ports = 1U << choice.port;
        }
        Fine time = std::max(at_.renamed + step.rename_time, arrives);
        if (exceeds(at_.taken + widened(step.needs) - at_.freed, limits_[Shared].held)) [[unlikely]]
            time = std::max(time, wait_for_retirement(widened(step.needs), limits_[Shared].held));
        if ((waiting_ + waits + limits_[Shared].bias) & overflow && waits) [[unlikely]]
            time = wait_for_scheduler(waits + limits_[Shared].bias, time, squash);
        if (Shared) time = share_rename(step, time, squash);
        return {time, waits, ports};
    }

    // The cycle from which these values are ready, and not before `earliest`.
    template <std::size_t Count>
    [[gnu::always_inline]] Cycle ready(const std::array<u8, Count>& values, Cycle earliest) const {
#pragma GCC unroll 4
        for (const u8 value : values) earliest = std::max(earliest, at_.ready[value]);
        return earliest;
    }
    Cycle ready(unsigned value) const { return at_.ready[value]; }
    void write(unsigned value, Cycle ready) { at_.ready[value] = ready; }

    // Books a port for a micro-op. Returns when it issues, or `never`.
    template <bool Transient, bool Shared>
    [[gnu::always_inline]] Cycle issue(u32 ports, Cycle ready, Cycle squash) {
        if (Transient && ready >= squash) return never;
        const Cycle issued = book<Shared>(core_.ports, ready, ports, thread_);
        return Transient && issued >= squash ? never : issued;
    }

    // The instruction left its scheduler and was done at these times.
    template <bool Transient>
    [[gnu::always_inline]] void leave(const Step& step, const Seat& seat, Cycle issued,
                                      Cycle done) {
        at_.renamed = std::max(at_.renamed, seat.renamed);
        at_.taken += widened(step.needs);
        waiting_ += seat.waits;
        if (Transient && issued >= never)
            at_.stuck += seat.waits;
        else
            issues_[std::max(issued, counted_until_) % issues_.size()] += seat.waits;
        if (Transient) return;
        retired_ = std::max(retired_ + step.retire_time, fine(done + 1));
        entries_[at_.next++] = {at_.taken, retired_ - fine(1)};
    }

    // Nothing more is renamed before then.
    void hold(Fine until) { at_.renamed = std::max(at_.renamed, until); }
    // Lets all older work retire, and then does nothing for `cycles`.
    void drain(Cycle cycles) {
        at_.renamed = retired_ = std::max(retired_, at_.renamed) + fine(cycles);
    }

    Fine renamed() const { return at_.renamed; }
    // When everything so far has retired.
    Cycle retired() const { return whole(retired_); }

    const Mark& mark() const { return at_; }
    void rollback(const Mark& mark) {
        waiting_ -= at_.stuck - mark.stuck;
        at_ = mark;
    }
    void serialize(const Archive& archive);

private:
    friend class jit::WindowCode;
    friend class jit::RoutineWriter;
    friend class jit::Runner;

    struct Entry {
        Counts taken = {}; // by it and all before it
        Fine done = 0;     // a cycle before it retires
    };
    struct Limits {
        Counts held = {};
        u64 bias = 0; // makes a scheduler's count overflow when it is more than its entries
    };

    // The top bit of each scheduler's count.
    static constexpr u64 overflow = low_bits(6 * scheduler_bits) / low_bits(scheduler_bits)
                                    << (scheduler_bits - 1);

    static Counts widened(Needs needs) { return Counts(host::widened(std::bit_cast<u64>(needs))); }
    static bool exceeds(Counts counts, Counts limits) {
        return host::any(host::Lanes(counts) > host::Lanes(limits));
    }
    static Limits limits_for(const Params& params, unsigned threads);

    static bool steers(const Step& step) { return step.flags & Step::Steered && step.ports; }
    // The port that only takes branches shares the last ALU's scheduler.
    static u64 steered(u64 waits, unsigned port) {
        return waits + (waits & 1) * low_bits(scheduler_bits * (port - (port >> 2)));
    }

    void free_retired();
    void unfree();
    Fine wait_for_retirement(Counts needs, Counts limits);
    Fine wait_for_scheduler(u64 wanted, Fine time, Cycle squash);
    Fine share_rename(const Step& step, Fine time, Cycle squash);

    Mark at_;
    Fine retired_ = 0;
    u64 waiting_ = 0;         // in the schedulers, as Step::waits
    Cycle counted_until_ = 0; // what issued before this has been taken out of `waiting_`
    const u32 rename_slots_;
    const unsigned thread_;
    const std::array<Limits, 2> limits_; // alone, and beside a sibling
    Core& core_;
    Ring<Entry> entries_;
    // What leaves the schedulers in each cycle. A wait of more than a lap frees its entry early.
    std::array<u64, 1024> issues_{};
    const Steering steering_;
};

} // namespace wp
