#include "arch/x86/vm/world.hh"

#include "arch/x86/system_registers.hh"

namespace wp::x86 {

Segment segment_of(const Cpu& cpu, SegmentId which) {
    const SystemState& system = cpu.system;
    const auto [limit, attributes, padding] = system.hidden[which];
    if (which < Ldtr)
        return {cpu.regs[EsBase + unsigned{which}], limit, system.selectors[which], attributes};
    const SystemTable& table = which == Ldtr ? system.ldt : system.tss;
    return {table.base, table.limit, static_cast<u16>(table.selector), attributes};
}

void install_segment(Cpu& cpu, SegmentId which, const Segment& segment) {
    SystemState& system = cpu.system;
    system.hidden[which] = {segment.limit, segment.attributes};
    if (which >= Ldtr) {
        const u32 limit = segment.attributes & SegmentCache::present ? segment.limit : 0;
        (which == Ldtr ? system.ldt : system.tss) = {segment.base, limit, segment.selector};
        return;
    }
    system.selectors[which] = segment.selector;
    cpu.regs[EsBase + unsigned{which}] = segment.base;
}

World world_of(const Cpu& cpu) {
    const SystemState& system = cpu.system;
    World world{.segments = {},
                .gdt = system.gdt,
                .idt = system.idt,
                .cr0 = system.cr0,
                .cr3 = system.cr3,
                .cr4 = system.cr4,
                .efer = system.efer,
                .pat = system.pat,
                .dr7 = system.dr[7],
                .rip = cpu.regs.rip - cpu.regs[CsBase],
                .rsp = cpu.regs[Rsp],
                .rflags = cpu.regs.rflags(),
                .sysenter = {system.sysenter[0], system.sysenter[1], system.sysenter[2]},
                .cpl = system.cpl,
                .interrupt_shadow = system.interrupt_shadow};
    for (u8 which = Es; which <= Tr; ++which)
        world.segments[which] = segment_of(cpu, SegmentId{which});
    return world;
}

bool is_runnable(const Cpu& cpu, const World& world) {
    constexpr u64 virtual_8086 = bit(17);
    constexpr u16 both_sizes = SegmentCache::is_64_bit | SegmentCache::is_32_bit;
    const bool long_mode = world.cr0 & cr0::pe && world.efer & efer::lme && world.cr4 & cr4::pae &&
                           (world.segments[Cs].attributes & both_sizes) != both_sizes;
    return world.cr0 >> 32 == 0 && world.cr3 >> physical_bits == 0 && world.dr7 >> 32 == 0 &&
           !(world.cr4 & ~cpu.identity.cr4_bits) && !(world.efer & ~cpu.identity.efer_bits) &&
           !(world.rflags & virtual_8086) && (long_mode || !(world.cr0 & cr0::pg));
}

void switch_world(Cpu& cpu, const World& world, const GuestState& guest) {
    SystemState& system = cpu.system;
    for (u8 which = Es; which <= Tr; ++which)
        install_segment(cpu, SegmentId{which}, world.segments[which]);
    system.gdt = world.gdt;
    system.idt = world.idt;
    system.cr0 = world.cr0 | cr0::et;
    system.cr3 = world.cr3;
    system.cr4 = world.cr4;
    system.efer = (world.efer & ~efer::lma) | (world.cr0 & cr0::pg ? efer::lma : 0);
    system.pat = world.pat;
    system.dr[7] = as_dr7(world.dr7);
    std::ranges::copy(world.sysenter, system.sysenter);
    system.cpl = world.cr0 & cr0::pe ? world.cpl & 3 : 0;
    system.interrupt_shadow = world.interrupt_shadow;
    system.halted = false;
    system.guest = guest;

    const u16 code = world.segments[Cs].attributes;
    const bool is_64_bit = system.efer & efer::lma && code & SegmentCache::is_64_bit;
    system.code_size = is_64_bit                        ? CodeSize::Bits64
                       : code & SegmentCache::is_32_bit ? CodeSize::Bits32
                                                        : CodeSize::Bits16;
    system.wide_stack = world.segments[Ss].attributes & SegmentCache::is_32_bit;
    if (is_64_bit) cpu.regs[CsBase] = 0;
    cpu.regs.rip = cpu.regs[CsBase] + (is_64_bit ? world.rip : static_cast<u32>(world.rip));
    cpu.regs[Rsp] = world.rsp;
    cpu.set_rflags(world.rflags);
    cpu.forget_translations();
    cpu.observer->machine_changed();
}

} // namespace wp::x86
