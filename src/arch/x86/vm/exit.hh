#pragma once

#include "base/types.hh"

namespace wp::x86 {

// Something that a guest does or meets, and that its host may want to handle. Each vendor decides
// from this whether the guest exits, and reports it in its own format.
struct Exit {
    enum Reason : u8 {
        Exception, // `number` is the vector, `value` the error code, `address` that for CR2
        Interrupt,
        Nmi,
        InterruptWindow,
        NmiWindow,
        Shutdown,
        NestedFault, // `number` is a NestedFault's bits, `value` is physical and `address` linear
        // The rest are instructions, which have not run. `number` is the system's register, `reg`
        // the integer one, and `value` what is to be written.
        ReadControl,
        WriteControl,
        ReadDebug,
        WriteDebug,
        ReadTable, // by Table
        WriteTable,
        ReadMsr,
        WriteMsr,
        Port, // `number` is the port, `reg` the bytes and `value` has PortFlags
        Clts,
        Smsw,
        Rdtsc,
        Rdtscp,
        Rdpmc,
        Pushf,
        Popf,
        Cpuid,
        Iret,
        Int,
        Int1,
        Int3,
        Invd,
        Wbinvd,
        Pause,
        Hlt,
        Invlpg,
        Invpcid,
        Xsetbv,
        Xsaves, // and XRSTORS
        Own,    // one of the vendor's own; `number` is its code
    };
    enum Table : u8 { Idt, Gdt, Ldt, Tss };
    enum PortFlags : u8 { In = 1, String = 2, Repeats = 4, Immediate = 8 };

    Reason reason = Exception;
    u32 number = 0;
    u64 value = 0;
    u64 address = 0;
    u8 reg = 0;
    // Of the instruction. Cpu::intercept() fills them in.
    u8 length = 0;
    u8 address_bytes = 0;
    u8 segment = 0;
    u8 base = 0; // Slots
    u8 index = 0;
    u8 scale = 0;
    i32 displacement = 0;
};

// Why the second stage of translation refused an access.
namespace nested_fault {
inline constexpr u32 read = 1, write = 2, fetch = 4; // what was tried
inline constexpr unsigned allowed_shift = 3;         // the same three, for what the tables allow
inline constexpr u32 present = 64, malformed = 128, in_table = 256;
} // namespace nested_fault

} // namespace wp::x86
