#pragma once

#include "cpu/thread.hh"
#include "dev/local_apic.hh"
#include "dev/performance_counters.hh"
#include "jit/runner.hh"

namespace wp {

class Machine;

// One logical CPU wired into the machine: its hardware thread, its APIC, and its view of devices.
class Processor final : public x86::Board {
public:
    // gem5's window of m5ops: an access to `m5_window + (function << 8)` calls that function.
    static constexpr u64 m5_window = 0xffff0000, m5_window_bytes = 0x10000;

    Processor(const Params& params, Machine& machine, Core& core, u8 id, const StatGroup& stats);

    // When it next has something to do.
    Cycle next_time() const;
    // Takes an interrupt if one is due, or else runs for a while.
    Thread::Status advance(Thread::Bounds bounds);
    void receive(InterruptMessage message, Cycle sent);
    bool asleep() const { return awaiting_start_up || cpu.system.halted; }
    // Gives the m5op that has stopped the machine its result.
    void answer(u64 result);
    // For an m5op. The CPU sleeps for that long, or until an interrupt is posted to it.
    void quiesce(Cycle cycles);
    void end_quiescence(Cycle when);
    Cycle last_quiescence() const { return quiescence_.length; }
    void serialize(const Archive& archive, bool timing);

    x86::Cpu cpu;
    Thread thread;
    jit::Runner runner{thread.parts()};
    LocalApic apic;
    PerformanceCounters counters;
    bool awaiting_start_up = true;

private:
    struct Quiescence {
        Cycle began = 0;
        Cycle until = 0; // 0 unless it is going on, or about to
        Cycle length = 0;
    };
    // An access to the window is abandoned, so that the host finds the registers as they were. It
    // then runs again before anything else does, and gets the result.
    struct MappedCall {
        u64 result = 0;
        u64 waiting = 0;
    };

    Thread::Status step(Thread::Bounds bounds);
    Thread::Status run(const Thread::Bounds& bounds);
    u64 call_through_window(PhysAddr address);
    bool quiescent() const { return quiescence_.until != 0 && cpu.system.halted; }

    u32 read_port(u16 port, unsigned bytes) override;
    void write_port(u16 port, unsigned bytes, u32 value) override;
    u64 read_device(PhysAddr address, unsigned bytes) override;
    void write_device(PhysAddr address, unsigned bytes, u64 value) override;
    std::optional<u64> read_msr(u32 number) override;
    bool write_msr(u32 number, u64 value) override;
    std::optional<u64> read_counter(u32 index) override { return counters.read(index); }
    void hypercall(u16 function) override;
    void unimplemented(VirtAddr rip) override;
    u8 acknowledge_interrupt() override { return apic.acknowledge(); }
    void acknowledge_nmi() override { nmi_pending_ = false; }
    u8 machine_number(u64 key) override;

    bool interrupts_enabled() const {
        if (cpu.system.holds_events) return false;
        return cpu.in_guest() ? cpu.extension->admits_interrupts()
                              : cpu.regs.control_flags & x86::rflags::interrupt;
    }
    bool takes_nmi() const {
        return nmi_pending_ && !cpu.system.nmi_blocked && !cpu.system.holds_events;
    }
    x86::Extension::Due due_in_guest() const {
        return cpu.in_guest() ? cpu.extension->due(nmi_pending_, apic.has_interrupt())
                              : x86::Extension::Due::Nothing;
    }

    Machine& machine_;
    bool nmi_pending_ = false;
    Quiescence quiescence_;
    MappedCall mapped_call_;
};

} // namespace wp
