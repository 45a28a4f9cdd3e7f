#pragma once

#include <array>
#include <span>
#include <vector>

#include "arch/x86/effects.hh"
#include "arch/x86/fault.hh"
#include "arch/x86/paging.hh"
#include "arch/x86/platform.hh"

namespace wp::x86 {

class CodeCache;

// Virtual memory as instructions see it. The host-pointer tables here are an implementation
// detail: they have no timing, and wrong paths never fill them.
class Mmu {
public:
    Mmu(Ram& ram, CodeCache& code, Board& board, const SystemState& system, FaultGate& gate);

    // Sets `host` and returns true if the access needs no further checks.
    template <unsigned Bytes, bool Write>
    [[gnu::always_inline]] bool probe(VirtAddr address, u8*& host) const {
        const Entry& entry = table_[slot(address)];
        host = entry.host(address);
        return ((address + Bytes - 1) & ~page_mask) == (Write ? entry.write : entry.read);
    }

    // For an access that probe() has refused. It raises no fault. Without `host`, the access needs
    // more than a walk of the page tables.
    struct Reached {
        u8* host = nullptr;
        bool unmapped = false;
    };
    Reached reach(VirtAddr address, unsigned bytes, Access access);

    // Accesses to host memory that probe() has found, by the instruction `insn`.
    template <class T> [[gnu::always_inline]] T load(u8 insn, VirtAddr address, const u8* host) {
        if (effects.on) effects.add(Effect::Load, insn, address, physical(host), sizeof(T));
        return load_bytes<T>(host);
    }
    template <class T>
    [[gnu::always_inline]] void store(u8 insn, VirtAddr address, u8* host, const T& value) {
        if (effects.on)
            std::memcpy(
                effects.add(Effect::Store, insn, address, physical(host), sizeof(T)).replaced, host,
                sizeof(T));
        store_bytes(host, value);
    }

    // Accesses of up to a page. With Access::Write, a read also checks that a write would succeed.
    void read(VirtAddr address, void* to, unsigned bytes, Access intent = Access::Read);
    void write(VirtAddr address, const void* from, unsigned bytes);

    template <class T> T read(VirtAddr address, Access intent = Access::Read) {
        if constexpr (sizeof(T) <= Effect::most_bytes)
            if (u8* host = nullptr; intent == Access::Read ? probe<sizeof(T), false>(address, host)
                                                           : probe<sizeof(T), true>(address, host))
                return load<T>(effects.running, address, host);
        T value{};
        read(address, &value, sizeof value, intent);
        return value;
    }

    template <class T> void write(VirtAddr address, const T& value) {
        if constexpr (sizeof(T) <= Effect::most_bytes)
            if (u8* host = nullptr; probe<sizeof(T), true>(address, host))
                return store(effects.running, address, host, value);
        write(address, &value, sizeof value);
    }

    // Reads what a store is about to replace, which is no load of the instruction's.
    void read_for_merging(VirtAddr address, void* to, unsigned bytes);
    // Parts of a vector, whose alignment is never checked. `chosen` has a bit for each byte.
    void read_masked(VirtAddr address, void* to, unsigned bytes);
    void write_masked(VirtAddr address, const u8* from, unsigned bytes, u32 chosen);
    // Notes the address of a prefetch or a flush. It never faults.
    void hint(VirtAddr address);
    void note(Effect::Kind kind, u64 first, u64 second = 0) {
        if (effects.on) effects.add(kind, effects.running, first, PhysAddr{second});
    }

    // Accesses that the CPU makes on its own behalf, to descriptor tables and the TSS.
    template <class T> T read_as_kernel(VirtAddr address) {
        T value{};
        read_with(Rights::Kernel, address, &value, sizeof value, Access::Read);
        return value;
    }
    void write_with(Rights rights, VirtAddr address, const void* from, unsigned bytes);

