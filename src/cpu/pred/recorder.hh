#pragma once

#include <string_view>
#include <vector>

#include "cpu/pred/policy.hh"

namespace wp {

// Every number that an event can have. src/python/wrongpath/machine/events.py says which kinds of
// event use which.
#define WP_EVENT_FIELDS(X)                                                                         \
    X(kind)                                                                                        \
    X(cpu)                                                                                         \
    X(depth)                                                                                       \
    X(flags)                                                                                       \
    X(address_space)                                                                               \
    X(pc)                                                                                          \
    X(code)                                                                                        \
    X(detail)                                                                                      \
    X(address)                                                                                     \
    X(physical)                                                                                    \
    X(other)                                                                                       \
    X(registers)                                                                                   \
    X(fetch)                                                                                       \
    X(dispatch)                                                                                    \
    X(issue)                                                                                       \
    X(complete)                                                                                    \
    X(retire)

struct Event {
    enum Kind : u8 {
        Instruction,
        Fetch,
        Prediction,
        Training,
        Squash,
        SpecCtrl,
        PredCmd,
        Privilege,
        AddressSpace,
        Fault,
        Bypass,
        Interrupt,
        Machine
    };
    enum Flag : i32 {
        User = 1 << 0,
        Loads = 1 << 1,
        Stores = 1 << 2,
        Filled = 1 << 3,
        Watched = 1 << 4,
        Faulted = 1 << 5,
        Made = 1 << 6,
        Flushed = 1 << 7,
        OtherPrivilege = 1 << 8,
        OtherProcess = 1 << 9,
        OtherThread = 1 << 10,
        Flushes = 1 << 11,
        ReadsTime = 1 << 12,
        Held = 1 << 13,
        Quiet = 1 << 14,
        Phantom = 1 << 15,
        OtherMachine = 1 << 16,
    };

    // `detail` has a kind of branch in so many bits, and a length or a structure above them.
    static constexpr unsigned kind_bits = 8;
    // `registers` has the Values read, and above them those written.
    static constexpr unsigned value_bits = 6, sources = 6, targets = 4;

#define WP_EVENT_MEMBER(name) u64 name = 0;
    WP_EVENT_FIELDS(WP_EVENT_MEMBER)
    u8 text[16] = {};

    void set_detail(auto above, x86::BranchKind branch) {
        detail = static_cast<u64>(above) << kind_bits | static_cast<u64>(branch);
    }
    void set_text(std::string_view words) {
        std::memcpy(text, words.data(), std::min(words.size(), sizeof text));
    }
};

// One thread's way into the machine's list of events. It only observes.
class Recorder {
public:
    struct Log {
        bool on = false;
        std::vector<Event> events;
    };

    Recorder(Log& log, u32 cpu) : log_(log), cpu_(cpu) {}

    bool on() const { return log_.on; }
    Event& add(Event::Kind kind, const pred::Domain& domain, VirtAddr pc, Cycle cycle) {
        return log_.events.emplace_back(Event{.kind = kind,
                                              .cpu = cpu_,
                                              .depth = depth,
                                              .flags = domain.user ? u64{Event::User} : 0,
                                              .address_space = domain.address_space,
                                              .pc = pc,
                                              .fetch = cycle});
    }

    unsigned depth = 0; // of wrong paths within wrong paths

private:
    Log& log_;
    u32 cpu_;
};

// How the domain that trained an entry differs from the one that uses it. The kernel is one domain
// in every process.
inline u64 crossing(const pred::Entry& entry, const pred::Domain& now) {
    const bool other_machine = entry.machine() != now.machine();
    const bool other_process =
        now.user && entry.user && entry.address_space != now.address_space && !other_machine;
    return (other_machine ? Event::OtherMachine : 0) |
           (entry.user != now.user ? Event::OtherPrivilege : 0) |
           (other_process ? Event::OtherProcess : 0) |
           (entry.thread != now.thread ? Event::OtherThread : 0);
}

} // namespace wp
