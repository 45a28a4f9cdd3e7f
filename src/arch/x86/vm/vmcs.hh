#pragma once

// Intel's control structure: its fields, their bits, and which of those the engine has.

#include "arch/x86/vm/extension.hh"

namespace wp::x86::vmcs {

// Those of segments are followed by the other segments', two apart.
enum Field : u16 {
    Vpid = 0x0000,
    GuestSelectors = 0x0800,
    HostSelectors = 0x0c00, // without LDTR
    PortBitmaps = 0x2000,
    MsrBitmaps = 0x2004,
    ExitStoreAddress = 0x2006,
    ExitLoadAddress = 0x2008,
    EntryLoadAddress = 0x200a,
    TscOffset = 0x2010,
    EptPointer = 0x201a,
    PhysicalAddress = 0x2400,
    LinkPointer = 0x2800,
    GuestPat = 0x2804,
    GuestEfer = 0x2806,
    HostPat = 0x2c00,
    HostEfer = 0x2c02,
    PinControls = 0x4000,
    PrimaryControls = 0x4002,
    ExceptionBitmap = 0x4004,
    PageFaultMask = 0x4006,
    PageFaultMatch = 0x4008,
    Cr3TargetCount = 0x400a,
    ExitControls = 0x400c,
    ExitStoreCount = 0x400e,
    ExitLoadCount = 0x4010,
    EntryControls = 0x4012,
    EntryLoadCount = 0x4014,
    Injection = 0x4016,
    InjectedErrorCode = 0x4018,
    InjectedLength = 0x401a,
    SecondaryControls = 0x401e,
    InstructionError = 0x4400,
    ExitReason = 0x4402,
    ExitEvent = 0x4404,
    ExitErrorCode = 0x4406,
    InterruptedEvent = 0x4408,
    InterruptedErrorCode = 0x440a,
    InstructionLength = 0x440c,
    InstructionInformation = 0x440e,
    GuestLimits = 0x4800,
    GuestGdtLimit = 0x4810,
    GuestIdtLimit = 0x4812,
    GuestAttributes = 0x4814,
    Interruptibility = 0x4824,
    Activity = 0x4826,
    GuestSysenterCs = 0x482a,
    HostSysenterCs = 0x4c00,
    Cr0Mask = 0x6000,
    Cr4Mask = 0x6002,
    Cr0Shadow = 0x6004,
    Cr4Shadow = 0x6006,
    Qualification = 0x6400,
    LinearAddress = 0x640a,
    GuestCr0 = 0x6800,
    GuestCr3 = 0x6802,
    GuestCr4 = 0x6804,
    GuestBases = 0x6806,
    GuestGdtBase = 0x6816,
    GuestIdtBase = 0x6818,
    GuestDr7 = 0x681a,
    GuestRsp = 0x681c,
    GuestRip = 0x681e,
    GuestRflags = 0x6820,
    GuestSysenterEsp = 0x6824,
    GuestSysenterEip = 0x6826,
    HostCr0 = 0x6c00,
    HostCr3 = 0x6c02,
    HostCr4 = 0x6c04,
    HostFsBase = 0x6c06,
    HostGsBase = 0x6c08,
    HostTrBase = 0x6c0a,
    HostGdtBase = 0x6c0c,
    HostIdtBase = 0x6c0e,
    HostSysenterEsp = 0x6c10,
    HostSysenterEip = 0x6c12,
    HostRsp = 0x6c14,
    HostRip = 0x6c16,
};

namespace pin {
inline constexpr u32 interrupts = bit(0), nmis = bit(3), virtual_nmis = bit(5);
}
namespace primary {
inline constexpr u32 interrupt_window = bit(2), tsc_offset = bit(3), hlt = bit(7), invlpg = bit(9),
                     mwait = bit(10), rdpmc = bit(11), rdtsc = bit(12), cr3_load = bit(15),
                     cr3_store = bit(16), cr8_load = bit(19), cr8_store = bit(20),
                     nmi_window = bit(22), debug_registers = bit(23), ports = bit(24),
                     port_bitmaps = bit(25), msr_bitmaps = bit(28), monitor = bit(29),
                     pause = bit(30), secondary = bit(31);
}
namespace secondary {
inline constexpr u32 ept = bit(1), rdtscp = bit(3), vpid = bit(5), wbinvd = bit(6),
                     unrestricted = bit(7), invpcid = bit(12), xsaves = bit(20);
}
namespace on_exit {
inline constexpr u32 save_debug = bit(2), long_mode = bit(9), acknowledge = bit(15),
                     save_pat = bit(18), load_pat = bit(19), save_efer = bit(20),
                     load_efer = bit(21);
}
namespace on_entry {
inline constexpr u32 load_debug = bit(2), long_mode = bit(9), load_pat = bit(14),
                     load_efer = bit(15);
}
namespace blocking {
inline constexpr u32 by_sti = 1, by_stack_segment = 2, by_nmi = 8;
}

inline constexpr u32 revision = 1;
inline constexpr u32 valid_event = bit(31), has_error_code = bit(11), unusable_segment = bit(16);
inline constexpr u64 fixed_cr0 = cr0::pe | cr0::ne | cr0::pg;
inline constexpr u32 most_listed_msrs = 512;

// The page's format is each CPU's own business. Here a field has eight bytes, by its width, its
// type and its index, and the header lies where no field does.
class Structure {
public:
    Structure(Cpu& cpu, u64 address) : page_(cpu, address) {}

    // An odd encoding is the upper half of a field of 64 bits.
    static bool exists(u64 encoding) {
        // clang-format off
        constexpr u32 indexes[] = { // of controls, of information, of the guest and of the host
            0x000001, 0x00, 0x0000ff, 0x07f, // 16 bits
            0x40217f, 0x01, 0x0001ef, 0x003, // 64 bits
            0x00bfff, 0xff, 0x3fffff, 0x001, // 32 bits
            0x00000f, 0x3f, 0x0fffff, 0xfff, // natural
        };
        // clang-format on
        return !(encoding & ~u64{0x6c3f}) && indexes[group(encoding)] >> (encoding >> 1 & 31) & 1 &&
               (encoding % 2 == 0 || width(encoding) == 1);
    }
    static bool is_read_only(u64 encoding) { return group(encoding) % 4 == 1; }

    u64 operator[](u64 encoding) const {
        return page_.get<u64>(offset(encoding)) >> half(encoding) & mask(encoding);
    }
    u32 word(Field field) const { return static_cast<u32>((*this)[field]); }
    void set(u64 encoding, u64 value) const {
        if (half(encoding)) return page_.put(offset(encoding) + 4, static_cast<u32>(value));
        page_.put(offset(encoding), value & mask(encoding));
    }

    bool has_our_revision() const { return page_.get<u32>(0) == revision; }
    void set_abort(u32 cause) const { page_.put(4, cause); }
    bool launched() const { return page_.get<u8>(8) == 1; }
    void set_launched(bool launched) const { page_.put(8, u8{launched}); }

private:
    static constexpr u64 width(u64 encoding) { return encoding >> 13 & 3; }
    static constexpr u64 group(u64 encoding) { return 4 * width(encoding) + (encoding >> 10 & 3); }
    static u64 offset(u64 encoding) {
        return ((group(encoding) ^ 1) * 32 + (encoding >> 1 & 31)) * 8;
    }
    static unsigned half(u64 encoding) { return encoding % 2 * 32; }
    static u64 mask(u64 encoding) {
        return low_bits(std::array{16U, 64U, 32U, 64U}[width(encoding)]);
    }

    PhysicalView page_;
};

} // namespace wp::x86::vmcs