    PhysAddr translate(VirtAddr address, Access access) {
        return translate(address, access, rights_);
    }
    bool has_fetched_from(VirtAddr address) const {
        return table_[slot(address)].execute == (address & ~page_mask);
    }
    // Host memory for a run of bytes within one page, or null if it needs byte-wise care.
    u8* host_run(VirtAddr address, unsigned bytes, Access access);
    // Call before using such a run.
    void announce(Effect::Kind kind, VirtAddr address, const u8* host, unsigned bytes,
                  unsigned piece_bytes = Effect::most_bytes);

    // While alignment is checked, probe() refuses every access.
    void set_rights(Rights rights, bool checks_alignment = false);
    void flush();
    // Call when a page starts to hold decoded code: no host pointer may write to it.
    void forget_writable(const u8* host_page);

    // Transient stores go to memory in place, and rewind() takes them back from their effects. So
    // transient loads need no search, and run at full speed.
    void set_transient(bool transient) { first_transient_ = transient ? effects.end() : nullptr; }
    bool transient() const { return first_transient_ != nullptr; }
    void rewind(Effect* mark);
    // Changes memory on a wrong path, on behalf of no instruction.
    void patch(PhysAddr address, const u8* from, unsigned bytes);
    // Copies memory as it is architecturally, whatever transient stores have done.
    void read_committed(PhysAddr address, std::span<u8> to) const;
    // Within one page, and only to RAM.
    void write_physical(PhysAddr address, const void* from, unsigned bytes);

    EffectLog effects;
    // A user's transient read of kernel memory goes ahead, with an effect that says it must not.
    bool forwards_despite_fault = false;
    // Without them every access walks the page tables, and takes its General handler.
    bool keeps_host_pointers = true;
    // DR6 bits of the data breakpoints hit since this was last cleared.
    u8 breakpoints_hit = 0;

private:
    friend class jit::Semantics;
    friend class jit::Residence;
    friend class jit::ProbeCode;

    static constexpr unsigned table_size = 4096;
    static constexpr u64 no_page = 1;

    struct Entry {
        u64 read = no_page;
        u64 write = no_page;
        u64 execute = no_page;
        u64 distance = 0; // from a virtual address to its byte of the host's

        u8* host(VirtAddr address) const {
            return reinterpret_cast<u8*>(address + distance); // NOLINT(performance-no-int-to-ptr)
        }
    };
    using Table = std::array<Entry, table_size>;

    static unsigned slot(VirtAddr address) { return (address >> page_bits) % table_size; }

    PhysAddr translate(VirtAddr address, Access access, Rights rights);
    [[noreturn]] void refuse(VirtAddr address, const PageWalk& walk, Access access, Rights rights);
    void remember(VirtAddr address, const PageWalk& walk, Access access, Rights rights);
    void read_with(Rights rights, VirtAddr address, void* to, unsigned bytes, Access intent);
    void read_in_page(Rights rights, VirtAddr address, u8* to, unsigned bytes, Access intent);
    void write_in_page(VirtAddr address, PhysAddr physical, const u8* from, unsigned bytes);
    bool forwards(VirtAddr address, u8* to, unsigned bytes);
    PhysAddr physical(const u8* host) const {
        return PhysAddr{static_cast<u64>(host - ram_start_)};
    }
    void check_breakpoints(VirtAddr address, unsigned bytes, bool write);
    bool has_breakpoints() const { return (system_.dr[7] & 0xff) != 0; }
    void check_alignment(VirtAddr address, unsigned bytes);
    bool checks_alignment() const { return table_ == tables_.back().data(); }

    const Entry* table_ = nullptr;
    Rights rights_ = Rights::Kernel;
    const Effect* first_transient_ = nullptr;
    const u8* const ram_start_;
    Ram& ram_;
    CodeCache& code_;
    Board& board_;
    const SystemState& system_;
    FaultGate& gate_;
    std::vector<Table> tables_; // one for each of Rights, and an empty one
    std::vector<Entry*> filled_;
};

} // namespace wp::x86
