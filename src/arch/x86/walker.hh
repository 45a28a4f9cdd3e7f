#pragma once

// The one walk of long mode's page tables. It serves a host, a guest, and AMD's second stage.

#include "arch/x86/paging.hh"

namespace wp::x86 {

namespace pte {
inline constexpr u64 present = bit(0), writable = bit(1), user = bit(2), accessed = bit(5),
                     dirty = bit(6), large = bit(7), global = bit(8), no_execute = bit(63);
inline constexpr u64 frame = low_bits(physical_bits) & ~page_mask;
inline constexpr u64 beyond_memory = low_bits(52) & ~low_bits(physical_bits);
} // namespace pte

struct PagingMode {
    u64 root;
    bool no_execute;
    bool global_pages;
};

// `locate` says where in RAM an entry lies, or returns an address outside it to end the walk.
template <class Locate>
[[gnu::always_inline]] inline void walk_levels(const Ram& ram, PagingMode mode, u64 address,
                                               PageWalk& walk, const Locate& locate) {
    const u64 reserved = pte::beyond_memory | (mode.no_execute ? 0 : pte::no_execute);
    u64 table = mode.root & pte::frame;
    for (unsigned shift = 39;; shift -= 9) {
        const PhysAddr where = locate(table + (address >> shift & 511) * 8);
        if (!ram.holds(where, 8)) return;
        walk.entries[walk.levels++] = where;
        const auto entry = load_bytes<u64>(ram.at(where));
        if (!(entry & pte::present)) return;

        walk.writable &= (entry & pte::writable) != 0;
        walk.user &= (entry & pte::user) != 0;
        walk.executable &= !(entry & pte::no_execute);
        const bool leaf = shift == page_bits || entry & pte::large;
        const u64 misaligned = entry & low_bits(shift) & ~low_bits(13); // bit 12 selects the PAT
        walk.reserved_bits = entry & reserved || (leaf && (shift == 39 || misaligned));
        if (leaf || walk.reserved_bits) {
            walk.present = true;
            walk.global = entry & pte::global && mode.global_pages;
            walk.dirty = entry & pte::dirty;
            walk.address =
                PhysAddr{(entry & pte::frame & ~low_bits(shift)) | (address & low_bits(shift))};
            return;
        }
        table = entry & pte::frame;
    }
}

template <class Locate>
[[gnu::always_inline]] inline void walk_first_stage(const Ram& ram, const SystemState& system,
                                                    VirtAddr address, PageWalk& walk,
                                                    const Locate& locate) {
    if (!(system.cr0 & cr0::pg)) {
        walk.address = PhysAddr{address & low_bits(32)};
        walk.present = true;
        return;
    }
    const PagingMode mode{system.cr3, (system.efer & efer::nxe) != 0, (system.cr4 & cr4::pge) != 0};
    walk_levels(ram, mode, address, walk, locate);
}

} // namespace wp::x86
