#pragma once

#include "arch/x86/walker.hh"

namespace wp::x86 {

// Intel's extended page tables, without accessed and dirty bits or pages that only execute.
inline void walk_ept(const Ram& ram, u64 root, u64 address, PageWalk& walk) {
    constexpr u64 readable = 1, writable = 2, executable = 4;
    constexpr u64 memory_types = bit(0) | bit(1) | bit(4) | bit(5) | bit(6);
    u64 table = root & pte::frame;
    for (unsigned shift = 39;; shift -= 9) {
        const PhysAddr where{table + (address >> shift & 511) * 8};
        if (!ram.holds(where, 8)) return;
        walk.entries[walk.levels++] = where;
        const auto entry = load_bytes<u64>(ram.at(where));
        if (!(entry & (readable | writable | executable))) return;

        walk.writable &= (entry & writable) != 0;
        walk.executable &= (entry & executable) != 0;
        const bool leaf = shift == page_bits || entry & pte::large;
        const bool bad_leaf = shift == 39 || entry & low_bits(shift) & ~page_mask ||
                              !(memory_types & bit(entry >> 3 & 7));
        walk.reserved_bits =
            !(entry & readable) || entry & pte::beyond_memory || (leaf ? bad_leaf : entry & 0x78);
        if (leaf || walk.reserved_bits) {
            walk.present = true;
            walk.address =
                PhysAddr{(entry & pte::frame & ~low_bits(shift)) | (address & low_bits(shift))};
            return;
        }
        table = entry & pte::frame;
    }
}

} // namespace wp::x86
