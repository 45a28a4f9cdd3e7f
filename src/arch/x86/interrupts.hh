#pragma once

#include "arch/x86/cpu.hh"

namespace wp::x86 {

// These enter the guest's handler, and return false on a triple fault.
bool deliver_fault(Cpu& cpu, Fault fault);
bool deliver_interrupt(Cpu& cpu, u8 vector);

// For INT and its kin, from inside the instruction. `next` is where the handler returns to.
void software_interrupt(Cpu& cpu, u8 vector, VirtAddr next, bool checks_privilege = true);

} // namespace wp::x86
