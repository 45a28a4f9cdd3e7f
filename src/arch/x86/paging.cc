#include "arch/x86/paging.hh"

#include "arch/x86/vm/two_stages.hh"
#include "arch/x86/walker.hh"

namespace wp::x86 {

PageWalk walk_page_tables(const Ram& ram, const SystemState& system, VirtAddr address) {
    if (system.guest.nesting != Nesting::None) [[unlikely]]
        return walk_two_stages(ram, system, address).result;
    PageWalk walk;
    walk_first_stage(ram, system, address, walk, [](u64 entry) { return PhysAddr{entry}; });
    if (walk.user && walk.levels) walk.address = ram.redirected(walk.address);
    return walk;
}

bool owner_permits(const PageWalk& walk, const SystemState& system, Access access, Rights rights) {
    if (!walk.present || walk.reserved_bits) return false;
    if (walk.levels == 0) return true;
    if (access == Access::Execute && !walk.executable) return false;
    if (rights == Rights::User) return walk.user && (access != Access::Write || walk.writable);
    if (access == Access::Execute) return !walk.user || !(system.cr4 & cr4::smep);
    if (walk.user && system.cr4 & cr4::smap && rights == Rights::Kernel) return false;
    return access == Access::Read || walk.writable || !(system.cr0 & cr0::wp);
}

u32 page_fault_code(const PageWalk& walk, const SystemState& system, Access access, Rights rights) {
    const bool reports_fetches = system.efer & efer::nxe || system.cr4 & cr4::smep;
    return (walk.present ? 1U : 0) | (access == Access::Write ? 2U : 0) |
           (rights == Rights::User ? 4U : 0) | (walk.reserved_bits ? 8U : 0) |
           (access == Access::Execute && reports_fetches ? 16U : 0);
}

void mark_accessed(Ram& ram, const PageWalk& walk, bool written) {
    for (unsigned level = 0; level < walk.levels; ++level) {
        const bool leaf = level + 1 == walk.levels;
        *ram.at(walk.entries[level]) |= pte::accessed | (leaf && written ? pte::dirty : 0);
    }
}

} // namespace wp::x86
