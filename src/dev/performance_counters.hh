#pragma once

#include <array>
#include <optional>

#include "arch/x86/identity.hh"
#include "base/archive.hh"
#include "base/params.hh"
#include "base/stats.hh"
#include "dev/clock.hh"

namespace wp {

// One CPU's counters: Intel's architectural ones, version 2, or AMD's six. An event is a statistic,
// so the two cannot disagree. No counter interrupts when it overflows.
class PerformanceCounters {
public:
    PerformanceCounters(const Params& params, const x86::Identity& identity, StatGroup stats);

    bool active() const { return active_; }
    // An active CPU's every step lies between these two. It runs alone meanwhile, so what the
    // shared caches count is its own.
    void begin(bool user, bool detailed);
    void settle();

    std::optional<u64> read_msr(u32 number);
    bool write_msr(u32 number, u64 value);
    // For RDPMC.
    std::optional<u64> read(u32 index);
    // A counter has been left at rest, since its event is not modelled, or not under this timing.
    bool went_blind() const { return went_blind_; }

    void serialize(const Archive& archive);

private:
    static constexpr unsigned most_general = 6, fixed = 3, bits = 48;

    // The fixed counters come last.
    struct Registers {
        std::array<u64, most_general + fixed> values{};
        std::array<u64, most_general> selectors{};
        u64 fixed_control = 0;
        u64 enabled = low_bits(most_general);
        u64 overflowed = 0;
    };
    struct Source {
        StatEntry statistic;
        bool in_kernel = false;
        bool in_user = false;
        bool needs_detail = false;
        bool in_ticks = false; // of the TSC
        u64 last = 0;
    };

    u64* register_at(u32 number);
    void connect();
    u64 total(const Source& source) const;

    const bool amd_;
    const unsigned general_;
    const StatGroup stats_;
    const DerivedClock tsc_;
    Registers registers_;
    std::array<Source, most_general + fixed> sources_;
    bool active_ = false;
    bool user_ = false;
    bool detailed_ = false;
    bool went_blind_ = false;
};

} // namespace wp
