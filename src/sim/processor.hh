#pragma once

#include "cpu/thread.hh"
#include "dev/local_apic.hh"
#include "jit/runner.hh"

namespace wp {

class Machine;

// One logical CPU wired into the machine: its hardware thread, its APIC, and its view of devices.
class Processor final : public x86::Board {
public:
    Processor(const Params& params, Machine& machine, Core& core, u8 id, const StatGroup& stats);

    // When it next has something to do.
    Cycle next_time() const;
    // Takes an interrupt if one is due, or else runs for a while.
    Thread::Status advance(Thread::Bounds bounds);
    void receive(InterruptMessage message, Cycle sent);
    bool asleep() const { return awaiting_start_up || cpu.system.halted; }
    void serialize(const Archive& archive, bool timing);

    x86::Cpu cpu;
    Thread thread;
    jit::Runner runner{thread.parts()};
    LocalApic apic;
    bool awaiting_start_up = true;

private:
    u32 read_port(u16 port, unsigned bytes) override;
    void write_port(u16 port, unsigned bytes, u32 value) override;
    u64 read_device(PhysAddr address, unsigned bytes) override;
    void write_device(PhysAddr address, unsigned bytes, u64 value) override;
    std::optional<u64> read_msr(u32 number) override;
    bool write_msr(u32 number, u64 value) override;
    void hypercall(u16 function) override;
    void unimplemented(VirtAddr rip) override;

    bool interrupts_enabled() const { return cpu.regs.control_flags & x86::rflags::interrupt; }
    bool takes_nmi() const { return nmi_pending_ && !cpu.system.nmi_blocked; }

    Machine& machine_;
    bool nmi_pending_ = false;
};

} // namespace wp
