#pragma once

#include "arch/x86/cpu.hh"

namespace wp::x86 {

// These enter a handler, or make a virtual machine exit. They return false on a triple fault.
bool deliver(Cpu& cpu, Event event);
bool deliver_fault(Cpu& cpu, const Fault& fault);
bool deliver_interrupt(Cpu& cpu, u8 vector);

// For INT and its kin, from inside the instruction at `rip`.
void software_interrupt(Cpu& cpu, const Event& event, VirtAddr rip);

} // namespace wp::x86
