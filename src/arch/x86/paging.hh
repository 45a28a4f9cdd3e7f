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
    // What a second stage makes of it: see vm/two_stages.hh.
    u8 granted = 7;          // a bit for each Access
    bool obstructed = false; // one of the tables could not be reached
    bool splintered = false; // the page lies in small ones
    bool unmarked = false;   // its accessed and dirty bits are not all set

    bool mapped() const { return present && !reserved_bits && granted; }
    bool large() const { return (levels == 2 || levels == 3) && !splintered; }
};

PageWalk walk_page_tables(const Ram& ram, const SystemState& system, VirtAddr address);
// By the first stage alone, whose refusal is a page fault.
bool owner_permits(const PageWalk& walk, const SystemState& system, Access access, Rights rights);
inline bool permits(const PageWalk& walk, const SystemState& system, Access access, Rights rights) {
    return walk.granted >> static_cast<unsigned>(access) & 1 &&
           owner_permits(walk, system, access, rights);
}
u32 page_fault_code(const PageWalk& walk, const SystemState& system, Access access, Rights rights);
void mark_accessed(Ram& ram, const PageWalk& walk, bool written);

} // namespace wp::x86
