#pragma once

// An instruction's meaning is written once, as `template <class T, class X> static void run(X& x)`,
// where T is the operand type and X one of the two contexts here.

#include <bit>

#include "arch/x86/cpu.hh"

namespace wp::x86 {

template <class T> inline constexpr unsigned bits_of = sizeof(T) * 8;
template <class T> using Signed = std::make_signed_t<T>;
template <class T> constexpr bool sign_of(T value) { return value >> (bits_of<T> - 1) != 0; }

// What both contexts share: registers and control flow.
class Context {
public:
    Context(Cpu& owner, const Insn& which) : cpu(owner), insn(which), regs(owner.regs) {}

    template <class T> T reg(Slot slot) const { return static_cast<T>(regs[slot]); }
    template <class T> void set_reg(Slot slot, T value) { write_file(slot * 8U, value); }

    VirtAddr next_rip() const { return regs[CodePage] + insn.offset + insn.length; }
    VirtAddr direct_target() const { return regs[CodePage] + static_cast<u64>(insn.imm); }

    Cpu& cpu;
    const Insn& insn;
    Registers& regs;
    VirtAddr target = 0; // where a branch goes on

protected:
    template <class T> T read_file(unsigned offset) const {
        return load_bytes<T>(reinterpret_cast<const u8*>(regs.file) + offset);
    }
    template <class T> void write_file(unsigned offset, T value) {
        using Stored = std::conditional_t<sizeof(T) == 4, u64, T>; // zero-extends
        store_bytes<Stored>(reinterpret_cast<u8*>(regs.file) + offset, value);
    }
};

// Any operands in any mode, with every check. A fault leaves by longjmp, so a body changes no
// register before its last access to memory; reading a destination checks that it is writable.
class General : public Context {
public:
    using Context::Context;

    unsigned variant() const { return insn.variant; }
    u64 address_mask() const { return low_bits(insn.address_bytes * 8U); }
    u64 effective_address() const {
        return (regs[insn.base] + (regs[insn.index] << insn.scale) + static_cast<u64>(insn.disp) +
                displaced) &
               address_mask();
    }
    VirtAddr address() const { return regs[insn.segment] + effective_address(); }

    template <class T> T get(unsigned n) const {
        if constexpr (std::is_same_v<T, Vec>) {
            return get_vector(n);
        } else if constexpr (std::is_same_v<T, Wide>) {
            return get_wide(n);
        } else {
            if (insn.kind(n) == Kind::Reg) return read_file<T>(insn.reg[n]);
            if (insn.kind(n) == Kind::Imm) return static_cast<T>(insn.imm);
            return cpu.mmu.read<T>(address(), intent());
        }
    }

    template <class T> void set(unsigned n, const T& value) {
        if constexpr (std::is_same_v<T, Vec>)
            set_vector(n, value);
        else if constexpr (std::is_same_v<T, Wide>)
            set_wide(n, value);
        else if (insn.kind(n) == Kind::Reg)
            write_file(insn.reg[n], value);
        else
            cpu.mmu.write(address(), value);
    }

    bool in_memory(unsigned n) const { return insn.kind(n) == Kind::Mem; }
    unsigned vector_bytes() const { return insn.kind(0) == Kind::Mmx ? 8 : 16; }
    unsigned lanes() const { return insn.wide ? 2 : 1; }

    // A vector register by its number.
    Wide ymm(unsigned number) const { return {{regs.xmm[number], regs.upper[number]}}; }
    void set_ymm(unsigned number, const Wide& value) {
        regs.xmm[number] = value.lanes[0];
        if (insn.vex) regs.upper[number] = value.lanes[1];
    }

    VirtAddr stack_address(u64 offset) const {
        const u64 base = cpu.system.code_size == CodeSize::Bits64 ? 0 : regs[SsBase];
        return base + ((regs[Rsp] + offset) & stack_mask());
    }
    template <class T> T peek(unsigned depth = 0) const {
        return cpu.mmu.read<T>(stack_address(depth * sizeof(T)));
    }
    template <class T> void push(T value) {
        cpu.mmu.write(stack_address(-sizeof(T)), value);
        adjust_stack(-sizeof(T));
    }
    void adjust_stack(u64 bytes) {
        regs[Rsp] = (regs[Rsp] & ~stack_mask()) | ((regs[Rsp] + bytes) & stack_mask());
    }
    // Where a string instruction writes. No prefix overrides its segment.
    VirtAddr string_target() const {
        const bool flat = cpu.system.code_size == CodeSize::Bits64;
        return (flat ? 0 : regs[EsBase]) + (regs[Rdi] & address_mask());
    }
    // To RSI, RDI or RCX, within the size of an address.
    void add_to_pointer(Slot slot, u64 amount) {
        const u64 kept = insn.address_bytes == 2 ? regs[slot] & ~u64{0xffff} : 0;
        regs[slot] = kept | ((regs[slot] + amount) & address_mask());
    }
    u64 code_base() const { return regs[CsBase]; }

