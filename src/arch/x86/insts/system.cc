// Instructions that read or change the state of the system, apart from segmentation.

#include "arch/x86/insts/handlers.hh"
#include "arch/x86/interrupts.hh"
#include "arch/x86/segments.hh"
#include "arch/x86/system_registers.hh"

namespace wp::x86 {

namespace {

void set_pair(General& x, u64 value) {
    x.regs[Rax] = static_cast<u32>(value);
    x.regs[Rdx] = value >> 32;
}

void identify(General& x) {
    const CpuidResult result =
        x.cpu.identity.cpuid(x.reg<u32>(Rax), x.reg<u32>(Rcx), x.cpu.apic_id, x.cpu.system);
    x.regs[Rax] = result[0];
    x.regs[Rbx] = result[1];
    x.regs[Rcx] = result[2];
    x.regs[Rdx] = result[3];
}

void read_tsc(General& x) {
    if (x.cpu.system.cr4 & cr4::tsd) x.require_ring_0();
    set_pair(x, read_msr(x.cpu, msr::tsc));
}

void read_tsc_and_cpu(General& x) {
    read_tsc(x);
    x.regs[Rcx] = static_cast<u32>(x.cpu.system.tsc_aux);
}

void read_counter(General& x) {
    if (!(x.cpu.system.cr4 & cr4::pce)) x.require_ring_0();
    const std::optional<u64> value = x.cpu.board.read_counter(x.reg<u32>(Rcx));
    x.cpu.require(value.has_value());
    set_pair(x, value.value_or(0));
}

// The same seed gives each CPU the same numbers, whenever it asks. They never run out.
struct Random : Op {
    static constexpr Then then = Then::Leave;
    template <class T> static void run(General& x) {
        const u64 stream = scrambled(scrambled(x.cpu.seed) + x.cpu.apic_id);
        x.set(0, static_cast<T>(scrambled(stream + x.cpu.system.random_draws++)));
        x.regs.flags.unpack(rflags::cf);
    }

