#pragma once

#include <type_traits>

#include "base/types.hh"

namespace wp::x86 {

namespace rflags {
inline constexpr u64 cf = bit(0), fixed = bit(1), pf = bit(2), af = bit(4), zf = bit(6),
                     sf = bit(7), tf = bit(8), interrupt = bit(9), df = bit(10), of = bit(11),
                     iopl = 3 << 12, nt = bit(14), rf = bit(16), ac = bit(18), id = bit(21);
inline constexpr u64 status = cf | pf | af | zf | sf | of;
inline constexpr u64 control = tf | interrupt | df | iopl | nt | rf | ac | id;
} // namespace rflags

// The six status flags. ZF, SF and PF are derived from the last result only when read.
class Flags {
public:
    bool cf = false;
    bool of = false;

    bool zf() const { return result_ == 0; }
    bool sf() const { return (static_cast<i64>(result_) < 0) != ((extra_ & flip_sign) != 0); }
    bool pf() const { return !__builtin_parityll((result_ & 0xff) | (extra_ & flip_parity)); }
    bool af() const { return extra_ & rflags::af; }

    // Sets ZF, SF and PF from a result, and AF from bit 4 of `carries`.
    template <class T> void set_result(T result, u8 carries = 0) {
        result_ = static_cast<u64>(i64{static_cast<std::make_signed_t<T>>(result)});
        extra_ = carries;
    }

    void set_zf(bool zero) { unpack((pack() & ~rflags::zf) | (zero ? rflags::zf : 0)); }

    u64 pack() const {
        return (cf ? rflags::cf : 0) | (pf() ? rflags::pf : 0) | (af() ? rflags::af : 0) |
               (zf() ? rflags::zf : 0) | (sf() ? rflags::sf : 0) | (of ? rflags::of : 0);
    }

    void unpack(u64 bits) {
        cf = bits & rflags::cf;
        of = bits & rflags::of;
        result_ = bits & rflags::zf ? 0 : 0x100;
        extra_ = static_cast<u16>((bits & rflags::af) | (bits & rflags::sf ? flip_sign : 0) |
                                  (bits & rflags::pf ? 0 : flip_parity));
    }

    // `condition` is the low nibble of a Jcc opcode.
    [[gnu::always_inline]] bool holds(unsigned condition) const {
        return base_condition(condition >> 1) != ((condition & 1) != 0);
    }

private:
    friend class jit::Semantics;

    // These express the combinations that no single result gives, such as ZF with SF.
    static constexpr u16 flip_parity = bit(8);
    static constexpr u16 flip_sign = bit(15);

    [[gnu::always_inline]] bool base_condition(unsigned which) const {
        switch (which) {
        case 0: return of;
        case 1: return cf;
        case 2: return zf();
        case 3: return cf || zf();
        case 4: return sf();
        case 5: return pf();
        case 6: return sf() != of;
        default: return sf() != of || zf();
        }
    }

    u16 extra_ = flip_parity;
    u64 result_ = 0x100;
};

} // namespace wp::x86
