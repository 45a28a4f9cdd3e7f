#pragma once

#include "arch/x86/cpu.hh"

namespace wp::x86 {

struct Segment {
    u64 base = 0;
    u32 limit = 0;
    u16 selector = 0;
    u16 attributes = 0; // see SegmentCache
};

// What an entry or an exit can replace of a CPU's state.
struct World {
    Segment segments[8]; // by SegmentId
    SystemTable gdt, idt;
    u64 cr0, cr3, cr4, efer, pat, dr7;
    u64 rip; // without the base of CS
    u64 rsp, rflags;
    u64 sysenter[3];
    u8 cpl;
    bool interrupt_shadow;

    auto bools() const { return std::tie(interrupt_shadow); }
};

Segment segment_of(const Cpu& cpu, SegmentId which);
void install_segment(Cpu& cpu, SegmentId which, const Segment& segment);

World world_of(const Cpu& cpu);
// Whether the control registers and the flags make a mode that exists, and that the engine has.
bool is_runnable(const Cpu& cpu, const World& world);
// Ends an entry or, with a default `guest`, an exit. The observer hears of it.
void switch_world(Cpu& cpu, const World& world, const GuestState& guest);

} // namespace wp::x86
