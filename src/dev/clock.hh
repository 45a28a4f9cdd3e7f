#pragma once

#include "base/types.hh"

namespace wp {

// A counter that ticks at its own frequency, derived from the one clock of core cycles.
class DerivedClock {
public:
    DerivedClock(u64 core_hz, u64 own_hz) : core_hz_(core_hz), own_hz_(own_hz) {}

    u64 ticks_at(Cycle cycle) const { return static_cast<u64>(u128{cycle} * own_hz_ / core_hz_); }
    // The first cycle at which the counter has reached `ticks`.
    Cycle cycle_of(u64 ticks) const {
        const u128 cycle = (u128{ticks} * core_hz_ + own_hz_ - 1) / own_hz_;
        return cycle < never ? static_cast<Cycle>(cycle) : never;
    }

private:
    u64 core_hz_;
    u64 own_hz_;
};

} // namespace wp
