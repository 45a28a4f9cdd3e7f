// String instructions. With a REP prefix, one execution goes no further than the end of a page and
// then stops before itself, so that interrupts get in and it still counts as one instruction.

#include <algorithm>

#include "arch/x86/insts/alu.hh"
#include "arch/x86/insts/handlers.hh"

namespace wp::x86 {

namespace {

enum class Work : u8 { Copy, Fill, Load, Compare, Scan };

template <Work What, class T> class Runner {
public:
    explicit Runner(General& x)
        : x_(x), mmu_(x.cpu.mmu), repeat_(static_cast<Repeat>(x.insn.repeat)),
          backward_(x.regs.control_flags & rflags::df) {}

    // Returns false if there is more to do.
    bool run() {
        x_.cpu.string_bytes = 0;
        if (repeat_ != Repeat::None && counter() == 0) return true;
        u64 count = 1;
        if (repeat_ != Repeat::None && !x_.cpu.single_stepping())
            count = std::min({counter(), reads_source ? room(source()) : page_size,
                              uses_target ? room(target()) : page_size});
        if (count > 1 && in_bulk(count)) {
            advance(count);
            return counter() == 0;
        }
        for (; count > 0; --count) {
            step();
            advance(1);
            if (repeat_ == Repeat::None) return true;
            if (compares && x_.regs.flags.zf() != (repeat_ == Repeat::WhileEqual)) return true;
        }
        return counter() == 0;
    }

private:
    static constexpr bool reads_source = What != Work::Fill && What != Work::Scan;
    static constexpr bool uses_target = What != Work::Load;
    static constexpr bool compares = What == Work::Compare || What == Work::Scan;

    u64 counter() const { return x_.regs[Rcx] & x_.address_mask(); }
    VirtAddr source() const {
        return x_.regs[x_.insn.segment] + (x_.regs[Rsi] & x_.address_mask());
    }
    VirtAddr target() const { return x_.string_target(); }
    u64 room(VirtAddr address) const {
        const u64 bytes = backward_ ? address & page_mask : page_size - (address & page_mask);
        return std::max<u64>(1, bytes / sizeof(T));
    }

    void step() {
        const T accumulator = x_.reg<T>(Rax);
        const T value = reads_source ? mmu_.read<T>(source()) : accumulator;
        if (What == Work::Load)
            x_.set_reg(Rax, value);
        else if (compares)
            subtract(x_.regs.flags, value, mmu_.read<T>(target()));
        else
            mmu_.write(target(), value);
    }

    bool in_bulk(u64 count) {
        if (backward_ || (What != Work::Copy && What != Work::Fill)) return false;
        const auto bytes = static_cast<unsigned>(count * sizeof(T));
        const u8* from = reads_source ? mmu_.host_run(source(), bytes, Access::Read) : nullptr;
        u8* to = mmu_.host_run(target(), bytes, Access::Write);
        if (!to) return false;
        if (What == Work::Fill) {
            mmu_.announce(Effect::Store, target(), to, bytes, sizeof(Vec));
            const T value = x_.reg<T>(Rax);
            // Clearing untouched RAM would make the host commit it.
            if (value == 0 && *to == 0 && std::memcmp(to, to + 1, bytes - 1) == 0) return true;
            for (u64 n = 0; n < count; ++n) store_bytes(to + n * sizeof(T), value);
            return true;
        }
        if (!from || (to > from && to < from + bytes)) return false; // it must see its own output
        mmu_.announce(Effect::Load, source(), from, bytes, sizeof(Vec));
        mmu_.announce(Effect::Store, target(), to, bytes, sizeof(Vec));
        std::memmove(to, from, bytes);
        return true;
    }

    void advance(u64 count) {
        const u64 bytes = count * sizeof(T);
        if (reads_source) x_.add_to_pointer(Rsi, backward_ ? -bytes : bytes);
        if (uses_target) x_.add_to_pointer(Rdi, backward_ ? -bytes : bytes);
        if (repeat_ != Repeat::None) x_.add_to_pointer(Rcx, -count);
        x_.cpu.string_bytes += static_cast<u32>(bytes);
    }

    General& x_;
    Mmu& mmu_;
    Repeat repeat_;
    bool backward_;
};

template <Work What> struct String : Op {
    static constexpr Then then = Then::Jumped;
    template <class T> static void run(General& x) {
        if (Runner<What, T>{x}.run())
            x.regs.rip = x.next_rip();
        else
            x.cpu.stop_before(&x.insn);
    }
};

template <bool Set> void direction(General& x) {
    x.regs.control_flags = (x.regs.control_flags & ~u32{rflags::df}) | (Set ? u32{rflags::df} : 0);
}

using namespace implicit;
using namespace trait;

constexpr Row rows[] = {
    {"movs", any_width<String<Work::Copy>>, "--", rsi | rdi, rsi | rdi, Alone | Streams},
    {"stos", any_width<String<Work::Fill>>, "--", rdi, rax | rdi, Alone | Streams},
    {"lods", any_width<String<Work::Load>>, "w-", rsi, rsi, Alone | Streams},
    {"cmps", any_width<String<Work::Compare>>, "--", flags | rsi | rdi, rsi | rdi, Alone | Streams},
    {"scas", any_width<String<Work::Scan>>, "r-", flags | rdi, rdi, Alone | Streams},
    {"cld", plain<direction<false>>, ""},
    {"std", plain<direction<true>>, ""},
};

} // namespace

std::span<const Row> string_rows() { return rows; }

} // namespace wp::x86