    void require_ring_0() const { cpu.require(cpu.system.cpl == 0); }
    bool has_io_privilege() const { return cpu.system.cpl <= (regs.control_flags >> 12 & 3); }
    // #UD or #NM unless the system has enabled the unit.
    void require_sse() const;
    void require_avx() const;
    void require_x87() const;
    // #MF if an earlier x87 instruction left an unmasked exception.
    void wait_for_x87() const;

    u64 displaced = 0; // added to the address, by BT and its kin

private:
    Access intent() const { return insn.writes_memory ? Access::Write : Access::Read; }
    u64 stack_mask() const {
        return cpu.system.code_size == CodeSize::Bits64 ? ~u64{0}
                                                        : low_bits(cpu.system.wide_stack ? 32 : 16);
    }

    // Narrower operands are zero-extended on the way in and cut on the way out, but an XMM register
    // comes with its upper lane.
    Vec get_vector(unsigned n) const;
    void set_vector(unsigned n, const Vec& value);
    Wide get_wide(unsigned n) const;
    void set_wide(unsigned n, const Wide& value);
    VirtAddr vector_address() const;
};

// How a Direct context finds an operand.
enum class Form : u8 { Absent, Reg, Xmm, Imm, Based, Indexed };

constexpr bool is_memory(Form form) { return form >= Form::Based; }

// The common case in 64-bit mode, without VEX: operand kinds known at compile time, and memory
// already found in the host-pointer table. Nothing in it can fault or call.
template <Form First, Form Second, unsigned Variant> class Direct : public Context {
public:
    using Context::Context;

    static constexpr unsigned variant() { return Variant; }
    static constexpr Form form(unsigned n) { return n == 0 ? First : n == 1 ? Second : Form::Imm; }
    static constexpr bool in_memory(unsigned n) { return is_memory(form(n)); }
    static constexpr unsigned vector_bytes() { return 16; }
    static constexpr unsigned lanes() { return 1; }
    static constexpr u64 code_base() { return 0; }

    u64 effective_address() const {
        const u64 based = regs[insn.base] + static_cast<u64>(insn.disp);
        const bool indexed = First == Form::Indexed || Second == Form::Indexed;
        return indexed ? based + (regs[insn.index] << insn.scale) : based;
    }

    template <class T> [[gnu::always_inline]] T get(unsigned n) const {
        if (in_memory(n)) return cpu.mmu.load<T>(insn.remaining, address, memory);
        if constexpr (std::is_same_v<T, Vec>)
            return regs.xmm[insn.reg[n]];
        else
            return form(n) == Form::Imm ? static_cast<T>(insn.imm) : read_file<T>(insn.reg[n]);
    }

    template <class T> [[gnu::always_inline]] void set(unsigned n, const T& value) {
        if (in_memory(n))
            cpu.mmu.store(insn.remaining, address, memory, value);
        else if constexpr (std::is_same_v<T, Vec>)
            regs.xmm[insn.reg[n]] = value;
        else
            write_file(insn.reg[n], value);
    }

    template <class T> T peek() const { return cpu.mmu.load<T>(insn.remaining, regs[Rsp], stack); }
    template <class T> void push(T value) {
        adjust_stack(-sizeof(T));
        cpu.mmu.store(insn.remaining, regs[Rsp], stack, value);
    }
    void adjust_stack(u64 bytes) { regs[Rsp] += bytes; }

    VirtAddr address = 0;
    u8* memory = nullptr;
    u8* stack = nullptr;
};

// Shorter than `x.template get<T>(n)`.
template <class T, class X> [[gnu::always_inline]] inline T get(const X& x, unsigned n) {
    return x.template get<T>(n);
}

// All the lanes that a context can have.
template <class X> using Vectors = std::conditional_t<std::is_same_v<X, General>, Wide, Vec>;

// Sets operand 0 to `compute(a, b, lane)` in each lane, where `a` and `b` are the two sources.
template <class X, class Compute>
[[gnu::always_inline]] inline void in_lanes(X& x, const Compute& compute) {
    const auto b = get<Vectors<X>>(x, 1), a = get<Vectors<X>>(x, 0);
    if constexpr (std::is_same_v<X, General>) {
        Wide result;
        for (unsigned lane = 0; lane < x.lanes(); ++lane)
            result.lanes[lane] = compute(a.lanes[lane], b.lanes[lane], lane);
        x.set(0, result);
    } else {
        x.set(0, compute(a, b, 0U));
    }
}

} // namespace wp::x86
