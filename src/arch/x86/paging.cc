#include "arch/x86/paging.hh"

namespace wp::x86 {

namespace {
namespace pte {
constexpr u64 present = bit(0), writable = bit(1), user = bit(2), accessed = bit(5), dirty = bit(6),
              large = bit(7), global = bit(8), no_execute = bit(63);
constexpr u64 frame = low_bits(physical_bits) & ~page_mask;
constexpr u64 beyond_memory = low_bits(52) & ~low_bits(physical_bits);
} // namespace pte
} // namespace

PageWalk walk_page_tables(const Ram& ram, const SystemState& system, VirtAddr address) {
    PageWalk walk;
    if (!(system.cr0 & cr0::pg)) {
        walk.address = PhysAddr{address & low_bits(32)};
        walk.present = true;
        return walk;
    }
    const u64 reserved = pte::beyond_memory | (system.efer & efer::nxe ? 0 : pte::no_execute);
    u64 table = system.cr3 & pte::frame;
    for (unsigned shift = 39;; shift -= 9) {
        const PhysAddr where{table + (address >> shift & 511) * 8};
        if (!ram.holds(where, 8)) return walk;
        walk.entries[walk.levels++] = where;
        const auto entry = load_bytes<u64>(ram.at(where));
        if (!(entry & pte::present)) return walk;

        walk.writable &= (entry & pte::writable) != 0;
        walk.user &= (entry & pte::user) != 0;
        walk.executable &= !(entry & pte::no_execute);
        const bool leaf = shift == page_bits || entry & pte::large;
        const u64 misaligned = entry & low_bits(shift) & ~low_bits(13); // bit 12 selects the PAT
        walk.reserved_bits = entry & reserved || (leaf && (shift == 39 || misaligned));
        if (leaf || walk.reserved_bits) {
            walk.present = true;
            walk.global = entry & pte::global && system.cr4 & cr4::pge;
            walk.dirty = entry & pte::dirty;
            walk.address =
                PhysAddr{(entry & pte::frame & ~low_bits(shift)) | (address & low_bits(shift))};
            if (walk.user) walk.address = ram.redirected(walk.address);
            return walk;
        }
        table = entry & pte::frame;
    }
}

bool permits(const PageWalk& walk, const SystemState& system, Access access, Rights rights) {
    if (!walk.mapped()) return false;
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
