// Segment registers, descriptor tables and far transfers.

#include "arch/x86/insts/handlers.hh"
#include "arch/x86/segments.hh"
#include "arch/x86/system_registers.hh"

namespace wp::x86 {

namespace {

// A selector or CR0 goes to memory as 16 bits, and to a register at the operand size.
void store_word(General& x, u64 value) {
    if (x.in_memory(0) || x.insn.width == 2)
        x.set(0, static_cast<u16>(value));
    else
        x.set(0, value);
}

void load_selector(General& x, u16 selector) {
    const auto which = static_cast<SegmentId>(x.insn.reg[0]);
    if (which == Cs) x.cpu.raise(Vector::InvalidOpcode);
    load_data_segment(x.cpu, which, selector);
    x.cpu.system.interrupt_shadow = which == Ss;
}

void from_segment(General& x) { store_word(x, x.cpu.system.selectors[x.insn.reg[1]]); }
void to_segment(General& x) { load_selector(x, get<u16>(x, 1)); }

struct PushSegment : Op {
    template <class T> static void run(General& x) {
        x.push(static_cast<T>(x.cpu.system.selectors[x.insn.reg[0]]));
    }
};

struct PopSegment : Op {
    static constexpr Then then = Then::Leave;
    template <class T> static void run(General& x) {
        load_selector(x, static_cast<u16>(x.peek<T>()));
        x.adjust_stack(sizeof(T));
    }
};

void require_64_bit(const General& x, bool enabled = true) {
    if (x.cpu.system.code_size != CodeSize::Bits64 || !enabled) x.cpu.raise(Vector::InvalidOpcode);
}

void swap_gs(General& x) {
    require_64_bit(x);
    std::swap(x.regs[GsBase], x.cpu.system.kernel_gs_base);
}

template <Slot Base> struct ReadBase : Op {
    template <class T> static void run(General& x) {
        require_64_bit(x, x.cpu.system.cr4 & cr4::fsgsbase);
        x.set(0, x.reg<T>(Base));
    }
};

template <Slot Base> struct WriteBase : Op {
    static constexpr Then then = Then::Leave;
    template <class T> static void run(General& x) {
        require_64_bit(x, x.cpu.system.cr4 & cr4::fsgsbase);
        x.cpu.require(canonical(get<T>(x, 0)));
        x.regs[Base] = get<T>(x, 0);
    }
};

unsigned base_bytes(const General& x) { return x.cpu.system.code_size == CodeSize::Bits64 ? 8 : 4; }

// By Exit::Table.
constexpr SystemTable SystemState::*tables[] = {&SystemState::idt, &SystemState::gdt,
                                                &SystemState::ldt, &SystemState::tss};

template <Exit::Table Which> void load_table(General& x) {
    x.cpu.intercept({Exit::WriteTable, Which});
    u8 image[10] = {};
    x.cpu.mmu.read(x.address(), image, 2 + base_bytes(x));
    const u64 mask = base_bytes(x) == 4 && x.insn.width == 2 ? low_bits(24) : ~u64{0};
    x.cpu.system.*tables[Which] = {load_bytes<u64>(image + 2) & mask, load_bytes<u16>(image)};
}

template <Exit::Table Which> void store_table(General& x) {
    x.cpu.intercept({Exit::ReadTable, Which});
    u8 image[10];
    store_bytes(image, static_cast<u16>((x.cpu.system.*tables[Which]).limit));
    store_bytes(image + 2, (x.cpu.system.*tables[Which]).base);
    x.cpu.mmu.write(x.address(), image, 2 + base_bytes(x));
}

void load_ldt(General& x) {
    x.cpu.intercept({Exit::WriteTable, Exit::Ldt});
    const u16 selector = get<u16>(x, 0);
    x.cpu.system.ldt =
        is_null(selector) ? SystemTable{} : checked_system_segment(x.cpu, selector, 2);
    x.cpu.system.hidden[Ldtr].attributes = is_null(selector) ? 0 : SegmentCache::local_table;
}

void load_task_register(General& x) {
    constexpr unsigned available_tss = 9;
    x.cpu.intercept({Exit::WriteTable, Exit::Tss});
    const u16 selector = get<u16>(x, 0);
    const SystemTable tss = checked_system_segment(x.cpu, selector, available_tss);
    const VirtAddr type = x.cpu.system.gdt.base + (selector & ~7U) + 5;
    const u8 busy = x.cpu.mmu.read_as_kernel<u8>(type) | 2;
    x.cpu.mmu.write_with(Rights::Kernel, type, &busy, 1);
    x.cpu.system.tss = tss;
    x.cpu.system.hidden[Tr].attributes = SegmentCache::busy_tss;
}

template <Exit::Table Which> void store_table_selector(General& x) {
    x.cpu.intercept({Exit::ReadTable, Which});
    store_word(x, static_cast<u16>((x.cpu.system.*tables[Which]).selector));
}

void store_machine_status(General& x) {
    x.cpu.intercept({Exit::Smsw});
    store_word(x, read_control(x.cpu, 0));
}

std::optional<Descriptor> visible_descriptor(General& x, u16 selector) {
    const auto descriptor = find_descriptor(x.cpu, selector);
    const bool visible =
        descriptor && (descriptor->conforming() ||
                       descriptor->dpl() >= std::max<u8>(x.cpu.system.cpl, selector & 3));
    return visible ? descriptor : std::nullopt;
}

template <bool Write> void verify(General& x) {
    const auto descriptor = visible_descriptor(x, get<u16>(x, 0));
    x.regs.flags.set_zf(descriptor && (Write ? descriptor->writable() : descriptor->readable()));
}

template <bool Limit> struct Inspect : Op {
    template <class T> static void run(General& x) {
        const auto descriptor = visible_descriptor(x, get<u16>(x, 1));
        constexpr u64 ldt_and_tss = bit(2) | bit(9) | bit(11);
        const bool known =
            descriptor && (!descriptor->is_system() || ldt_and_tss & bit(descriptor->type()));
        x.regs.flags.set_zf(known);
        if (known)
            x.set(0, static_cast<T>(Limit ? descriptor->limit()
                                          : descriptor->bits() >> 32 & 0xffff00));
    }
};

struct FarPointer {
    u16 selector;
    u64 offset;
};

FarPointer far_pointer(General& x) {
    if (x.insn.memory_bytes == 0)
        return {static_cast<u16>(x.insn.imm), static_cast<u32>(x.insn.disp)};
    u64 offset = 0;
    x.cpu.mmu.read(x.address(), &offset, x.insn.width);
    return {x.cpu.mmu.read<u16>(x.address() + x.insn.width), offset};
}

void jump_far(General& x) {
    const auto [selector, offset] = far_pointer(x);
    far_jump(x.cpu, selector, offset);
}

struct CallFar : Op {
    static constexpr Then then = Then::Jumped;
    template <class T> static void run(General& x) {
        const auto [selector, offset] = far_pointer(x);
        const std::array link{static_cast<T>(x.next_rip() - x.code_base()),
                              static_cast<T>(x.cpu.system.selectors[Cs])};
        x.cpu.mmu.write(x.stack_address(-sizeof link), link);
        far_jump(x.cpu, selector, offset);
        x.adjust_stack(-sizeof link);
    }
};

struct LoadFarPointer : Op {
    static constexpr Then then = Then::Leave;
    template <class T> static void run(General& x) {
        const auto [selector, offset] = far_pointer(x);
        load_data_segment(x.cpu, std::array{Ss, Fs, Gs}[x.variant()], selector);
        x.set(0, static_cast<T>(offset));
    }
};

// Only within one privilege level, which is all that Linux asks for.
struct ReturnFar : Op {
    static constexpr Then then = Then::Jumped;
    template <class T> static void run(General& x) {
        const auto selector = static_cast<u16>(x.peek<T>(1));
        const u64 rsp = x.regs[Rsp];
        if (x.cpu.system.cr0 & cr0::pe && (selector & 3) != x.cpu.system.cpl)
            x.cpu.raise(Vector::GeneralProtection, error_code_for(selector));
        far_jump(x.cpu, selector, x.peek<T>());
        x.regs[Rsp] = rsp + 2 * sizeof(T) + static_cast<u16>(x.insn.imm);
    }
};

template <class Body> Handler by_operand_size(const Shape& shape) {
    return of_size<Body>(shape, shape.insn.width);
}

using namespace implicit;
using namespace trait;

constexpr Row rows[] = {
    {"mov.from_sreg", plain<from_segment>, "w-"},
    {"mov.sreg", alone<to_segment>, "-r", 0, 0, Alone | ChangesMode},
    {"push.sreg", stack_width<PushSegment>, "-", 0, 0, Pushes},
    {"pop.sreg", stack_width<PopSegment>, "-", 0, 0, Alone | Pops | ChangesMode},
    {"swapgs", privileged<swap_gs>, "", 0, 0, Privileged | ChangesMode},
    {"rdfsbase", any_width<ReadBase<FsBase>>, "w"},
    {"rdgsbase", any_width<ReadBase<GsBase>>, "w"},
    {"wrfsbase", any_width<WriteBase<FsBase>>, "r", 0, 0, Alone | ChangesMode},
    {"wrgsbase", any_width<WriteBase<GsBase>>, "r", 0, 0, Alone | ChangesMode},
    {"lgdt", privileged<load_table<Exit::Gdt>>, "r", 0, 0, Privileged | Serialises},
    {"lidt", privileged<load_table<Exit::Idt>>, "r", 0, 0, Privileged | Serialises},
    {"lldt", privileged<load_ldt>, "r", 0, 0, Privileged | Serialises},
    {"ltr", privileged<load_task_register>, "r", 0, 0, Privileged | Serialises},
    {"sgdt", plain<store_table<Exit::Gdt>>, "w"},
    {"sidt", plain<store_table<Exit::Idt>>, "w"},
    {"sldt", plain<store_table_selector<Exit::Ldt>>, "w"},
    {"str", plain<store_table_selector<Exit::Tss>>, "w"},
    {"smsw", plain<store_machine_status>, "w"},
    {"verr", alone<verify<false>>, "r", other_flags, 0, Alone | Serialises},
    {"verw", alone<verify<true>>, "r", other_flags, 0, Alone | Drains},
    {"lsl", any_width<Inspect<true>>, "mr", other_flags, 0, ComputesAddress},
    {"lar", any_width<Inspect<false>>, "mr", other_flags, 0, ComputesAddress},
    {"ljmp", plain<jump_far, Then::Jumped>, "r", 0, 0, Alone | Serialises},
    {"lcall", by_operand_size<CallFar>, "r", rsp, 0, Alone | Pushes | Serialises},
    {"lss,lfs,lgs", any_width<LoadFarPointer>, "wr", 0, 0, Alone | ChangesMode},
    {"retf,retfq", by_operand_size<ReturnFar>, "-", rsp, 0, Alone | Pops | Serialises},
};

} // namespace

std::span<const Row> segment_rows() { return rows; }

} // namespace wp::x86
