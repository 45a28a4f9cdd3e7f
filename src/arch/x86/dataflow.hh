#pragma once

#include "base/types.hh"

namespace wp::x86 {

// What dependencies are tracked through. The first sixteen are the integer registers.
enum Value : u8 {
    Xmm0 = 16,
    Carry = 32,
    OtherFlags,
    FloatStatus, // the x87 unit's condition codes
    NoSource,
    NoTarget,
    Float0, // the eight physical registers that x87 and MMX share
    ValueCount = Float0 + 8
};

// What the architecture says of an instruction's order among others, or of how it uses memory.
enum class Role : u8 {
    Plain,
    ComputesAddress, // its accesses depend on all of its operands
    UsesFloatStack,  // its effects say which registers
    Prefetches,
    Flushes,
    BypassesCaches, // a non-temporal store
    Streams,        // a string instruction
    ChangesMode,    // younger instructions mean something else afterwards
    ReadsTime,
    Atomic,
    FencesStores,
    // These wait for all older instructions, so no wrong path gets past them.
    ReadsTimeInOrder,
    FencesLoads,
    FencesMemory,
    Enters, // a handler of the kernel's
    Drains,
    UsesMsr,
    Serialises, // waits for older stores to reach the cache, too
};

constexpr bool stops_speculation(Role role) { return role >= Role::ReadsTimeInOrder; }
constexpr bool reads_time(Role role) {
    return role == Role::ReadsTime || role == Role::ReadsTimeInOrder;
}

// What an instruction reads and writes, whatever core runs it.
struct Dataflow {
    enum Memory : u8 { Loads = 1, Stores = 2, Pops = 4, Pushes = 8 };

    u64 reads = 0; // a bit for each Value, without those that only make an address
    u64 writes = 0;
    u16 form = 0; // see Decoder::form()
    u8 address[2] = {NoSource, NoSource};
    u8 operands[3] = {NoSource, NoSource, NoSource}; // those that are registers
    Role role = Role::Plain;
    u8 memory = 0;
    bool zero_idiom = false;
    bool floats = false;          // belongs to the x87 or the vector unit
    bool clears_upper = false;    // the upper lanes of all registers, which makes nothing wait
    bool length_changing = false; // a prefix shortens its immediate

    bool loads() const { return memory & (Loads | Pops); }
    // The x87 registers that it may use. Only its effects tell which it does.
    u64 float_stack() const { return role == Role::UsesFloatStack ? u64{0xff} << Float0 : 0; }
};

} // namespace wp::x86
