#pragma once

#include <optional>

#include "base/types.hh"

namespace wp::x86 {

// The machine around one logical CPU.
class Board {
public:
    virtual ~Board() = default;

    virtual u32 read_port(u16 port, unsigned bytes) = 0;
    virtual void write_port(u16 port, unsigned bytes, u32 value) = 0;
    // Physical addresses outside RAM.
    virtual u64 read_device(PhysAddr address, unsigned bytes) = 0;
    virtual void write_device(PhysAddr address, unsigned bytes, u64 value) = 0;
    // MSRs of the local APIC and of the counters. Refusal is a #GP.
    virtual std::optional<u64> read_msr(u32 number) = 0;
    virtual bool write_msr(u32 number, u64 value) = 0;
    virtual std::optional<u64> read_counter(u32 /*index*/) { return std::nullopt; }
    // An m5op. The arguments are in the registers.
    virtual void hypercall(u16 function) = 0;
    // An instruction that is valid on real hardware, but that the engine lacks, raised #UD.
    virtual void unimplemented(VirtAddr rip) = 0;

    // For a CPU that runs a guest: these take what is pending at its APIC.
    virtual u8 acknowledge_interrupt() { return 0; }
    virtual void acknowledge_nmi() {}
    // From 1, and the same on every CPU. `key` is what tells a virtual machine from the others.
    virtual u8 machine_number(u64 /*key*/) { return 1; }
};

// Architectural events that predictors and modelled TLBs must hear of.
class Observer {
public:
    virtual ~Observer() = default;

    virtual void spec_ctrl_written(u64 /*value*/) {}
    virtual void efer_written() {}
    virtual void pred_cmd_written(u64 /*value*/) {}
    virtual void privilege_changed() {}
    virtual void address_space_changed() {}
    virtual void line_flushed(VirtAddr /*address*/) {}
    virtual void page_invalidated(VirtAddr /*address*/, u16 /*pcid*/) {}
    virtual void pcid_invalidated(u16 /*pcid*/) {}
    virtual void translations_invalidated(bool /*global_too*/) {}
    // An entry or an exit. No other event is reported for what it has changed.
    virtual void machine_changed() {}
    // Those with this tag, or with any if it is 0.
    virtual void guest_translations_invalidated(u16 /*tag*/) {}
};

} // namespace wp::x86
