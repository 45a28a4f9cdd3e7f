#pragma once

#include <array>
#include <bit>

#include "base/archive.hh"
#include "cpu/fine.hh"

namespace wp {

// Which of up to 16 ports are taken in each cycle near the present. Older instructions book first,
// as the oldest wins in hardware. Entries carry their cycle, so nothing is ever cleared; a booking
// a whole ring away is forgotten, which flatters throughput only behind very long stalls.
class PortCalendar {
public:
    // Books one of `ports`, which is not empty, at the first free cycle from `earliest`.
    [[gnu::always_inline]] Cycle take(Cycle earliest, u32 ports) {
        for (Cycle cycle = earliest;; ++cycle) {
            u64& entry = entries_[cycle % entries_.size()];
            const u64 current = as_of(entry, cycle);
            const u64 free = ports & ~current;
            if (free == 0) continue;
            entry = current | (free & -free);
            return cycle;
        }
    }

    // The same for one of two siblings. They are simulated in turns, so one books long before the
    // other. To be fair to the second, each has the first claim on every other cycle: it may take
    // a port that its sibling has booked, and the sibling then owes the port another booking.
    Cycle take_fairly(Cycle earliest, u32 ports, unsigned thread) {
        for (Cycle cycle = earliest;; ++cycle) {
            u64& entry = entries_[cycle % entries_.size()];
            u64& claims = claims_[cycle % entries_.size()];
            entry = as_of(entry, cycle);
            claims = as_of(claims, cycle);
            const u64 free = ports & ~entry;
            const u64 claimable = cycle % 2 == thread ? ports & ~claims : 0;
            const u64 choice = free ? free : claimable;
            if (choice == 0) continue;
            const u64 port = choice & -choice;
            entry |= port;
            claims |= cycle % 2 == thread ? port : 0;
            owed_[1 - thread][std::countr_zero(port)] += free == 0;
            repay(cycle, static_cast<u32>(port), thread);
            return cycle;
        }
    }

    void serialize(const Archive& archive) {
        archive.field("entries", entries_);
        archive.field("claims", claims_);
        archive.field("owed", owed_);
    }

private:
    static constexpr unsigned port_bits = 16, ring_bits = 10;

    // An entry has a bit for each port, and above them its lap.
    [[gnu::always_inline]] static u64 as_of(u64 entry, Cycle cycle) {
        const u64 empty = cycle >> ring_bits << port_bits;
        return (entry ^ empty) >> port_bits ? empty : entry;
    }

    void repay(Cycle cycle, u32 port, unsigned thread) {
        u8& owed = owed_[thread][std::countr_zero(port)];
        if (owed == 0) return;
        --owed;
        const Cycle booked = take(cycle, port);
        u64& claims = claims_[booked % entries_.size()];
        if (booked % 2 == thread) claims = as_of(claims, booked) | port;
    }

    std::array<u64, bit(ring_bits)> entries_{};
    std::array<u64, bit(ring_bits)> claims_{}; // what the thread with the first claim has taken
    std::array<std::array<u8, port_bits>, 2> owed_{};
};

// One thread's way of booking.
template <bool Shared>
[[gnu::always_inline]] inline Cycle book(PortCalendar& calendar, Cycle earliest, u32 ports,
                                         unsigned thread) {
    return Shared ? calendar.take_fairly(earliest, ports, thread) : calendar.take(earliest, ports);
}

// A unit that is not pipelined. It remembers its last few uses, so that a division which is ready
// early can go before an older one that is still waiting.
class Divider {
public:
    // Returns when a use of so long can begin. It is given up at `squash`.
    Cycle take(Cycle ready, Fine busy, Cycle squash) {
        Fine start = std::max(fine(ready), uses_[0].end);
        for (const Use& use : uses_)
            if (start < use.end && use.start < start + busy) start = use.end;
        if (whole(start) >= squash) return never;
        uses_[0] = {start, std::min(start + busy, fine(squash))};
        std::ranges::sort(uses_, {}, &Use::end);
        return whole(start);
    }

    void serialize(const Archive& archive, const std::string& name) { archive.field(name, uses_); }

private:
    struct Use {
        Fine start = 0;
        Fine end = 0;
    };

    std::array<Use, 8> uses_{}; // in the order of time
};

} // namespace wp
