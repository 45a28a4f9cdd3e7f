#include "arch/x86/insts/context.hh"

namespace wp::x86 {

void General::require_sse() const {
    if (cpu.system.cr0 & cr0::em || !(cpu.system.cr4 & cr4::osfxsr))
        cpu.raise(Vector::InvalidOpcode);
    if (cpu.system.cr0 & cr0::ts) cpu.raise(Vector::DeviceNotAvailable);
}

void General::require_avx() const {
    if (!(cpu.system.cr4 & cr4::osxsave && cpu.system.xcr0 & xcr0::avx))
        cpu.raise(Vector::InvalidOpcode);
    if (cpu.system.cr0 & cr0::ts) cpu.raise(Vector::DeviceNotAvailable);
}

void General::require_x87() const {
    if (cpu.system.cr0 & (cr0::em | cr0::ts)) cpu.raise(Vector::DeviceNotAvailable);
}

void General::wait_for_x87() const {
    require_x87();
    if (cpu.x87.error_pending()) cpu.raise(Vector::X87Error);
}

VirtAddr General::vector_address() const {
    cpu.require(!insn.aligned || (address() & (insn.memory_bytes - 1U)) == 0);
    return address();
}

Vec General::get_vector(unsigned n) const {
    Vec value;
    switch (insn.kind(n)) {
    case Kind::Xmm: return regs.xmm[n == 0 ? insn.first_source() : insn.reg[n]];
    case Kind::Mmx: value.set(0, cpu.x87.physical[insn.reg[n]].mantissa); break;
    case Kind::Reg: value.set(0, read_file<u64>(insn.reg[n]) & low_bits(insn.width * 8U)); break;
    case Kind::Imm: value.set(0, static_cast<u8>(insn.imm)); break;
    default:
        if (insn.memory_bytes == 8)
            value.set(0, cpu.mmu.read<u64>(address()));
        else if (insn.memory_bytes == 4)
            value.set(0, cpu.mmu.read<u32>(address()));
        else if (insn.memory_bytes == sizeof(Vec))
            return cpu.mmu.read<Vec>(vector_address());
        else
            cpu.mmu.read(vector_address(), &value, std::min<unsigned>(insn.memory_bytes, 16));
    }
    return value;
}

void General::set_vector(unsigned n, const Vec& value) {
    switch (insn.kind(n)) {
    case Kind::Xmm: set_ymm(insn.reg[n], {{value, {}}}); break;
    case Kind::Mmx: cpu.x87.physical[insn.reg[n]] = {value.get<u64>(0), 0xffff}; break;
    case Kind::Reg: write_file(insn.reg[n], value.get<u64>(0) & low_bits(insn.width * 8U)); break;
    default:
        if (insn.memory_bytes == 8)
            cpu.mmu.write(address(), value.get<u64>(0));
        else if (insn.memory_bytes == sizeof(Vec))
            cpu.mmu.write(vector_address(), value);
        else
            cpu.mmu.write(vector_address(), &value, std::min<unsigned>(insn.memory_bytes, 16));
    }
}

Wide General::get_wide(unsigned n) const {
    if (insn.kind(n) == Kind::Xmm) return ymm(n == 0 ? insn.first_source() : insn.reg[n]);
    if (in_memory(n) && insn.memory_bytes == sizeof(Wide))
        return cpu.mmu.read<Wide>(vector_address());
    return {{get_vector(n), {}}};
}

void General::set_wide(unsigned n, const Wide& value) {
    if (insn.kind(n) == Kind::Xmm)
        set_ymm(insn.reg[n], {{value.lanes[0], insn.wide ? value.lanes[1] : Vec{}}});
    else if (in_memory(n) && insn.memory_bytes == sizeof(Wide))
        cpu.mmu.write(vector_address(), value);
    else
        set_vector(n, value.lanes[0]);
}

} // namespace wp::x86
