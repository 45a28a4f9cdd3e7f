#pragma once

#include "arch/x86/paging.hh"
#include "arch/x86/vm/exit.hh"

namespace wp::x86 {

// A guest's walk of its page tables, with the translation of each guest-physical address on the
// way.
struct TwoStageWalk {
    struct Stage {
        u64 address = 0; // guest-physical
        PageWalk walk;   // of the host's tables, whose `user` says that the page can be read
    };

    PageWalk result;
    Stage stages[5]; // one for each of the guest's entries, then one for the page
    unsigned count = 0;
    bool in_table = false; // it ended because the host's tables refused one of the guest's
    bool tried_to_write = false;
};

PageWalk walk_second_stage(const Ram& ram, const GuestState& guest, u64 physical);
TwoStageWalk walk_two_stages(const Ram& ram, const SystemState& system, VirtAddr address);
// For an access that the walk's result does not grant.
Exit nested_fault_of(const TwoStageWalk& both, VirtAddr address, Access access);
// AMD's nested tables have accessed and dirty bits.
void mark_second_stage(Ram& ram, const TwoStageWalk& both, bool written);

} // namespace wp::x86
