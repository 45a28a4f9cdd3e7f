#include "arch/x86/system_registers.hh"

#include "arch/x86/vm/extension.hh"

namespace wp::x86 {

namespace {

constexpr u32 platform_id = 0x17, feature_control = 0x3a, spec_ctrl_msr = 0x48, pred_cmd = 0x49,
              microcode_revision = 0x8b, arch_capabilities = 0x10a, tsx_control = 0x122,
              debug_control = 0x1d9, supervisor_state = 0xda0, efer_msr = 0xc0000080;

bool has_tsx_control(const Cpu& cpu) { return cpu.identity.arch_capabilities.value_or(0) & bit(7); }

// An MSR that only stores its value.
struct Plain {
    u64* value = nullptr;
    bool holds_address = false;
};

Plain plain_msr(Cpu& cpu, u32 number) {
    SystemState& system = cpu.system;
    switch (number) {
    case 0x174: return {&system.sysenter[0]};
    case 0x175: return {&system.sysenter[1], true};
    case 0x176: return {&system.sysenter[2], true};
    case 0x277: return {&system.pat};
    case 0xc0000081: return {&system.star};
    case 0xc0000082: return {&system.lstar, true};
    case 0xc0000083: return {&system.cstar, true};
    case 0xc0000084: return {&system.syscall_mask};
    case 0xc0000100: return {&cpu.regs[FsBase], true};
    case 0xc0000101: return {&cpu.regs[GsBase], true};
    case 0xc0000102: return {&system.kernel_gs_base, true};
    case 0xc0000103: return {&system.tsc_aux};
    default: break;
    }
    if (!cpu.identity.amd) return {number == 0x1a0 ? &system.misc_enable : nullptr};
    switch (number) {
    case 0xc0010010: return {&system.system_config};
    case 0xc0010015: return {&system.hardware_config};
    case 0xc0011020: return {&system.load_store_config};
    case 0xc0011029: return {&system.decode_config};
    default: return {};
    }
}

void forget_all_translations(Cpu& cpu) {
    cpu.forget_translations();
    cpu.observer->translations_invalidated(true);
}

void write_efer(Cpu& cpu, u64 value) {
    u64& current = cpu.system.efer;
    cpu.require(!(value & ~cpu.identity.efer_bits));
    cpu.require(!((value ^ current) & efer::lme && cpu.system.cr0 & cr0::pg));
    current = (value & ~efer::lma) | (current & efer::lma);
    cpu.observer->efer_written();
    forget_all_translations(cpu);
}

// A part that has the MSR without STIBP accepts that bit, and ignores it.
void write_spec_ctrl(Cpu& cpu, u64 value) {
    const u64 implemented = cpu.identity.spec_ctrl_bits;
    cpu.require(implemented && !(value & ~(implemented | spec_ctrl::stibp)));
    cpu.system.guest.spec_ctrl = value;
    cpu.system.spec_ctrl = value | cpu.system.guest.host_spec_ctrl;
    cpu.observer->spec_ctrl_written(cpu.system.spec_ctrl & implemented);
}

void write_cr0(Cpu& cpu, u64 value) {
    SystemState& system = cpu.system;
    cpu.require(value >> 32 == 0);
    // Paging exists only in its long-mode form.
    if (value & cr0::pg)
        cpu.require(value & cr0::pe && system.efer & efer::lme && system.cr4 & cr4::pae);
    else
        cpu.require(system.code_size != CodeSize::Bits64 && !(system.cr4 & cr4::pcide));
    const u64 changed = system.cr0 ^ value;
    system.cr0 = value | cr0::et;
    system.efer = value & cr0::pg ? system.efer | efer::lma : system.efer & ~efer::lma;
    if (changed & (cr0::pg | cr0::wp)) forget_all_translations(cpu);
}

void write_cr3(Cpu& cpu, u64 value) {
    const bool keeps_translations = cpu.system.cr4 & cr4::pcide && value & bit(63);
    if (keeps_translations) value &= ~bit(63);
    cpu.require(value >> physical_bits == 0);
    cpu.system.cr3 = value;
    cpu.forget_translations();
    if (!keeps_translations) cpu.observer->pcid_invalidated(cpu.system.pcid());
    cpu.observer->address_space_changed();
}

void write_cr4(Cpu& cpu, u64 value) {
    SystemState& system = cpu.system;
    const u64 changed = system.cr4 ^ value;
    const bool long_mode = system.efer & efer::lma;
    cpu.require(!(value & ~cpu.identity.cr4_bits) && (value & cr4::pae || !long_mode));
    if (changed & value & cr4::pcide) cpu.require(long_mode && (system.cr3 & page_mask) == 0);
    system.cr4 = value;
    if (changed & (cr4::pge | cr4::pcide | cr4::smep | cr4::smap)) forget_all_translations(cpu);
}

unsigned debug_index(Cpu& cpu, unsigned number) {
    const bool alias = number == 4 || number == 5;
    if (number > 7 || (alias && cpu.system.cr4 & cr4::de)) cpu.raise(Vector::InvalidOpcode);
    return alias ? number + 2 : number;
}

u64 real_control(Cpu& cpu, unsigned number) {
    switch (number) {
    case 0: return cpu.system.cr0;
    case 2: return cpu.system.cr2;
    case 3: return cpu.system.cr3;
    case 4: return cpu.system.cr4;
    case 8: return cpu.board.read_msr(msr::task_priority).value_or(0) >> 4;
    default: cpu.raise(Vector::InvalidOpcode);
    }
}

} // namespace

u64 read_msr(Cpu& cpu, u32 number) {
    if (const Plain plain = plain_msr(cpu, number); plain.value) return *plain.value;
    std::optional<u64> value;
    switch (number) {
    case efer_msr: return cpu.system.efer;
    case microcode_revision: return u64{cpu.identity.microcode} << (cpu.identity.amd ? 0 : 32);
    case feature_control:
        if (!cpu.identity.amd) value = cpu.identity.has_vmx ? 5 : 1; // locked
        break;
    case platform_id:
        if (!cpu.identity.amd) value = 0;
        break;
    case debug_control: return 0;
    case spec_ctrl_msr:
        if (cpu.identity.spec_ctrl_bits)
            value =
                cpu.system.guest.host_spec_ctrl ? cpu.system.guest.spec_ctrl : cpu.system.spec_ctrl;
        break;
    case arch_capabilities: value = cpu.identity.arch_capabilities; break;
    case tsx_control:
        if (has_tsx_control(cpu)) value = 3; // disabled, and hidden from CPUID
        break;
    case supervisor_state:
        if (cpu.identity.has_supervisor_state) value = 0; // there is no such part
        break;
    case msr::task_priority: break;
    case msr::tsc: return cpu.board.read_msr(number).value_or(0) + cpu.system.guest.tsc_offset;
    default: value = cpu.board.read_msr(number);
    }
    if (!value && cpu.extension) value = cpu.extension->read_msr(number);
    if (!value) cpu.raise(Vector::GeneralProtection);
    return *value;
}

void write_msr(Cpu& cpu, u32 number, u64 value) {
    if (const Plain plain = plain_msr(cpu, number); plain.value) {
        cpu.require(!plain.holds_address || canonical(value));
        *plain.value = value;
        return;
    }
    switch (number) {
    case efer_msr: return write_efer(cpu, value);
    case microcode_revision:
    case debug_control: return;
    case spec_ctrl_msr: return write_spec_ctrl(cpu, value);
    case tsx_control: return cpu.require(has_tsx_control(cpu) && value <= 3);
    case supervisor_state: return cpu.require(cpu.identity.has_supervisor_state && value == 0);
    case pred_cmd:
        cpu.require(cpu.identity.has_pred_cmd && value <= 1);
        return cpu.observer->pred_cmd_written(value);
    default:
        cpu.require(number != msr::task_priority &&
                    (cpu.board.write_msr(number, value) ||
                     (cpu.extension && cpu.extension->write_msr(number, value))));
    }
}

u64 read_control(Cpu& cpu, unsigned number) {
    const u64 value = real_control(cpu, number);
    return cpu.in_guest() ? cpu.extension->control_as_read(number, value) : value;
}

void write_control(Cpu& cpu, unsigned number, u64 value) {
    if (cpu.extension) {
        const std::optional<u64> real = cpu.extension->control_as_written(number, value);
        if (!real) return;
        value = *real;
    }
    switch (number) {
    case 0: return write_cr0(cpu, value);
    case 2: cpu.system.cr2 = value; return;
    case 3: return write_cr3(cpu, value);
    case 4: return write_cr4(cpu, value);
    case 8: return cpu.require(value < 16 && cpu.board.write_msr(msr::task_priority, value << 4));
    default: cpu.raise(Vector::InvalidOpcode);
    }
}

u64 read_debug(Cpu& cpu, unsigned number) { return cpu.system.dr[debug_index(cpu, number)]; }

void write_debug(Cpu& cpu, unsigned number, u64 value) {
    const unsigned index = debug_index(cpu, number);
    if (index >= 6) {
        cpu.require(value >> 32 == 0);
        value = index == 6 ? as_dr6(value) : as_dr7(value);
    }
    cpu.system.dr[index] = value;
    // Breakpoints are checked on the slow path, so no host pointer may outlive their arming.
    if (index == 7 && value & 0xff) cpu.forget_translations();
}

} // namespace wp::x86
