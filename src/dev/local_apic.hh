#pragma once

#include <array>
#include <optional>

#include "base/archive.hh"
#include "base/params.hh"
#include "dev/clock.hh"
#include "dev/interrupt.hh"

namespace wp {

// An xAPIC, with its timer in one-shot, periodic and TSC-deadline modes.
class LocalApic {
public:
    static constexpr u64 base = 0xfee00000;

    LocalApic(const Params& params, InterruptBus& bus, u8 id);

    u32 read(u32 offset, Cycle now) const;
    void write(u32 offset, u32 value, Cycle now);
    std::optional<u64> read_msr(u32 number, Cycle now) const;
    bool write_msr(u32 number, u64 value);

    bool addressed_by(InterruptMessage message) const;
    void request(u8 vector);
    bool has_interrupt() const { return deliverable_ != 0; }
    u8 acknowledge();

    Cycle timer_deadline() const { return state_.timer_deadline; }
    void poll_timer(Cycle now) {
        if (now >= state_.timer_deadline) expire(now);
    }
    // When the timer will next wake a halted CPU.
    Cycle wake_up() const {
        return state_.local_vectors[Timer] & masked ? never : timer_deadline();
    }

    void reset() {
        state_ = {};
        update();
    }
    void serialize(const Archive& archive);

private:
    enum LocalVector : u8 { Timer, Count = 6 };
    enum class TimerMode : u8 { OneShot, Periodic, TscDeadline };
    static constexpr u32 masked = 1 << 16;

    using Vectors = std::array<u32, 8>;
    struct State {
        Vectors requested{};
        Vectors in_service{};
        u64 command = 0;
        u64 tsc_deadline = 0;
        Cycle timer_deadline = never;
        std::array<u32, Count> local_vectors{masked, masked, masked, masked, masked, masked};
        u32 task_priority = 0;
        u32 logical_id = 0;
        u32 format = ~u32{0};
        u32 spurious = 0xff;
        u32 initial_count = 0;
        u32 divide = 0;
    };

    TimerMode timer_mode() const {
        return static_cast<TimerMode>(state_.local_vectors[Timer] >> 17 & 3);
    }
    u64 divisor() const { return bit((((state_.divide & 3) | (state_.divide >> 1 & 4)) + 1) & 7); }
    Cycle period() const { return crystal_.cycle_of(state_.initial_count * divisor()); }
    u32 processor_priority() const;
    void expire(Cycle now);
    void update();

    InterruptBus& bus_;
    u8 id_;
    DerivedClock tsc_;
    DerivedClock crystal_;
    State state_;
    u8 deliverable_ = 0;
};

} // namespace wp
