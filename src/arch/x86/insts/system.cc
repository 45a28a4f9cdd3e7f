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
    x.cpu.intercept({Exit::Cpuid});
    const CpuidResult result =
        x.cpu.identity.cpuid(x.reg<u32>(Rax), x.reg<u32>(Rcx), x.cpu.apic_id, x.cpu.system);
    x.regs[Rax] = result[0];
    x.regs[Rbx] = result[1];
    x.regs[Rcx] = result[2];
    x.regs[Rdx] = result[3];
}

template <Exit::Reason Which> void read_tsc(General& x) {
    if (x.cpu.system.cr4 & cr4::tsd) x.require_ring_0();
    x.cpu.intercept({Which});
    set_pair(x, read_msr(x.cpu, msr::tsc));
}

void read_tsc_and_cpu(General& x) {
    read_tsc<Exit::Rdtscp>(x);
    x.regs[Rcx] = static_cast<u32>(x.cpu.system.tsc_aux);
}

void read_counter(General& x) {
    if (!(x.cpu.system.cr4 & cr4::pce)) x.require_ring_0();
    x.cpu.intercept({Exit::Rdpmc});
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

void rdmsr(General& x) {
    x.cpu.intercept({Exit::ReadMsr, x.reg<u32>(Rcx)});
    set_pair(x, read_msr(x.cpu, x.reg<u32>(Rcx)));
}

void wrmsr(General& x) {
    x.cpu.intercept({Exit::WriteMsr, x.reg<u32>(Rcx)});
    write_msr(x.cpu, x.reg<u32>(Rcx), x.regs[Rdx] << 32 | x.reg<u32>(Rax));
}

u64 full_register(General& x, unsigned n) {
    return x.insn.width == 8 ? get<u64>(x, n) : get<u32>(x, n);
}

// A register that does not exist is #UD before it is #GP.
unsigned system_register(General& x, unsigned n, Exit::Reason reason) {
    const u64 existing = x.insn.kind(n) == Kind::Control ? 0x11d : 0xff;
    if (!(existing & bit(x.insn.reg[n]))) x.cpu.raise(Vector::InvalidOpcode);
    x.require_ring_0();
    x.cpu.intercept({reason, x.insn.reg[n], full_register(x, 1 - n), 0,
                     static_cast<u8>(x.insn.reg[1 - n] / 8)});
    return x.insn.reg[n];
}

void from_control(General& x) {
    x.set(0, read_control(x.cpu, system_register(x, 1, Exit::ReadControl)));
}
void to_control(General& x) {
    write_control(x.cpu, system_register(x, 0, Exit::WriteControl), full_register(x, 1));
}
void from_debug(General& x) { x.set(0, read_debug(x.cpu, system_register(x, 1, Exit::ReadDebug))); }
void to_debug(General& x) {
    write_debug(x.cpu, system_register(x, 0, Exit::WriteDebug), full_register(x, 1));
}

void clear_task_switched(General& x) {
    x.cpu.intercept({Exit::Clts});
    write_control(x.cpu, 0, x.cpu.system.cr0 & ~cr0::ts);
}

void halt(General& x) {
    x.cpu.intercept({Exit::Hlt});
    x.cpu.system.halted = true;
}

void invalidate_caches(General& x) { x.cpu.intercept({x.variant() ? Exit::Invd : Exit::Wbinvd}); }

void invalidate_page(General& x) {
    x.cpu.intercept({.reason = Exit::Invlpg, .address = x.address()});
    x.cpu.forget_translations();
    x.cpu.observer->page_invalidated(x.address(), x.cpu.system.pcid());
}

void invalidate_context(General& x) {
    const u64 type = get<u64>(x, 0);
    x.cpu.intercept({Exit::Invpcid, 0, type, x.address(), static_cast<u8>(x.insn.reg[0] / 8)});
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

void disable_interrupts(General& x) {
    x.cpu.require(x.has_io_privilege());
    x.regs.control_flags &= ~u32{rflags::interrupt};
}

void enable_interrupts(General& x) {
    x.cpu.require(x.has_io_privilege());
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
        (x.cpu.system.cpl > 0 ? rflags::iopl : 0) | (x.has_io_privilege() ? 0 : rflags::interrupt);
    return (wanted & ~kept) | (x.regs.rflags() & kept);
}

struct PushFlags : Op {
    template <class T> static void run(General& x) {
        x.cpu.intercept({Exit::Pushf});
        x.push(static_cast<T>(x.regs.rflags() & ~rflags::rf));
    }
};

struct PopFlags : Op {
    static constexpr Then then = Then::Leave;
    template <class T> static void run(General& x) {
        x.cpu.intercept({Exit::Popf});
        const u64 wanted = x.peek<T>() | (x.regs.rflags() & ~low_bits(bits_of<T>));
        x.adjust_stack(sizeof(T));
        x.cpu.set_rflags(permitted_flags(x, wanted) & ~rflags::rf);
    }
};

void require_syscalls(const General& x) {
    if (x.cpu.system.code_size != CodeSize::Bits64 || !(x.cpu.system.efer & efer::sce))
        x.cpu.raise(Vector::InvalidOpcode);
}

void system_call(General& x) {
    require_syscalls(x);
    const SystemState& system = x.cpu.system;
    const auto selector = static_cast<u16>(system.star >> 32);
    x.regs[Rcx] = x.next_rip();
    x.regs[R11] = x.regs.rflags() & ~rflags::rf;
    x.cpu.set_rflags(x.regs[R11] & ~system.syscall_mask);
    set_data_segment(x.cpu, Ss, static_cast<u16>(selector + 8), Descriptor{flat::data});
    enter_code_segment(x.cpu, selector, Descriptor{flat::code_64}, 0, system.lstar);
}

void system_return(General& x) {
    require_syscalls(x);
    x.require_ring_0();
    const bool to_64_bit = x.insn.width == 8;
    x.cpu.require(!to_64_bit || canonical(x.regs[Rcx]));
    const auto selector = static_cast<u16>(x.cpu.system.star >> 48);
    x.cpu.set_rflags(x.regs[R11] & ~rflags::rf);
    set_data_segment(x.cpu, Ss, static_cast<u16>((selector + 8) | 3),
                     Descriptor{flat::data | flat::for_user});
    enter_code_segment(x.cpu, static_cast<u16>(selector + (to_64_bit ? 16 : 0)),
                       Descriptor{(to_64_bit ? flat::code_64 : flat::code_32) | flat::for_user}, 3,
                       x.regs[Rcx]);
}

struct InterruptReturn : Op {
    static constexpr Then then = Then::Jumped;
    template <class T> static void run(General& x) {
        Cpu& cpu = x.cpu;
        cpu.intercept({Exit::Iret});
        cpu.system.nmi_blocked = false;
        if (!(cpu.system.cr0 & cr0::pe)) return in_real_mode<T>(x);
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

    template <class T> static void in_real_mode(General& x) {
        const u64 flags = x.peek<T>(2) | (x.regs.rflags() & ~low_bits(bits_of<T>));
        far_jump(x.cpu, static_cast<u16>(x.peek<T>(1)), x.peek<T>());
        x.adjust_stack(3 * sizeof(T));
        x.cpu.set_rflags(flags);
    }
};

void trap(General& x, Exit::Reason reason, Event::Kind kind, u8 vector) {
    x.cpu.intercept({reason});
    software_interrupt(x.cpu, {.kind = kind, .vector = vector, .length = x.insn.length},
                       x.next_rip() - x.insn.length);
}

void interrupt(General& x) { trap(x, Exit::Int, Event::Software, get<u8>(x, 0)); }
void breakpoint(General& x) { trap(x, Exit::Int3, Event::SoftwareException, 3); }
void debug_trap(General& x) { trap(x, Exit::Int1, Event::DebugTrap, 1); }
void undefined(General& x) { x.cpu.raise(Vector::InvalidOpcode); }
void hypercall(General& x) { x.cpu.board.hypercall(static_cast<u16>(x.insn.imm)); }

using namespace implicit;
using namespace trait;
constexpr Then jumped = Then::Jumped;

constexpr Row rows[] = {
    {"cpuid", alone<identify>, "", rax | rbx | rcx | rdx, rax | rcx, Alone | Serialises},
    {"rdtsc", alone<read_tsc<Exit::Rdtsc>>, "", rax | rdx, 0, Alone | ReadsTime},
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
    {"wbinvd,invd", privileged<invalidate_caches>, "", 0, 0, Privileged | Serialises},
    {"invlpg", privileged<invalidate_page>, "a", 0, 0, Privileged | Serialises},
    {"invpcid", privileged<invalidate_context>, "rr", 0, 0, Privileged | Serialises},
    {"cli", plain<disable_interrupts>, ""},
    {"sti", alone<enable_interrupts>, "", 0, 0, Alone},
    {"stac", alone<user_pages<true>>, "", 0, 0, Alone},
    {"clac", alone<user_pages<false>>, "", 0, 0, Alone},
    {"pushf,pushfd,pushfq", stack_width<PushFlags>, "", 0, flags, Pushes},
    {"popf,popfd,popfq", stack_width<PopFlags>, "", flags, 0, Alone | Pops | ChangesMode},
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
