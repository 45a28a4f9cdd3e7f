#pragma once

#include "arch/x86/event.hh"
#include "arch/x86/flags.hh"

namespace wp::x86 {

// Slots of the integer file. Those after R15 let every address be base + index * scale + disp.
enum Slot : u8 {
    // clang-format off
    Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11, R12, R13, R14, R15,
    EsBase, CsBase, SsBase, DsBase, FsBase, GsBase,
    // clang-format on
    CodePage, // the virtual page of the running block
    Zero,
    SlotCount
};

enum SegmentId : u8 { Es, Cs, Ss, Ds, Fs, Gs, Ldtr, Tr };

// An XMM register, or an MMX register in its low half.
struct alignas(16) Vec {
    u8 bytes[16] = {};

    template <class T> T get(unsigned lane) const {
        return load_bytes<T>(bytes + lane * sizeof(T));
    }
    template <class T> void set(unsigned lane, T value) {
        store_bytes(bytes + lane * sizeof(T), value);
    }
};

// A YMM register. Most instructions treat its two lanes alike and apart.
struct Wide {
    Vec lanes[2];

    template <class T> T get(unsigned n) const {
        return load_bytes<T>(reinterpret_cast<const u8*>(lanes) + n * sizeof(T));
    }
    template <class T> void set(unsigned n, T value) {
        store_bytes(reinterpret_cast<u8*>(lanes) + n * sizeof(T), value);
    }
};

// The registers that nearly every block changes.
struct IntegerRegisters {
    u64 file[SlotCount] = {};
    Flags flags;
    VirtAddr rip = 0; // linear: the base of CS is included
    u32 control_flags = 0;
    u32 mxcsr = 0x1f80;

    u64& operator[](unsigned slot) { return file[slot]; }
    u64 operator[](unsigned slot) const { return file[slot]; }
    u64 rflags() const { return flags.pack() | control_flags | rflags::fixed; }
};

struct VectorRegisters {
    Vec xmm[16];
    Vec upper[16]; // the other lane of each YMM register
};

struct Registers : IntegerRegisters, VectorRegisters {};

// An 80-bit float, padded as in an FXSAVE image. Its mantissa doubles as an MMX register.
struct Float80 {
    u64 mantissa = 0;
    u16 sign_exponent = 0;
    u16 padding[3] = {};
};

struct X87State {
    Float80 physical[8];
    u16 control = 0x37f;
    u16 status = 0;
    u16 opcode = 0;
    u16 in_use = 0; // a bit for each physical register
    u64 instruction_pointer = 0;
    u64 data_pointer = 0;

    void set_control(u32 value) { control = (value & 0x1f3f) | 0x40; }
    bool error_pending() const { return status & ~control & 0x3f; }
    // The summary and busy bits follow from the others.
    u16 status_word() const { return (status & 0x7f7f) | (error_pending() ? 0x8080 : 0); }
    unsigned top() const { return status >> 11 & 7; }
    void set_top(unsigned top) { status = static_cast<u16>((status & ~0x3800U) | (top & 7) << 11); }
    void enter_mmx() {
        set_top(0);
        in_use = 0xff;
    }
    unsigned index(unsigned depth) const { return (top() + depth) & 7; }
    Float80& st(unsigned depth) { return physical[index(depth)]; }
};

// The GDT, IDT, LDT or TSS.
struct SystemTable {
    u64 base = 0;
    u32 limit = 0;
    u32 selector = 0;
};

// What a segment register keeps of its descriptor, besides the base. Only a host ever sees it.
struct SegmentCache {
    static constexpr u16 present = bit(7), is_64_bit = bit(13), is_32_bit = bit(14);
    static constexpr u16 local_table = present | 2, busy_tss = present | 11;

    u32 limit = 0xffff;
    u16 attributes = 0x93; // bits 40 to 55 of the descriptor, without those of the limit
    u16 padding = 0;
};

enum class Nesting : u8 { None, Npt, Ept };

// What holds while a CPU runs a virtual machine, whichever vendor's it is.
struct GuestState {
    u64 nested_root = 0;
    u64 tsc_offset = 0;
    // Where the guest has a SPEC_CTRL of its own, the bits of both are in force.
    u64 spec_ctrl = 0;
    u64 host_spec_ctrl = 0;
    Event injection = {}; // to be delivered before its first instruction
    u16 tag = 0;          // of its translations: the ASID or the VPID
    u8 machine = 0;       // from 1, or 0 in the host
    Nesting nesting = Nesting::None;

