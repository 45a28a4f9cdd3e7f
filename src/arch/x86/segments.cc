#include "arch/x86/segments.hh"

namespace wp::x86 {

namespace {

[[noreturn]] void refuse(Cpu& cpu, u16 selector, Vector vector = Vector::GeneralProtection) {
    cpu.raise(vector, error_code_for(selector));
}

Descriptor existing_descriptor(Cpu& cpu, u16 selector) {
    const auto descriptor = find_descriptor(cpu, selector);
    if (!descriptor) refuse(cpu, selector);
    return *descriptor;
}

bool in_real_mode(const Cpu& cpu) { return !(cpu.system.cr0 & cr0::pe); }

Descriptor real_mode_segment(u16 selector) { return Descriptor{u64{selector} << 20}; }

} // namespace

std::optional<Descriptor> find_descriptor(Cpu& cpu, u16 selector) {
    const SystemTable& table = selector & 4 ? cpu.system.ldt : cpu.system.gdt;
    if (is_null(selector) || (selector | 7U) > table.limit) return std::nullopt;
    return Descriptor{cpu.mmu.read_as_kernel<u64>(table.base + (selector & ~7U))};
}

Descriptor checked_code_segment(Cpu& cpu, u16 selector, u8 cpl) {
    const Descriptor descriptor = existing_descriptor(cpu, selector);
    const bool reachable =
        descriptor.conforming() ? descriptor.dpl() <= cpl : descriptor.dpl() == cpl;
    if (!descriptor.is_code() || !reachable || (descriptor.is_64_bit() && descriptor.is_32_bit()))
        refuse(cpu, selector);
    if (!descriptor.present()) refuse(cpu, selector, Vector::NotPresent);
    return descriptor;
}

Descriptor checked_stack_segment(Cpu& cpu, u16 selector, u8 cpl, bool to_64_bit) {
    if (is_null(selector) && to_64_bit && cpl != 3 && selector == cpl) return Descriptor{0};
    const Descriptor descriptor = existing_descriptor(cpu, selector);
    if ((selector & 3) != cpl || descriptor.dpl() != cpl || !descriptor.writable())
        refuse(cpu, selector);
    if (!descriptor.present()) refuse(cpu, selector, Vector::StackFault);
    return descriptor;
}

void enter_code_segment(Cpu& cpu, u16 selector, Descriptor descriptor, u8 cpl, u64 offset) {
    const bool is_64_bit = descriptor.is_64_bit() && cpu.system.efer & efer::lma;
    cpu.system.selectors[Cs] = in_real_mode(cpu) ? selector : (selector & ~3) | cpl;
    if (!in_real_mode(cpu)) cpu.system.hidden[Cs] = descriptor.cached();
    cpu.regs[CsBase] = is_64_bit ? 0 : descriptor.base();
    cpu.regs.rip = is_64_bit ? offset : descriptor.base() + static_cast<u32>(offset);
    cpu.set_privilege(cpl, is_64_bit                ? CodeSize::Bits64
                           : descriptor.is_32_bit() ? CodeSize::Bits32
                                                    : CodeSize::Bits16);
}

void set_data_segment(Cpu& cpu, SegmentId which, u16 selector, Descriptor descriptor) {
    cpu.system.selectors[which] = selector;
    cpu.regs[EsBase + unsigned{which}] = descriptor.base();
    if (!in_real_mode(cpu)) cpu.system.hidden[which] = descriptor.cached();
    if (which == Ss) cpu.system.wide_stack = descriptor.is_32_bit();
}

void load_data_segment(Cpu& cpu, SegmentId which, u16 selector) {
    const u8 cpl = cpu.system.cpl;
    Descriptor descriptor{0}; // as on Intel parts, a null selector clears the base
    if (in_real_mode(cpu)) {
        descriptor = real_mode_segment(selector);
    } else if (which == Ss) {
        descriptor =
            checked_stack_segment(cpu, selector, cpl, cpu.system.code_size == CodeSize::Bits64);
    } else if (!is_null(selector)) {
        descriptor = existing_descriptor(cpu, selector);
        const bool outranked = descriptor.dpl() < cpl || descriptor.dpl() < (selector & 3);
        if (!descriptor.readable() || (outranked && !descriptor.conforming()))
            refuse(cpu, selector);
        if (!descriptor.present()) refuse(cpu, selector, Vector::NotPresent);
    }
    set_data_segment(cpu, which, selector, descriptor);
}

void far_jump(Cpu& cpu, u16 selector, u64 offset) {
    const u8 cpl = cpu.system.cpl;
    const Descriptor descriptor =
        in_real_mode(cpu) ? real_mode_segment(selector) : checked_code_segment(cpu, selector, cpl);
    cpu.require(canonical(offset));
    enter_code_segment(cpu, selector, descriptor, cpl, offset);
}

SystemTable checked_system_segment(Cpu& cpu, u16 selector, unsigned type) {
    if (selector & 4 || (selector | 7U) + 8 > cpu.system.gdt.limit) refuse(cpu, selector);
    const Descriptor descriptor = existing_descriptor(cpu, selector);
    if (descriptor.type() != type) refuse(cpu, selector);
    if (!descriptor.present()) refuse(cpu, selector, Vector::NotPresent);
    const u64 high = cpu.mmu.read_as_kernel<u32>(cpu.system.gdt.base + (selector & ~7U) + 8);
    return {descriptor.base() | high << 32, descriptor.limit(), selector};
}

} // namespace wp::x86
