#pragma once

// Everything that depends on the host's operating system or instruction set.

#include <emmintrin.h>
#include <sys/mman.h>

#include <new>

#include "base/types.hh"

#ifndef __x86_64__
#error "guest floating point runs on the host's x87 and SSE units: port base/host.hh"
#endif

namespace wp::host {

// Zeroed memory that takes no room until it is touched.
class ZeroPages {
public:
    explicit ZeroPages(std::size_t size)
        : size_(size), data_(mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
        if (data_ == MAP_FAILED) throw std::bad_alloc();
        madvise(data_, size_, MADV_HUGEPAGE); // a hint, which spares the host's TLB
    }
    ZeroPages(const ZeroPages&) = delete;
    ZeroPages& operator=(const ZeroPages&) = delete;
    ~ZeroPages() { munmap(data_, size_); }

    u8* data() const { return static_cast<u8*>(data_); }
    std::size_t size() const { return size_; }
    void clear() { madvise(data_, size_, MADV_DONTNEED); }

private:
    std::size_t size_;
    void* data_;
};

// The same as an array.
template <class T> class ZeroTable {
public:
    explicit ZeroTable(std::size_t count) : pages_(count * sizeof(T)) {}

    T& operator[](std::size_t n) const { return reinterpret_cast<T*>(pages_.data())[n]; }
    void clear() { pages_.clear(); }

private:
    ZeroPages pages_;
};

using Simd = long long __attribute__((vector_size(16)));

// Eight small counts.
using Lanes = i16 __attribute__((vector_size(16)));

inline Lanes widened(u64 bytes) {
    return Lanes(_mm_unpacklo_epi8(_mm_cvtsi64_si128(static_cast<i64>(bytes)), Simd{}));
}
// Whether a comparison held in any lane.
inline bool any(Lanes results) { return _mm_movemask_epi8(Simd(results)) != 0; }

// A bit for each of 16 bytes that has this value.
inline u32 equal_bytes(const u8* bytes, u8 value) {
    const Simd each = _mm_set1_epi32(static_cast<int>(value * 0x01010101U));
    return static_cast<u32>(_mm_movemask_epi8(_mm_cmpeq_epi8(load_bytes<Simd>(bytes), each)));
}

inline u32 sse_control() { return __builtin_ia32_stmxcsr(); }
inline void set_sse_control(u32 mxcsr) { __builtin_ia32_ldmxcsr(mxcsr); }

// Restores the host's own SSE control word after guest code has run.
class SseScope {
public:
    SseScope() = default;
    SseScope(const SseScope&) = delete;
    SseScope& operator=(const SseScope&) = delete;
    ~SseScope() { set_sse_control(saved_); }

private:
    u32 saved_ = sse_control();
};

// Gives code that is not ours the usual control word, whatever the guest has chosen.
class PlainSseScope {
public:
    PlainSseScope() {
        if ((saved_ & ~flags) != plain) set_sse_control(plain);
    }
    PlainSseScope(const PlainSseScope&) = delete;
    PlainSseScope& operator=(const PlainSseScope&) = delete;
    ~PlainSseScope() {
        if (sse_control() != saved_) set_sse_control(saved_);
    }

private:
    static constexpr u32 plain = 0x1f80, flags = 0x3f;
    u32 saved_ = sse_control();
};

// SSE arithmetic under the current control word: `a = a op b`.
namespace sse {

#define WP_SSE(name, text)                                                                         \
    inline Simd name(Simd a, Simd b) {                                                             \
        asm volatile(text " %1, %0" : "+x"(a) : "x"(b));                                           \
        return a;                                                                                  \
    }
#define WP_SSE_ONE(name) WP_SSE(name, #name)
#define WP_SSE_PACKED(stem) WP_SSE_ONE(stem##ps) WP_SSE_ONE(stem##pd)
#define WP_SSE_ALL(stem) WP_SSE_PACKED(stem) WP_SSE_ONE(stem##ss) WP_SSE_ONE(stem##sd)
// clang-format off
WP_SSE_ALL(add) WP_SSE_ALL(sub) WP_SSE_ALL(mul) WP_SSE_ALL(div) WP_SSE_ALL(min) WP_SSE_ALL(max)
WP_SSE_ALL(sqrt) WP_SSE_PACKED(hadd) WP_SSE_PACKED(hsub) WP_SSE_PACKED(addsub)
WP_SSE_ALL(cmpeq) WP_SSE_ALL(cmplt) WP_SSE_ALL(cmple) WP_SSE_ALL(cmpunord)
WP_SSE_ALL(cmpneq) WP_SSE_ALL(cmpnlt) WP_SSE_ALL(cmpnle) WP_SSE_ALL(cmpord)
WP_SSE_ONE(rcpps) WP_SSE_ONE(rcpss) WP_SSE_ONE(rsqrtps) WP_SSE_ONE(rsqrtss)
WP_SSE_ONE(cvtps2pd) WP_SSE_ONE(cvtpd2ps) WP_SSE_ONE(cvtss2sd) WP_SSE_ONE(cvtsd2ss)
WP_SSE_ONE(cvtdq2ps) WP_SSE_ONE(cvtps2dq) WP_SSE_ONE(cvttps2dq)
WP_SSE_ONE(cvtdq2pd) WP_SSE_ONE(cvtpd2dq) WP_SSE_ONE(cvttpd2dq)
// These round as the control word says.
WP_SSE(roundps, "roundps $4,") WP_SSE(roundpd, "roundpd $4,")
WP_SSE(roundss, "roundss $4,") WP_SSE(roundsd, "roundsd $4,")

#define WP_SSE_TO_INT(name)                                                                        \
    template <class T> T name(Simd a) {                                                            \
        T result;                                                                                  \
        asm volatile(#name " %1, %0" : "=r"(result) : "x"(a));                                     \
        return result;                                                                             \
    }
WP_SSE_TO_INT(cvtss2si) WP_SSE_TO_INT(cvttss2si) WP_SSE_TO_INT(cvtsd2si) WP_SSE_TO_INT(cvttsd2si)

#define WP_SSE_FROM_INT(name)                                                                      \
    inline Simd name(Simd a, i64 b) {                                                              \
        asm volatile(#name " %1, %0" : "+x"(a) : "r"(b));                                          \
        return a;                                                                                  \
    }
WP_SSE_FROM_INT(cvtsi2ss) WP_SSE_FROM_INT(cvtsi2sd)

// ZF, PF and CF, each at its place in RFLAGS.
#define WP_SSE_ORDER(name)                                                                         \
    inline u32 name(Simd a, Simd b) {                                                              \
        u8 zero, parity, carry;                                                                    \
        asm volatile(#name " %4, %3; setz %0; setp %1; setc %2"                                    \
                     : "=r"(zero), "=r"(parity), "=r"(carry) : "x"(a), "x"(b) : "cc");             \
        return u32{zero} << 6 | u32{parity} << 2 | carry;                                          \
    }
WP_SSE_ORDER(comiss) WP_SSE_ORDER(comisd) WP_SSE_ORDER(ucomiss) WP_SSE_ORDER(ucomisd)
// clang-format on

} // namespace sse

inline const bool has_multiply_add = (__builtin_cpu_init(), __builtin_cpu_supports("fma"));

// `a * b + c` on floats of the size of Element, rounded once.
template <class Element> Simd multiply_add(Simd a, Simd b, Simd c) {
    if constexpr (sizeof(Element) == 4)
        asm volatile("vfmadd231ps %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));
    else
        asm volatile("vfmadd231pd %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));
    return c;
}

// The 108 bytes of FNSAVE.
struct X87Image {
    u8 bytes[108];
};

// Runs one x87 instruction on `state`, with `operand` as its memory. The instruction must be valid
// and no exception may be pending. `flags` is the low byte of RFLAGS, and so is the result.
[[gnu::noinline]] inline u8 run_x87(X87Image& state, u8 opcode, u8 modrm, void* operand, u8 flags) {
    // The table has eight bytes for each form: 8 with memory and 64 without, for each opcode.
    u64 entry = (opcode & 7U) * 72U + (modrm >= 0xc0 ? modrm - 0xc0U + 8 : modrm >> 3 & 7U);
    u32 accumulator = u32{flags} << 8;
    asm volatile(R"(
        frstor %[state]
        lea 1f(%%rip), %%rdx
        lea (%%rdx, %[entry], 8), %%rdx
        sahf
        jmp *%%rdx
        .balign 8
    1:  .set .Lform, 0
        .rept 8 * 72
        .byte 0xd8 + .Lform / 72
        .if .Lform %% 72 < 8
        .byte (.Lform %% 72) * 8 + 7
        .else
        .byte .Lform %% 72 - 8 + 0xc0
        .endif
        .byte 0xe9
        .long 2f - . - 4
        .byte 0xcc
        .set .Lform, .Lform + 1
        .endr
    2:  lahf
        fnsave %[state])"
                 : [state] "+m"(state), "+a"(accumulator)
                 : [entry] "r"(entry), "D"(operand)
                 : "rdx", "cc", "memory");
    return static_cast<u8>(accumulator >> 8);
}

} // namespace wp::host
