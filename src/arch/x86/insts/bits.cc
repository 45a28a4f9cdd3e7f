// Testing, counting and gathering bits.

#include "arch/x86/insts/alu.hh"
#include "arch/x86/insts/handlers.hh"

namespace wp::x86 {

namespace {

enum class Change : u8 { Keep, Set, Reset, Flip };

template <Change How> struct BitTest : Op {
    static constexpr bool writes_first = How != Change::Keep;
    template <class T, class X> static void run(X& x) {
        const T position = get<T>(x, 1);
        // A register can name a bit anywhere around the memory operand.
        if constexpr (std::is_same_v<X, General>)
            if (x.insn.kind(1) == Kind::Reg)
                x.displaced =
                    static_cast<u64>(i64{static_cast<Signed<T>>(position)} >> 3) & ~(sizeof(T) - 1);
        const T value = get<T>(x, 0);
        const auto mask = static_cast<T>(T{1} << position % bits_of<T>);
        x.regs.flags.cf = value & mask;
        if (How == Change::Set) x.set(0, static_cast<T>(value | mask));
        if (How == Change::Reset) x.set(0, static_cast<T>(value & ~mask));
        if (How == Change::Flip) x.set(0, static_cast<T>(value ^ mask));
    }
};

template <bool Forward> struct Scan : Op {
    template <class T, class X> static void run(X& x) {
        const T value = logical(x.regs.flags, get<T>(x, 1));
        if (value == 0) return;
        x.set(0, static_cast<T>(Forward ? static_cast<T>(std::countr_zero(value))
                                        : std::bit_width(value) - 1));
    }
};

template <bool Trailing> struct CountZeros : Op {
    template <class T, class X> static void run(X& x) {
        const T value = get<T>(x, 1);
        const int count = Trailing ? std::countr_zero(value) : std::countl_zero(value);
        x.set(0, logical(x.regs.flags, static_cast<T>(count)));
        x.regs.flags.cf = value == 0;
    }
};

struct CountOnes : Op {
    template <class T> static void run(General& x) {
        const T value = get<T>(x, 1);
        x.regs.flags.unpack(value == 0 ? rflags::zf : 0);
        x.set(0, static_cast<T>(std::popcount(value)));
    }
};

template <auto Compute, bool CarryIfZero> struct LowestBit : Op {
    template <class T> static void run(General& x) {
        const T value = get<T>(x, 1);
        x.set(0, logical(x.regs.flags, static_cast<T>(Compute(value))));
        x.regs.flags.cf = (value == 0) == CarryIfZero;
    }
};

constexpr auto isolate = [](u64 value) { return value & -value; };
constexpr auto mask_up_to = [](u64 value) { return value ^ (value - 1); };
constexpr auto reset = [](u64 value) { return value & (value - 1); };

struct AndNot : Op {
    template <class T> static void run(General& x) {
        x.set(0, logical(x.regs.flags, static_cast<T>(~get<T>(x, 1) & get<T>(x, 2))));
    }
};

struct ExtractField : Op {
    template <class T> static void run(General& x) {
        const u16 control = get<u16>(x, 2);
        const unsigned start = control & 0xffU;
        const u64 value = get<T>(x, 1);
        const u64 field = start < 64 ? value >> start & low_bits(control >> 8U) : 0;
        x.set(0, logical(x.regs.flags, static_cast<T>(field)));
    }
};

struct ZeroHighBits : Op {
    template <class T> static void run(General& x) {
        const u8 kept = get<u8>(x, 2);
        x.set(0, logical(x.regs.flags, static_cast<T>(get<T>(x, 1) & low_bits(kept))));
        x.regs.flags.cf = kept >= bits_of<T>;
    }
};

template <bool Deposit> struct Gather : Op {
    template <class T> static void run(General& x) {
        const u64 value = get<T>(x, 1);
        u64 result = 0;
        u64 packed = 1;
        for (u64 mask = get<T>(x, 2); mask != 0; mask = reset(mask), packed <<= 1)
            if (value & (Deposit ? packed : isolate(mask)))
                result |= Deposit ? isolate(mask) : packed;
        x.set(0, static_cast<T>(result));
    }
};

struct Crc32 : Op {
    template <class T> static void run(General& x) {
        u64 state = u64{get<T>(x, 1)} ^ get<u32>(x, 0);
        for (unsigned n = 0; n < bits_of<T>; ++n) state = state >> 1 ^ (state & 1 ? 0x82f63b78 : 0);
        x.set(0, static_cast<u32>(state));
    }
};

template <class Body> constexpr Binder common = any_width<Body, forms::RR | forms::RI>;

using namespace implicit;
using namespace trait;

constexpr Row rows[] = {
    {"bt", common<BitTest<Change::Keep>>, "rr", carry, 0, Displaces},
    {"bts", common<BitTest<Change::Set>>, "mr", carry, 0, Lockable | Displaces},
    {"btr", common<BitTest<Change::Reset>>, "mr", carry, 0, Lockable | Displaces},
    {"btc", common<BitTest<Change::Flip>>, "mr", carry, 0, Lockable | Displaces},
    {"bsf", common<Scan<true>>, "mr", flags},
    {"bsr", common<Scan<false>>, "mr", flags},
    {"tzcnt", common<CountZeros<true>>, "wr", flags},
    {"lzcnt", common<CountZeros<false>>, "wr", flags},
    {"popcnt", any_width<CountOnes>, "wr", flags},
    {"blsi", any_width<LowestBit<isolate, false>>, "wr", flags},
    {"blsmsk", any_width<LowestBit<mask_up_to, true>>, "wr", flags},
    {"blsr", any_width<LowestBit<reset, true>>, "wr", flags},
    {"andn", any_width<AndNot>, "wrr", flags},
    {"bextr", any_width<ExtractField>, "wrr", flags},
    {"bzhi", any_width<ZeroHighBits>, "wrr", flags},
    {"pdep", any_width<Gather<true>>, "wrr"},
    {"pext", any_width<Gather<false>>, "wrr"},
    {"crc32", source_width<Crc32>, "mr"},
};

} // namespace

std::span<const Row> bit_rows() { return rows; }

} // namespace wp::x86
