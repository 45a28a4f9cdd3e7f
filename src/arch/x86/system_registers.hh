#pragma once

#include "arch/x86/cpu.hh"

namespace wp::x86 {

namespace msr {
inline constexpr u32 tsc = 0x10, apic_base = 0x1b, tsc_deadline = 0x6e0;
// CR8 lives in the local APIC, and travels under the number that x2APIC gives it.
inline constexpr u32 task_priority = 0x808;
} // namespace msr

// What DR6 and DR7 hold once a value is written: their other bits are fixed.
constexpr u64 as_dr6(u64 value) { return (value & 0xe00f) | 0xffff0ff0; }
constexpr u64 as_dr7(u64 value) { return (value & 0xffff23ff) | 0x400; }

// MSRs, control registers and debug registers. Each raises the fault that hardware does.
u64 read_msr(Cpu& cpu, u32 number);
void write_msr(Cpu& cpu, u32 number, u64 value);
u64 read_control(Cpu& cpu, unsigned number);
void write_control(Cpu& cpu, unsigned number, u64 value);
u64 read_debug(Cpu& cpu, unsigned number);
void write_debug(Cpu& cpu, unsigned number, u64 value);

} // namespace wp::x86
