#pragma once

#include "arch/x86/state.hh"
#include "mem/ram.hh"

namespace wp::x86 {

enum class Access : u8 { Read, Write, Execute };

// Whose rights an access has. The kernel may touch user pages only with RFLAGS.AC under SMAP.
enum class Rights : u8 { Kernel, KernelOnUserPages, User, Count };

// The outcome of reading the page tables. It changes nothing.
struct PageWalk {
    PhysAddr address;
    PhysAddr entries[4]; // where each level was read, root first
    unsigned levels = 0;
    bool present = false;
    bool reserved_bits = false;
    bool writable = true;
    bool user = true;
    bool executable = true;
    bool global = false;
    bool dirty = true;

    bool mapped() const { return present && !reserved_bits; }
    bool large() const { return levels == 2 || levels == 3; }
};

PageWalk walk_page_tables(const Ram& ram, const SystemState& system, VirtAddr address);
bool permits(const PageWalk& walk, const SystemState& system, Access access, Rights rights);
u32 page_fault_code(const PageWalk& walk, const SystemState& system, Access access, Rights rights);
void mark_accessed(Ram& ram, const PageWalk& walk, bool written);

} // namespace wp::x86
