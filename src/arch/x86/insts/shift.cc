// Shifts and rotates.

#include "arch/x86/insts/alu.hh"
#include "arch/x86/insts/handlers.hh"

namespace wp::x86 {

namespace {

template <class T> constexpr unsigned count_mask = sizeof(T) == 8 ? 63 : 31;

template <class T> bool top_bits_differ(T value) {
    return sign_of(value) != sign_of(static_cast<T>(value << 1));
}

// Each of these takes a count from 1 to count_mask.
constexpr auto rotate_left = []<class T>(Flags& f, T value, unsigned count) {
    const T result = std::rotl(value, static_cast<int>(count));
    f.cf = result & 1;
    f.of = f.cf != sign_of(result);
    return result;
};

constexpr auto rotate_right = []<class T>(Flags& f, T value, unsigned count) {
    const T result = std::rotr(value, static_cast<int>(count));
    f.cf = sign_of(result);
    f.of = top_bits_differ(result);
    return result;
};

template <bool Left>
constexpr auto through_carry = []<class T>(Flags& f, T value, unsigned count) {
    constexpr unsigned size = bits_of<T> + 1;
    const unsigned by = Left ? count % size : (size - count % size) % size;
    const u128 ring = u128{f.cf} << bits_of<T> | value;
    const u128 turned = ring << by | ring >> (size - by);
    const auto result = static_cast<T>(turned);
    f.cf = turned >> bits_of<T> & 1;
    f.of = Left ? f.cf != sign_of(result) : top_bits_differ(result);
    return result;
};

template <auto Compute> struct Shift : Op {
    template <class T, class X> static void run(X& x) {
        const unsigned count = get<u8>(x, 1) & count_mask<T>;
        const T value = get<T>(x, 0);
        x.set(0, count == 0 ? value : Compute(x.regs.flags, value, count));
    }
};

template <auto Compute> struct ShiftWithoutFlags : Op {
    template <class T> static void run(General& x) {
        const unsigned count = get<u8>(x, 2) & count_mask<T>;
        const T value = get<T>(x, 1);
        Flags unused;
        x.set(0, count == 0 ? value : Compute(unused, value, count));
    }
};

template <bool Left> struct DoubleShift : Op {
    template <class T> static void run(General& x) {
        const unsigned count = get<u8>(x, 2) & count_mask<T>;
        const T value = get<T>(x, 0);
        const T filler = get<T>(x, 1);
        if (count == 0) return x.set(0, value);
        Flags& flags = x.regs.flags;
        const u128 almost = Left ? (u128{value} << bits_of<T> | filler) << (count - 1)
                                 : (u128{filler} << bits_of<T> | value) >> (count - 1);
        const auto result = static_cast<T>(Left ? almost >> (bits_of<T> - 1) : almost >> 1);
        flags.cf = (Left ? almost >> (2 * bits_of<T> - 1) : almost) & 1;
        flags.of = sign_of(result) != sign_of(value);
        flags.set_result(result);
        x.set(0, result);
    }
};

template <auto Compute>
constexpr Binder common = any_width<Shift<Compute>, forms::RI | forms::RR, forms::RI>;

using namespace implicit;

constexpr Row rows[] = {
    {"shl,sal", common<shift_left>, "mr", flags, 0, trait::Counted},
    {"shr", common<shift_right<false>>, "mr", flags, 0, trait::Counted},
    {"sar", common<shift_right<true>>, "mr", flags, 0, trait::Counted},
    {"rol", common<rotate_left>, "mr", carry, 0, trait::Counted},
    {"ror", common<rotate_right>, "mr", carry, 0, trait::Counted},
    {"rcl", any_width<Shift<through_carry<true>>>, "mr", flags, flags, trait::Counted},
    {"rcr", any_width<Shift<through_carry<false>>>, "mr", flags, flags, trait::Counted},
    {"shld", any_width<DoubleShift<true>>, "mrr", flags, 0, trait::Counted},
    {"shrd", any_width<DoubleShift<false>>, "mrr", flags, 0, trait::Counted},
    {"shlx", any_width<ShiftWithoutFlags<shift_left>>, "wrr"},
    {"shrx", any_width<ShiftWithoutFlags<shift_right<false>>>, "wrr"},
    {"sarx", any_width<ShiftWithoutFlags<shift_right<true>>>, "wrr"},
    {"rorx", any_width<ShiftWithoutFlags<rotate_right>>, "wrr"},
};

} // namespace

std::span<const Row> shift_rows() { return rows; }

} // namespace wp::x86
