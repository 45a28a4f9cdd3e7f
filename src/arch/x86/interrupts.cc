#include "arch/x86/interrupts.hh"

#include "arch/x86/segments.hh"

namespace wp::x86 {

namespace {

struct Event {
    u8 vector;
    VirtAddr resume;
    bool from_software = false;
    std::optional<u32> error_code = std::nullopt;
    u64 pushed_flags = 0;
};

bool pushes_error_code(Vector vector) {
    return vector == Vector::DoubleFault || vector == Vector::AlignmentCheck ||
           (vector >= Vector::InvalidTss && vector <= Vector::PageFault);
}

bool contributory(Vector vector) {
    return vector == Vector::DivideError ||
           (vector >= Vector::InvalidTss && vector <= Vector::GeneralProtection);
}

bool doubles(Vector first, Vector second) {
    return first == Vector::PageFault ? second == Vector::PageFault || contributory(second)
                                      : contributory(first) && contributory(second);
}

u64 stack_from_tss(Cpu& cpu, u32 offset) {
    const SystemTable& tss = cpu.system.tss;
    if (offset + 7 > tss.limit) cpu.raise(Vector::InvalidTss, tss.selector & ~3U);
    return cpu.mmu.read_as_kernel<u64>(tss.base + offset);
}

// Only long mode has a usable IDT here: Linux takes no interrupt before it gets there.
void enter_handler(Cpu& cpu, const Event& event) {
    SystemState& system = cpu.system;
    const u32 gate_error = event.vector * 8U + 2 + (event.from_software ? 0 : 1);
    if (!(system.efer & efer::lma) || event.vector * 16U + 15 > system.idt.limit)
        cpu.raise(Vector::GeneralProtection, gate_error);

    const auto words =
        cpu.mmu.read_as_kernel<std::array<u64, 2>>(system.idt.base + u64{event.vector} * 16);
    const Descriptor gate{words[0]};
    constexpr unsigned interrupt_gate = 14, trap_gate = 15;
    if ((gate.type() != interrupt_gate && gate.type() != trap_gate) ||
        (event.from_software && gate.dpl() < system.cpl))
        cpu.raise(Vector::GeneralProtection, gate_error);
    if (!gate.present()) cpu.raise(Vector::NotPresent, gate_error);

    const auto selector = static_cast<u16>(words[0] >> 16);
    const u64 handler = (words[0] & 0xffff) | (words[0] >> 48) << 16 | words[1] << 32;
    const auto code = find_descriptor(cpu, selector);
    if (!code || !code->is_code() || !code->is_64_bit() || code->dpl() > system.cpl)
        cpu.raise(Vector::GeneralProtection, error_code_for(selector));
    if (!code->present()) cpu.raise(Vector::NotPresent, error_code_for(selector));
    cpu.require(canonical(handler));

    const u8 cpl = code->conforming() ? system.cpl : code->dpl();
    const u32 ist = words[0] >> 32 & 7;
    const u64 stack = ist != 0            ? stack_from_tss(cpu, 28 + 8 * ist)
                      : cpl != system.cpl ? stack_from_tss(cpu, 4 + 8U * cpl)
                                          : cpu.regs[Rsp];
    const u64 frame[] = {event.error_code.value_or(0),
                         event.resume - cpu.regs[CsBase],
                         system.selectors[Cs],
                         cpu.regs.rflags() | event.pushed_flags,
                         cpu.regs[Rsp],
                         system.selectors[Ss]};
    const unsigned skipped = event.error_code ? 0 : 1;
    const unsigned bytes = (6 - skipped) * 8;
    const u64 top = (stack & ~u64{15}) - bytes;
    cpu.mmu.write_with(cpl == 3 ? Rights::User : Rights::Kernel, top, frame + skipped, bytes);

    cpu.regs[Rsp] = top;
    if (cpl != system.cpl) set_data_segment(cpu, Ss, cpl, Descriptor{0});
    cpu.regs.control_flags &= ~static_cast<u32>(rflags::tf | rflags::nt | rflags::rf |
                                                (gate.type() == trap_gate ? 0 : rflags::interrupt));
    system.halted = false;
    system.interrupt_shadow = false;
    enter_code_segment(cpu, selector, *code, cpl, handler);
}

} // namespace

bool deliver_fault(Cpu& cpu, Fault fault) {
    for (;;) {
        if (fault.vector == Vector::PageFault) cpu.system.cr2 = fault.address;
        Event event{static_cast<u8>(fault.vector), cpu.regs.rip};
        if (pushes_error_code(fault.vector)) event.error_code = fault.error_code;
        if (fault.vector != Vector::Debug) event.pushed_flags = rflags::rf;
        if (cpu.gate.guard([&] { enter_handler(cpu, event); })) return true;

        if (fault.vector == Vector::DoubleFault) return false;
        const Fault nested = cpu.gate.fault;
        if (nested.vector == Vector::PageFault) cpu.system.cr2 = nested.address;
        fault = doubles(fault.vector, nested.vector) ? Fault{Vector::DoubleFault} : nested;
    }
}

bool deliver_interrupt(Cpu& cpu, u8 vector) {
    return cpu.gate.guard([&] {
        enter_handler(cpu, {vector, cpu.regs.rip});
    }) || deliver_fault(cpu, cpu.gate.fault);
}

void software_interrupt(Cpu& cpu, u8 vector, VirtAddr next, bool checks_privilege) {
    enter_handler(cpu, {vector, next, checks_privilege});
}

} // namespace wp::x86
