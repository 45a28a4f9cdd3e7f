#pragma once

#include <array>

#include "base/archive.hh"

namespace wp {

// Which of up to 16 ports are taken in each cycle near the present. Entries carry their cycle, so
// nothing is ever cleared; a reservation a whole ring away is forgotten, which flatters throughput
// only behind very long stalls.
class PortCalendar {
public:
    // Reserves one of `ports`, which is not empty, at the first free cycle from `earliest`.
    [[gnu::always_inline]] Cycle take(Cycle earliest, u32 ports) {
        for (Cycle cycle = earliest;; ++cycle) {
            u64& entry = entries_[cycle % entries_.size()];
            const u64 current = entry >> 16 == cycle ? entry : cycle << 16;
            const u64 free = ports & ~current;
            if (free == 0) continue;
            entry = current | (free & -free);
            return cycle;
        }
    }

    void serialize(const Archive& archive, const std::string& name) {
        archive.field(name, entries_);
    }

private:
    std::array<u64, 1024> entries_{};
};

} // namespace wp
