#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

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
        const Entry& entry = (Write ? write_table_ : table_)[slot(address)];
        host = entry.host + (address & page_mask);
        return ((address + Bytes - 1) & ~page_mask) == (Write ? entry.write : entry.read);
    }

    // Accesses of up to a page. With Access::Write, a read also checks that a write would succeed.
    void read(VirtAddr address, void* to, unsigned bytes, Access intent = Access::Read);
    void write(VirtAddr address, const void* from, unsigned bytes);

    template <class T> T read(VirtAddr address, Access intent = Access::Read) {
        u8* host = nullptr;
        if (intent == Access::Read ? probe<sizeof(T), false>(address, host)
                                   : probe<sizeof(T), true>(address, host))
            return load_bytes<T>(host);
        T value{};
        read(address, &value, sizeof value, intent);
        return value;
    }

    template <class T> void write(VirtAddr address, const T& value) {
        if (u8* host = nullptr; probe<sizeof(T), true>(address, host))
            store_bytes(host, value);
        else
            write(address, &value, sizeof value);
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
    // Host memory for a run of bytes within one page, or null if it needs byte-wise care.
    u8* host_run(VirtAddr address, unsigned bytes, Access access);

    void set_rights(Rights rights);
    void flush();
    // Call when a page starts to hold decoded code: no host pointer may write to it.
    void forget_writable(const u8* host_page);

    // Transient stores go to memory in place and are logged, and rewind() takes them back. So
    // transient loads need no search, and run at full speed.
    void set_transient(bool transient);
    bool transient() const { return transient_; }
    std::size_t undo_mark() const { return undo_.size(); }
    void rewind(std::size_t mark);
    // The bytes that transient stores have replaced, oldest first.
    std::vector<std::pair<PhysAddr, u8>> overwritten_since(std::size_t mark) const;
    void write_transiently(PhysAddr address, u8 value) { write_physical(address, &value, 1); }
    // Copies memory as it is architecturally, whatever transient stores have done.
    void read_committed(PhysAddr address, std::span<u8> to) const;

    // If set, says whether a user's transient read of kernel memory gets its data all the same.
    std::function<bool(PhysAddr)> forwards_despite_fault;
    // Without them every access walks the page tables, and takes its General handler.
    bool keeps_host_pointers = true;
    // DR6 bits of the data breakpoints hit since this was last cleared.
    u8 breakpoints_hit = 0;

private:
    static constexpr unsigned table_size = 1024;
    static constexpr u64 no_page = 1;

    struct Entry {
        u64 read = no_page;
        u64 write = no_page;
        u64 execute = no_page;
        u8* host = nullptr;
    };
    using Table = std::array<Entry, table_size>;

    struct Undo {
        u8* host;
        u8 old;
    };

    static unsigned slot(VirtAddr address) { return (address >> page_bits) % table_size; }

    PhysAddr translate(VirtAddr address, Access access, Rights rights);
    void remember(VirtAddr address, const PageWalk& walk, Access access, Rights rights);
    void read_with(Rights rights, VirtAddr address, void* to, unsigned bytes, Access intent);
    void read_physical(PhysAddr address, u8* to, unsigned bytes);
    void write_physical(PhysAddr address, const u8* from, unsigned bytes);
    void check_breakpoints(VirtAddr address, unsigned bytes, bool write);
    bool has_breakpoints() const { return (system_.dr[7] & 0xff) != 0; }

    const Entry* table_ = nullptr;
    const Entry* write_table_ = nullptr;
    Rights rights_ = Rights::Kernel;
    bool transient_ = false;
    Ram& ram_;
    CodeCache& code_;
    Board& board_;
    const SystemState& system_;
    FaultGate& gate_;
    std::vector<Table> tables_; // one for each of Rights, then one that stays empty
    std::vector<Entry*> filled_;
    std::vector<Undo> undo_;
};

} // namespace wp::x86
