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
            u32& taken = as_of(entries_, cycle);
            const u32 free = ports & ~taken;
            if (free == 0) continue;
            taken |= free & -free;
            return cycle;
        }
    }

    // The same for one of two siblings. They are simulated in turns, so one books long before the
    // other. To be fair to the second, each has the first claim on every other cycle: it may take
    // a port that its sibling has booked, and the sibling then owes the port another booking.
    Cycle take_fairly(Cycle earliest, u32 ports, unsigned thread) {
        for (Cycle cycle = earliest;; ++cycle) {
            u32& entry = as_of(entries_, cycle);
            u32& claims = as_of(claims_, cycle);
            const u32 free = ports & ~entry;
            const u32 claimable = cycle % 2 == thread ? ports & ~claims : 0;
            const u32 choice = free ? free : claimable;
            if (choice == 0) continue;
            const u32 port = choice & -choice;
            entry |= port;
            claims |= cycle % 2 == thread ? port : 0;
            const int number = std::countr_zero(choice);
            owed_[1 - thread][number] += free == 0;
            repay(cycle, port, owed_[thread][number], thread);
            return cycle;
        }
    }

    void serialize(const Archive& archive) {
        archive.field("entries", entries_);
        archive.field("claims", claims_);
        archive.field("owed", owed_);
    }

private:
    friend class jit::WindowCode;
    friend class jit::TimingCode;

    static constexpr unsigned port_bits = 16, ring_bits = 10;

    struct Entry {
        u32 cycle = 0; // its low bits
        u32 ports = 0;
    };
    using Ring = std::array<Entry, bit(ring_bits)>;

    [[gnu::always_inline]] static u32& as_of(Ring& ring, Cycle cycle) {
        Entry& entry = ring[cycle % ring.size()];
        entry.ports &= -u32{entry.cycle == static_cast<u32>(cycle)};
        entry.cycle = static_cast<u32>(cycle);
        return entry.ports;
    }

    void repay(Cycle cycle, u32 port, u8& owed, unsigned thread) {
        if (owed == 0) return;
        --owed;
        const Cycle booked = take(cycle, port);
        if (booked % 2 == thread) as_of(claims_, booked) |= port;
    }

    Ring entries_{};
    Ring claims_{}; // what the thread with the first claim has taken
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
