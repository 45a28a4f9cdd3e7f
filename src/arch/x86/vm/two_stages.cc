#include "arch/x86/vm/two_stages.hh"

#include "arch/x86/vm/ept.hh"

namespace wp::x86 {

namespace {

using namespace nested_fault;
constexpr PhysAddr nowhere{~u64{0}};

u8 allowed_by(const PageWalk& walk) {
    if (!walk.mapped() || !walk.user) return 0;
    return static_cast<u8>(read | (walk.writable ? write : 0) | (walk.executable ? fetch : 0));
}

bool is_marked(const Ram& ram, const PageWalk& walk) {
    u8 all = 0xff;
    for (unsigned level = 0; level < walk.levels; ++level) all &= *ram.at(walk.entries[level]);
    return walk.dirty && all & pte::accessed;
}

} // namespace

PageWalk walk_second_stage(const Ram& ram, const GuestState& guest, u64 physical) {
    PageWalk walk;
    if (guest.nesting == Nesting::Npt)
        walk_levels(ram, {guest.nested_root, true, false}, physical, walk,
                    [](u64 entry) { return PhysAddr{entry}; });
    else
        walk_ept(ram, guest.nested_root, physical, walk);
    return walk;
}

TwoStageWalk walk_two_stages(const Ram& ram, const SystemState& system, VirtAddr address) {
    TwoStageWalk both;
    PageWalk& result = both.result;
    const bool amd = system.guest.nesting == Nesting::Npt;
    const auto second_stage = [&](u64 physical) -> const PageWalk& {
        auto& [guest_physical, walk] = both.stages[both.count++];
        guest_physical = physical;
        walk = walk_second_stage(ram, system.guest, physical);
        result.unmarked |= amd && !is_marked(ram, walk);
        return walk;
    };

    // AMD's walker asks to write each of the guest's entries, and Intel's only those that change.
    walk_first_stage(ram, system, address, result, [&](u64 physical) {
        const PageWalk& table = second_stage(physical);
        const u8 entry = allowed_by(table) && ram.holds(table.address) ? *ram.at(table.address) : 0;
        both.tried_to_write = amd || (entry & (pte::present | pte::accessed)) == pte::present;
        both.in_table = !(allowed_by(table) & (both.tried_to_write ? write : read));
        return both.in_table ? nowhere : table.address;
    });
    result.obstructed = both.in_table;
    if (!result.mapped()) return both;

    const bool can_get_dirty = result.dirty || both.stages[both.count - 1].walk.writable;
    const PageWalk& page = second_stage(result.address.value());
    result.address = page.mapped() ? page.address : nowhere;
    if (result.user && page.mapped()) result.address = ram.redirected(result.address);
    result.granted = static_cast<u8>(allowed_by(page) & ~(can_get_dirty ? 0 : write));
    result.dirty &= page.dirty;
    result.splintered = !page.large();
    return both;
}

Exit nested_fault_of(const TwoStageWalk& both, VirtAddr address, Access access) {
    u32 tried = 1U << static_cast<unsigned>(access);
    const TwoStageWalk::Stage* stage = &both.stages[both.count - 1];
    if (both.in_table) {
        tried = in_table | read | (both.tried_to_write ? write : 0);
    } else if (allowed_by(stage->walk) & tried) { // so it is the dirty bit that cannot be set
        tried |= in_table | read;
        --stage;
    }
    const PageWalk& walk = stage->walk;
    return {Exit::NestedFault,
            tried | u32{allowed_by(walk)} << allowed_shift | (walk.present ? present : 0) |
                (walk.reserved_bits ? malformed : 0),
            stage->address, address};
}

void mark_second_stage(Ram& ram, const TwoStageWalk& both, bool written) {
    for (unsigned n = 0; n < both.count; ++n)
        mark_accessed(ram, both.stages[n].walk, written || n + 1 < both.count);
}

} // namespace wp::x86
