#pragma once

// The layout of AMD's control block.

#include "arch/x86/vm/extension.hh"
#include "arch/x86/vm/world.hh"

namespace wp::x86::vmcb {

enum Offset : u16 {
    Intercepts = 0x00,
    PortMap = 0x40,
    MsrMap = 0x48,
    TscOffset = 0x50,
    Asid = 0x58,
    TlbControl = 0x5c,
    InterruptControl = 0x60,
    InterruptState = 0x68,
    ExitCode = 0x70,
    ExitInfo1 = 0x78,
    ExitInfo2 = 0x80,
    InterruptedEvent = 0x88,
    NestedControl = 0x90,
    Injection = 0xa8,
    NestedRoot = 0xb0,
    NextRip = 0xc8,
    Segments = 0x400,
    Gdtr = 0x460,
    LdtrSegment = 0x470,
    Idtr = 0x480,
    TrSegment = 0x490,
    Cpl = 0x4cb,
    Efer = 0x4d0,
    Cr4 = 0x548,
    Cr3 = 0x550,
    Cr0 = 0x558,
    Dr7 = 0x560,
    Dr6 = 0x568,
    Rflags = 0x570,
    Rip = 0x578,
    GuestRsp = 0x5d8,
    GuestRax = 0x5f8,
    SystemCalls = 0x600, // STAR, LSTAR, CSTAR, SFMASK, KernelGSBase and the three of SYSENTER
    Cr2 = 0x640,
    Pat = 0x668,
    SpecCtrl = 0x6e0,
};

// Of InterruptControl.
inline constexpr u64 task_priority = 0xf, requested = bit(8), ignores_priority = bit(20),
                     virtual_masking = bit(24);
inline constexpr u64 valid_event = bit(31), has_error_code = bit(11);

struct StoredSegment {
    u16 selector;
    u16 attributes; // without the gap for the limit
    u32 limit;
    u64 base;
};

constexpr u64 offset_of(SegmentId which) {
    if (which >= Ldtr) return which == Ldtr ? LdtrSegment : TrSegment;
    return Segments + u64{16} * which;
}

inline Segment get_segment(const PhysicalView& block, u64 offset) {
    const auto [selector, packed, limit, base] = block.get<StoredSegment>(offset);
    return {base, limit, selector, static_cast<u16>((packed & 0xff) | (packed & 0xf00) << 4)};
}

inline void put_segment(const PhysicalView& block, u64 offset, const Segment& segment) {
    const auto packed =
        static_cast<u16>((segment.attributes & 0xff) | segment.attributes >> 12 << 8);
    block.put(offset, StoredSegment{segment.selector, packed, segment.limit, segment.base});
}

} // namespace wp::x86::vmcb
