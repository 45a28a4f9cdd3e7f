// Input and output through ports.

#include "arch/x86/insts/handlers.hh"

namespace wp::x86 {

namespace {

void check_port(General& x, u16 port, u8 bytes, u64 flags) {
    if (!x.has_io_privilege()) {
        const SystemTable& tss = x.cpu.system.tss;
        x.cpu.require(tss.limit >= 103);
        const u32 offset = x.cpu.mmu.read_as_kernel<u16>(tss.base + 102) + port / 8U;
        x.cpu.require(offset < tss.limit);
        x.cpu.require(
            !(x.cpu.mmu.read_as_kernel<u16>(tss.base + offset) >> port % 8 & low_bits(bytes)));
    }
    const VirtAddr address = flags & Exit::String ? x.address() : 0;
    x.cpu.intercept({Exit::Port, port, flags, address, bytes});
}

u64 if_immediate(const General& x, unsigned n) {
    return x.insn.kind(n) == Kind::Imm ? Exit::Immediate : 0;
}

struct In : Op {
    static constexpr Then then = Then::Leave;
    template <class T> static void run(General& x) {
        check_port(x, get<u16>(x, 1), sizeof(T), Exit::In | if_immediate(x, 1));
        x.set(0, static_cast<T>(x.cpu.board.read_port(get<u16>(x, 1), sizeof(T))));
    }
};

struct Out : Op {
    static constexpr Then then = Then::Leave;
    template <class T> static void run(General& x) {
        check_port(x, get<u16>(x, 0), sizeof(T), if_immediate(x, 0));
        x.cpu.board.write_port(get<u16>(x, 0), sizeof(T), static_cast<u32>(get<T>(x, 1)));
    }
};

// With a REP prefix, each execution moves one element and then stops before itself.
template <bool Reads> void string(General& x) {
    const u16 port = x.reg<u16>(Rdx);
    const auto bytes = static_cast<u8>(1U << x.variant());
    check_port(x, port, bytes,
               Exit::String | (Reads ? Exit::In : 0) | (x.insn.repeat ? Exit::Repeats : 0));
    x.regs.rip = x.next_rip();
    if (x.insn.repeat && (x.regs[Rcx] & x.address_mask()) == 0) return;
    u32 value = 0;
    if (Reads) {
        const VirtAddr to = x.string_target();
        x.cpu.mmu.read_for_merging(to, &value, bytes); // a fault must come before the port is read
        value = x.cpu.board.read_port(port, bytes);
        x.cpu.mmu.write(to, &value, bytes);
    } else {
        x.cpu.mmu.read(x.address(), &value, bytes);
        x.cpu.board.write_port(port, bytes, value);
    }
    x.add_to_pointer(Reads ? Rdi : Rsi, x.regs.control_flags & rflags::df ? -u64{bytes} : bytes);
    if (!x.insn.repeat) return;
    x.add_to_pointer(Rcx, ~u64{0});
    if (x.regs[Rcx] & x.address_mask()) x.cpu.stop_before(&x.insn);
}

using namespace implicit;
using namespace trait;

constexpr Row rows[] = {
    {"in", any_width<In>, "wr", 0, 0, Alone | Serialises},
    {"out", source_width<Out>, "rr", 0, 0, Alone | Serialises},
    {"insb,insw,insd", plain<string<true>, Then::Jumped>, "--", rcx | rdi, rcx | rdx | rdi,
     Alone | Serialises},
    {"outsb,outsw,outsd", plain<string<false>, Then::Jumped>, "--", rcx | rsi, rcx | rdx | rsi,
     Alone | Serialises},
};

} // namespace

std::span<const Row> port_rows() { return rows; }

} // namespace wp::x86