    static u64 scrambled(u64 value) {
        for (int round = 0; round < 3; ++round)
            value = (value ^ value >> 31) * 0xd6e8feb86659fd93 + 0x9e3779b97f4a7c15;
        return value ^ value >> 32;
    }
};

void rdmsr(General& x) { set_pair(x, read_msr(x.cpu, x.reg<u32>(Rcx))); }
void wrmsr(General& x) { write_msr(x.cpu, x.reg<u32>(Rcx), x.regs[Rdx] << 32 | x.reg<u32>(Rax)); }

u64 full_register(General& x, unsigned n) {
    return x.insn.width == 8 ? get<u64>(x, n) : get<u32>(x, n);
}

// A register that does not exist is #UD before it is #GP.
unsigned system_register(General& x, unsigned n) {
    const u64 existing = x.insn.kind(n) == Kind::Control ? 0x11d : 0xff;
    if (!(existing & bit(x.insn.reg[n]))) x.cpu.raise(Vector::InvalidOpcode);
    x.require_ring_0();
    return x.insn.reg[n];
}

void from_control(General& x) { x.set(0, read_control(x.cpu, system_register(x, 1))); }
void to_control(General& x) { write_control(x.cpu, system_register(x, 0), full_register(x, 1)); }
void from_debug(General& x) { x.set(0, read_debug(x.cpu, system_register(x, 1))); }
void to_debug(General& x) { write_debug(x.cpu, system_register(x, 0), full_register(x, 1)); }
void clear_task_switched(General& x) { x.cpu.system.cr0 &= ~cr0::ts; }
void halt(General& x) { x.cpu.system.halted = true; }
void no_effect(General&) {}

void invalidate_page(General& x) {
    x.cpu.forget_translations();
    x.cpu.observer->page_invalidated(x.address(), x.cpu.system.pcid());
}

void invalidate_context(General& x) {
    const u64 type = get<u64>(x, 0);
    const auto [pcid, address] = x.cpu.mmu.read<std::array<u64, 2>>(x.address());
    x.cpu.require(type <= 3 && pcid <= page_mask && (type != 0 || canonical(address)));
    x.cpu.require(type > 1 || pcid == 0 || x.cpu.system.cr4 & cr4::pcide);
    x.cpu.forget_translations();
    if (type == 0)
        x.cpu.observer->page_invalidated(address, static_cast<u16>(pcid));
    else if (type == 1)
        x.cpu.observer->pcid_invalidated(static_cast<u16>(pcid));
    else
        x.cpu.observer->translations_invalidated(type == 2);
}

bool has_io_privilege(const General& x) {
    return x.cpu.system.cpl <= (x.regs.control_flags >> 12 & 3);
}

void disable_interrupts(General& x) {
    x.cpu.require(has_io_privilege(x));
    x.regs.control_flags &= ~u32{rflags::interrupt};
}

void enable_interrupts(General& x) {
    x.cpu.require(has_io_privilege(x));
    x.cpu.system.interrupt_shadow = !(x.regs.control_flags & rflags::interrupt);
    x.regs.control_flags |= u32{rflags::interrupt};
}

template <bool Open> void user_pages(General& x) {
    if (x.cpu.system.cpl != 0) x.cpu.raise(Vector::InvalidOpcode);
    x.cpu.set_rflags((x.regs.rflags() & ~rflags::ac) | (Open ? rflags::ac : 0));
}

// What POPF or IRET leaves in RFLAGS, given the privilege at which it runs.
u64 permitted_flags(const General& x, u64 wanted) {
    const u64 kept =
        (x.cpu.system.cpl > 0 ? rflags::iopl : 0) | (has_io_privilege(x) ? 0 : rflags::interrupt);
    return (wanted & ~kept) | (x.regs.rflags() & kept);
}

struct PushFlags : Op {
    template <class T> static void run(General& x) {
        x.push(static_cast<T>(x.regs.rflags() & ~rflags::rf));
    }
};

struct PopFlags : Op {
    static constexpr Then then = Then::Leave;
    template <class T> static void run(General& x) {
        const u64 wanted = x.peek<T>() | (x.regs.rflags() & ~low_bits(bits_of<T>));
        x.adjust_stack(sizeof(T));
        x.cpu.set_rflags(permitted_flags(x, wanted) & ~rflags::rf);
    }
};

void check_port(General& x, u16 port, unsigned bytes) {
    if (has_io_privilege(x)) return;
    const SystemTable& tss = x.cpu.system.tss;
    x.cpu.require(tss.limit >= 103);
    const u32 offset = x.cpu.mmu.read_as_kernel<u16>(tss.base + 102) + port / 8U;
    x.cpu.require(offset < tss.limit);
    x.cpu.require(
        !(x.cpu.mmu.read_as_kernel<u16>(tss.base + offset) >> port % 8 & low_bits(bytes)));
}

struct In : Op {
    static constexpr Then then = Then::Leave;
    template <class T> static void run(General& x) {
        check_port(x, get<u16>(x, 1), sizeof(T));
        x.set(0, static_cast<T>(x.cpu.board.read_port(get<u16>(x, 1), sizeof(T))));
    }
};

struct Out : Op {
    static constexpr Then then = Then::Leave;
    template <class T> static void run(General& x) {
        check_port(x, get<u16>(x, 0), sizeof(T));
        x.cpu.board.write_port(get<u16>(x, 0), sizeof(T), static_cast<u32>(get<T>(x, 1)));
    }
};

void require_syscalls(const General& x) {
    if (x.cpu.system.code_size != CodeSize::Bits64 || !(x.cpu.system.efer & efer::sce))
        x.cpu.raise(Vector::InvalidOpcode);
}

constexpr u64 flat_64_bit = bit(53), flat_32_bit = bit(54);

void system_call(General& x) {
    require_syscalls(x);
    const SystemState& system = x.cpu.system;
    const auto selector = static_cast<u16>(system.star >> 32);
    x.regs[Rcx] = x.next_rip();
    x.regs[R11] = x.regs.rflags() & ~rflags::rf;
    x.cpu.set_rflags(x.regs[R11] & ~system.syscall_mask);
    set_data_segment(x.cpu, Ss, static_cast<u16>(selector + 8), Descriptor{flat_32_bit});
    enter_code_segment(x.cpu, selector, Descriptor{flat_64_bit}, 0, system.lstar);
}

void system_return(General& x) {
    require_syscalls(x);
    x.require_ring_0();
    const bool to_64_bit = x.insn.width == 8;
    x.cpu.require(!to_64_bit || canonical(x.regs[Rcx]));
    const auto selector = static_cast<u16>(x.cpu.system.star >> 48);
    x.cpu.set_rflags(x.regs[R11] & ~rflags::rf);
    set_data_segment(x.cpu, Ss, static_cast<u16>((selector + 8) | 3), Descriptor{flat_32_bit});
    enter_code_segment(x.cpu, static_cast<u16>(selector + (to_64_bit ? 16 : 0)),
                       Descriptor{to_64_bit ? flat_64_bit : flat_32_bit}, 3, x.regs[Rcx]);
}

struct InterruptReturn : Op {
    static constexpr Then then = Then::Jumped;
    template <class T> static void run(General& x) {
        Cpu& cpu = x.cpu;
        cpu.system.nmi_blocked = false;
        cpu.require(cpu.system.code_size == CodeSize::Bits64 &&
                    !(x.regs.control_flags & rflags::nt));
        const auto stack_selector = static_cast<u16>(x.peek<T>(4));
        const u64 rsp = x.peek<T>(3);
        const u64 flags = permitted_flags(x, x.peek<T>(2));
        const auto selector = static_cast<u16>(x.peek<T>(1));
        const u64 rip = x.peek<T>(0);

        const u8 cpl = selector & 3;
        if (cpl < cpu.system.cpl) cpu.raise(Vector::GeneralProtection, error_code_for(selector));
        const Descriptor code = checked_code_segment(cpu, selector, cpl);
        const Descriptor stack = checked_stack_segment(cpu, stack_selector, cpl, code.is_64_bit());
        cpu.require(canonical(rip));
        x.regs[Rsp] = rsp;
        set_data_segment(cpu, Ss, stack_selector, stack);
        cpu.set_rflags(flags);
        enter_code_segment(cpu, selector, code, cpl, rip);
    }
};

void interrupt(General& x) { software_interrupt(x.cpu, get<u8>(x, 0), x.next_rip()); }
void breakpoint(General& x) { software_interrupt(x.cpu, 3, x.next_rip()); }
void debug_trap(General& x) { software_interrupt(x.cpu, 1, x.next_rip(), false); }
void undefined(General& x) { x.cpu.raise(Vector::InvalidOpcode); }
void hypercall(General& x) { x.cpu.board.hypercall(static_cast<u16>(x.insn.imm)); }

using namespace implicit;
using namespace trait;
constexpr Then jumped = Then::Jumped;

constexpr Row rows[] = {
    {"cpuid", alone<identify>, "", rax | rbx | rcx | rdx, rax | rcx, Alone | Serialises},
    {"rdtsc", alone<read_tsc>, "", rax | rdx, 0, Alone | ReadsTime},
    {"rdtscp", alone<read_tsc_and_cpu>, "", rax | rcx | rdx, 0, Alone | ReadsTimeInOrder},
    {"rdpmc", alone<read_counter>, "", rax | rdx, rcx, Alone | ReadsTimeInOrder},
    {"rdrand,rdseed", any_width<Random>, "w", flags, 0, Alone},
    {"rdmsr", privileged<rdmsr>, "", rax | rdx, rcx, Privileged | UsesMsr},
    {"wrmsr", privileged<wrmsr>, "", 0, rax | rcx | rdx, Privileged | UsesMsr},
    {"mov.from_cr", alone<from_control>, "w-", 0, 0, Privileged},
    {"mov.to_cr", alone<to_control>, "-r", 0, 0, Privileged | Serialises},
    {"mov.from_dr", alone<from_debug>, "w-", 0, 0, Privileged},
    {"mov.to_dr", alone<to_debug>, "-r", 0, 0, Privileged | Serialises},
    {"clts", privileged<clear_task_switched>, "", 0, 0, Privileged | Serialises},
    {"hlt", privileged<halt>, "", 0, 0, Privileged | Serialises},
    {"wbinvd,invd", privileged<no_effect>, "", 0, 0, Privileged | Serialises},
    {"invlpg", privileged<invalidate_page>, "a", 0, 0, Privileged | Serialises},
    {"invpcid", privileged<invalidate_context>, "rr", 0, 0, Privileged | Serialises},
    {"cli", plain<disable_interrupts>, ""},
    {"sti", alone<enable_interrupts>, "", 0, 0, Alone},
    {"stac", alone<user_pages<true>>, "", 0, 0, Alone},
    {"clac", alone<user_pages<false>>, "", 0, 0, Alone},
    {"pushf,pushfd,pushfq", stack_width<PushFlags>, "", 0, flags, Pushes},
    {"popf,popfd,popfq", stack_width<PopFlags>, "", flags, 0, Alone | Pops | ChangesMode},
    {"in", any_width<In>, "wr", 0, 0, Alone | Serialises},
    {"out", source_width<Out>, "rr", 0, 0, Alone | Serialises},
    {"syscall", plain<system_call, jumped>, "", rcx | bit(R11), flags, Alone | Enters},
    {"sysret,sysretq", plain<system_return, jumped>, "", flags, rcx, Privileged | Drains},
    {"iret,iretd,iretq", any_width<InterruptReturn>, "", flags | rsp, 0, Alone | Pops | Serialises},
    {"int", plain<interrupt, jumped>, "-", rsp, 0, Alone | Enters},
    {"int3", plain<breakpoint, jumped>, "", rsp, 0, Alone | Enters},
    {"int1", plain<debug_trap, jumped>, "", rsp, 0, Alone | Enters},
    {"ud0,ud1,ud2", alone<undefined>, "--", 0, 0, Alone | Drains},
    {"m5op", alone<hypercall>, "", rax, 0, Alone | FencesLoads},
};

} // namespace

std::span<const Row> system_rows() { return rows; }

} // namespace wp::x86