    auto bools() const { return std::tie(injection); }
};

enum class CodeSize : u8 { Bits16, Bits32, Bits64 };

namespace cr0 {
inline constexpr u64 pe = bit(0), mp = bit(1), em = bit(2), ts = bit(3), et = bit(4), ne = bit(5),
                     wp = bit(16), am = bit(18), pg = bit(31);
}
namespace cr4 {
inline constexpr u64 tsd = bit(2), de = bit(3), pse = bit(4), pae = bit(5), mce = bit(6),
                     pge = bit(7), pce = bit(8), osfxsr = bit(9), osxmmexcpt = bit(10),
                     vmxe = bit(13), fsgsbase = bit(16), pcide = bit(17), osxsave = bit(18),
                     smep = bit(20), smap = bit(21);
}
// The parts of the state that XSAVE knows.
namespace xcr0 {
inline constexpr u64 x87 = bit(0), sse = bit(1), avx = bit(2);
}
namespace efer {
inline constexpr u64 sce = bit(0), lme = bit(8), lma = bit(10), nxe = bit(11), svme = bit(12),
                     auto_ibrs = bit(21);
}
namespace spec_ctrl {
inline constexpr u64 ibrs = bit(0), stibp = bit(1), ssbd = bit(2), ipred_dis_u = bit(3),
                     ipred_dis_s = bit(4), rrsba_dis_u = bit(5), rrsba_dis_s = bit(6),
                     psfd = bit(7), bhi_dis_s = bit(10);
}

inline constexpr u8 older_ssbd_bit = 54; // of AMD's LS_CFG

// State that only an instruction which is alone in its block can change.
struct SystemState {
    u64 cr0 = cr0::et, cr2 = 0, cr3 = 0, cr4 = 0, efer = 0, xcr0 = xcr0::x87;
    u64 dr[8] = {0, 0, 0, 0, 0, 0, 0xffff0ff0, 0x400};
    u16 selectors[6] = {};
    SystemTable gdt{}, idt{}, ldt{}, tss{};
    u64 star = 0, lstar = 0, cstar = 0, syscall_mask = 0, kernel_gs_base = 0, tsc_aux = 0;
    u64 sysenter[3] = {};
    u64 pat = 0x0007040600070406;
    u64 misc_enable = 1; // fast strings
    u64 spec_ctrl = 0;
    // AMD's. Only the SSBD bit of family 15h, in the first, has an effect.
    u64 load_store_config = 0, decode_config = 0, hardware_config = bit(24), system_config = 0;
    u64 random_draws = 0; // by RDRAND and RDSEED
    u8 cpl = 0;
    CodeSize code_size = CodeSize::Bits16;
    bool wide_stack = false; // outside 64-bit mode: ESP rather than SP
    bool halted = false;
    bool interrupt_shadow = false;
    bool nmi_blocked = false;
    bool holds_events = false;   // no interrupt or NMI gets in, as while AMD's GIF is clear
    SegmentCache hidden[8] = {}; // by SegmentId
    GuestState guest = {};

    bool user() const { return cpl == 3; }
    bool automatic_ibrs() const { return efer & efer::auto_ibrs; }
    bool store_bypass_disabled() const {
        return (spec_ctrl & spec_ctrl::ssbd) | (load_store_config & bit(older_ssbd_bit));
    }
    bool sse_ready() const { return !((cr0 & (cr0::em | cr0::ts)) | (~cr4 & cr4::osfxsr)); }
    u16 pcid() const { return cr4 & cr4::pcide ? cr3 & page_mask : 0; }
};

inline constexpr unsigned physical_bits = 36;

constexpr bool canonical(VirtAddr address) {
    return static_cast<u64>(static_cast<i64>(address << 16) >> 16) == address;
}

} // namespace wp::x86
