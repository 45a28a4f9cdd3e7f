#include "arch/x86/mmu.hh"

#include <algorithm>

#include "arch/x86/code_cache.hh"

namespace wp::x86 {

namespace {
unsigned bytes_in_page(VirtAddr address, unsigned bytes) {
    return static_cast<unsigned>(std::min<u64>(bytes, page_size - (address & page_mask)));
}
} // namespace

Mmu::Mmu(Ram& ram, CodeCache& code, Board& board, const SystemState& system, FaultGate& gate)
    : ram_(ram), code_(code), board_(board), system_(system), gate_(gate),
      tables_(static_cast<std::size_t>(Rights::Count) + 1) {
    set_rights(Rights::Kernel);
}

void Mmu::set_rights(Rights rights) {
    rights_ = rights;
    table_ = tables_[static_cast<std::size_t>(rights)].data();
    set_transient(transient_);
}

void Mmu::set_transient(bool transient) {
    transient_ = transient;
    write_table_ = transient ? tables_.back().data() : table_;
}

void Mmu::flush() {
    for (Entry* entry : filled_) *entry = Entry{};
    filled_.clear();
}

void Mmu::forget_writable(const u8* host_page) {
    for (Entry* entry : filled_)
        if (entry->host == host_page) entry->write = no_page;
}

PhysAddr Mmu::translate(VirtAddr address, Access access, Rights rights) {
    const Entry& entry = tables_[static_cast<std::size_t>(rights)][slot(address)];
    const u64 known = access == Access::Read    ? entry.read
                      : access == Access::Write ? entry.write
                                                : entry.execute;
    if (known == (address & ~page_mask))
        return PhysAddr{static_cast<u64>(entry.host - ram_.at(PhysAddr{})) + (address & page_mask)};

    if (!canonical(address)) gate_.raise(Vector::GeneralProtection);
    const PageWalk walk = walk_page_tables(ram_, system_, address);
    const auto forwarded = [&] {
        return transient_ && access == Access::Read && rights == Rights::User && walk.mapped() &&
               forwards_despite_fault && forwards_despite_fault(walk.address);
    };
    if (!permits(walk, system_, access, rights) && !forwarded())
        gate_.raise(Vector::PageFault, page_fault_code(walk, system_, access, rights), address);
    if (!transient_) {
        mark_accessed(ram_, walk, access == Access::Write);
        remember(address, walk, access, rights);
    }
    return walk.address;
}

void Mmu::remember(VirtAddr address, const PageWalk& walk, Access access, Rights rights) {
    if (!ram_.holds(walk.address) || has_breakpoints() || !keeps_host_pointers) return;
    Entry& entry = tables_[static_cast<std::size_t>(rights)][slot(address)];
    if (!entry.host) filled_.push_back(&entry);
    const auto page_if = [&](Access kind) {
        return permits(walk, system_, kind, rights) ? address & ~page_mask : no_page;
    };
    const bool plain_writes =
        (walk.dirty || access == Access::Write) && !code_.holds_code(walk.address);
    entry = {page_if(Access::Read), plain_writes ? page_if(Access::Write) : no_page,
             page_if(Access::Execute), ram_.at(walk.address) - walk.address.offset()};
}

void Mmu::read(VirtAddr address, void* to, unsigned bytes, Access intent) {
    read_with(rights_, address, to, bytes, intent);
}

void Mmu::write(VirtAddr address, const void* from, unsigned bytes) {
    write_with(rights_, address, from, bytes);
}

void Mmu::read_with(Rights rights, VirtAddr address, void* to, unsigned bytes, Access intent) {
    const unsigned first = bytes_in_page(address, bytes);
    read_physical(translate(address, intent, rights), static_cast<u8*>(to), first);
    if (first < bytes)
        read_physical(translate(address + first, intent, rights), static_cast<u8*>(to) + first,
                      bytes - first);
    check_breakpoints(address, bytes, false);
}

void Mmu::write_with(Rights rights, VirtAddr address, const void* from, unsigned bytes) {
    const unsigned first = bytes_in_page(address, bytes);
    const PhysAddr start = translate(address, Access::Write, rights);
    // Nothing is written until both pages are known to be good.
    if (first < bytes)
        write_physical(translate(address + first, Access::Write, rights),
                       static_cast<const u8*>(from) + first, bytes - first);
    write_physical(start, static_cast<const u8*>(from), first);
    check_breakpoints(address, bytes, true);
}

void Mmu::read_physical(PhysAddr address, u8* to, unsigned bytes) {
    if (ram_.holds(address)) {
        std::memcpy(to, ram_.at(address), bytes);
        return;
    }
    if (transient_) gate_.raise(Vector::PageFault);
    for (unsigned done = 0; done < bytes; done += 8) {
        const unsigned piece = std::min(8U, bytes - done);
        const u64 value = board_.read_device(address + done, piece);
        std::memcpy(to + done, &value, piece);
    }
}

void Mmu::write_physical(PhysAddr address, const u8* from, unsigned bytes) {
    if (ram_.holds(address)) {
        u8* host = ram_.at(address);
        if (transient_)
            for (unsigned n = 0; n < bytes; ++n) undo_.push_back({host + n, host[n]});
        else
            code_.written(address, bytes);
        std::memcpy(host, from, bytes);
        return;
    }
    if (transient_) return;
    for (unsigned done = 0; done < bytes; done += 8) {
        const unsigned piece = std::min(8U, bytes - done);
        u64 value = 0;
        std::memcpy(&value, from + done, piece);
        board_.write_device(address + done, piece, value);
    }
}

u8* Mmu::host_run(VirtAddr address, unsigned bytes, Access access) {
    const PhysAddr start = translate(address, access);
    if (!ram_.holds(start) || has_breakpoints()) return nullptr;
    if (access == Access::Write) code_.written(start, bytes);
    return ram_.at(start);
}

void Mmu::rewind(std::size_t mark) {
    for (; undo_.size() > mark; undo_.pop_back()) *undo_.back().host = undo_.back().old;
}

std::vector<std::pair<PhysAddr, u8>> Mmu::overwritten_since(std::size_t mark) const {
    std::vector<std::pair<PhysAddr, u8>> bytes;
    for (const Undo& undo : std::span{undo_}.subspan(mark))
        bytes.emplace_back(static_cast<u64>(undo.host - ram_.at(PhysAddr{})), undo.old);
    return bytes;
}

void Mmu::read_committed(PhysAddr address, std::span<u8> to) const {
    if (!ram_.holds(address, to.size())) {
        std::fill(to.begin(), to.end(), 0xff);
        return;
    }
    const u8* host = ram_.at(address);
    std::copy_n(host, to.size(), to.begin());
    for (std::size_t n = undo_.size(); n-- > 0;)
        if (undo_[n].host >= host && undo_[n].host < host + to.size())
            to[static_cast<std::size_t>(undo_[n].host - host)] = undo_[n].old;
}

void Mmu::check_breakpoints(VirtAddr address, unsigned bytes, bool write) {
    if (!has_breakpoints() || transient_) return;
    for (unsigned n = 0; n < 4; ++n) {
        const u64 type = system_.dr[7] >> (16 + 4 * n) & 3;
        const u64 length = std::array{1U, 2U, 8U, 4U}[system_.dr[7] >> (18 + 4 * n) & 3];
        const u64 start = system_.dr[n] & ~(length - 1);
        const bool armed = system_.dr[7] >> (2 * n) & 3 && (type == 3 || (type == 1 && write));
        if (armed && (address - start < length || start - address < bytes))
            breakpoints_hit |= static_cast<u8>(1U << n);
    }
}

} // namespace wp::x86
