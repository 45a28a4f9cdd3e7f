#include "arch/x86/interrupts.hh"

#include "arch/x86/segments.hh"
#include "arch/x86/vm/extension.hh"

namespace wp::x86 {

namespace {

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

// For a virtual machine's firmware.
void enter_real_mode_handler(Cpu& cpu, u8 vector, VirtAddr resume) {
    const SystemState& system = cpu.system;
    cpu.require(vector * 4U + 3 <= system.idt.limit);
    const auto [offset, selector] =
        cpu.mmu.read<std::array<u16, 2>>(system.idt.base + u64{vector} * 4);
    const std::array frame{static_cast<u16>(resume - cpu.regs[CsBase]), system.selectors[Cs],
                           static_cast<u16>(cpu.regs.rflags())};
    const auto top = static_cast<u16>(cpu.regs[Rsp] - sizeof frame);
    cpu.mmu.write(cpu.regs[SsBase] + top, frame);
    cpu.regs[Rsp] = (cpu.regs[Rsp] & ~low_bits(16)) | top;
    cpu.set_rflags(cpu.regs.rflags() & ~(rflags::tf | rflags::interrupt | rflags::ac));
    cpu.system.halted = cpu.system.interrupt_shadow = false;
    far_jump(cpu, selector, offset);
}

// Protected mode has no usable IDT here: Linux takes no interrupt before it gets to long mode.
void enter_handler(Cpu& cpu, const Event& event, VirtAddr rip) {
    SystemState& system = cpu.system;
    const VirtAddr resume = rip + event.length;
    if (!(system.cr0 & cr0::pe)) return enter_real_mode_handler(cpu, event.vector, resume);
    const bool from_software = event.from_software() && event.kind != Event::DebugTrap;
    const u32 gate_error = event.vector * 8U + 2 + (from_software ? 0 : 1);
    if (!(system.efer & efer::lma) || event.vector * 16U + 15 > system.idt.limit)
        cpu.raise(Vector::GeneralProtection, gate_error);

    const auto words =
        cpu.mmu.read_as_kernel<std::array<u64, 2>>(system.idt.base + u64{event.vector} * 16);
    const Descriptor gate{words[0]};
    constexpr unsigned interrupt_gate = 14, trap_gate = 15;
    if ((gate.type() != interrupt_gate && gate.type() != trap_gate) ||
        (from_software && gate.dpl() < system.cpl))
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
    const u64 frame[] = {event.error_code,     resume - cpu.regs[CsBase],
                         system.selectors[Cs], cpu.regs.rflags() | (event.resumes ? rflags::rf : 0),
                         cpu.regs[Rsp],        system.selectors[Ss]};
    const unsigned skipped = event.has_error_code ? 0 : 1;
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

bool leaves_guest(Cpu& cpu, const Exit& exit, const Event* interrupted = nullptr) {
    if (!cpu.in_guest() || !cpu.extension->exits_for(exit)) return false;
    cpu.extension->leave(exit, interrupted);
    return true;
}

bool leaves_guest(Cpu& cpu, const Fault& fault, const Event* interrupted = nullptr) {
    if (fault.vector != Vector::Exit)
        return leaves_guest(
            cpu,
            Exit{Exit::Exception, static_cast<u8>(fault.vector), fault.error_code, fault.address},
            interrupted);
    cpu.extension->leave(Exit{fault.exit}, interrupted);
    return true;
}

} // namespace

bool deliver(Cpu& cpu, Event event) {
    while (!cpu.gate.guard([&] { enter_handler(cpu, event, cpu.regs.rip); })) {
        Fault nested = cpu.gate.fault;
        if (leaves_guest(cpu, nested, &event)) break;
        const auto first = event.kind == Event::Exception ? Vector{event.vector} : Vector::Nmi;
        if (first == Vector::DoubleFault) return leaves_guest(cpu, Exit{Exit::Shutdown});
        if (nested.vector == Vector::PageFault) cpu.system.cr2 = nested.address;
        if (doubles(first, nested.vector)) {
            nested = {Vector::DoubleFault};
            if (leaves_guest(cpu, nested)) break;
        }
        event = event_of(nested);
    }
    return true;
}

bool deliver_fault(Cpu& cpu, const Fault& fault) {
    if (cpu.in_guest() && leaves_guest(cpu, fault)) return true;
    if (fault.vector == Vector::PageFault) cpu.system.cr2 = fault.address;
    return deliver(cpu, event_of(fault));
}

bool deliver_interrupt(Cpu& cpu, u8 vector) {
    return deliver(cpu,
                   {vector == static_cast<u8>(Vector::Nmi) ? Event::Nmi : Event::External, vector});
}

void software_interrupt(Cpu& cpu, const Event& event, VirtAddr rip) {
    enter_handler(cpu, event, rip);
}

} // namespace wp::x86
