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
};

} // namespace wp::x86
