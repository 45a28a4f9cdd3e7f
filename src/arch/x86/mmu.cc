#include "arch/x86/mmu.hh"

#include <algorithm>

#include "arch/x86/code_cache.hh"
#include "arch/x86/vm/two_stages.hh"

namespace wp::x86 {

namespace {
unsigned bytes_in_page(VirtAddr address, unsigned bytes) {
    return static_cast<unsigned>(std::min<u64>(bytes, page_size - (address & page_mask)));
}

// Nearly all stores are of these sizes, for which this calls no library.
void put_back(const Effect& store, u8* to) {
    if (store.bytes == 8) return store_bytes(to, load_bytes<u64>(store.replaced));
    if (store.bytes == 4) return store_bytes(to, load_bytes<u32>(store.replaced));
    std::copy_n(store.replaced, store.bytes, to);
}
} // namespace

Mmu::Mmu(Ram& ram, CodeCache& code, Board& board, const SystemState& system, FaultGate& gate)
    : ram_start_(ram.at(PhysAddr{})), ram_(ram), code_(code), board_(board), system_(system),
      gate_(gate), tables_(static_cast<std::size_t>(Rights::Count) + 1) {
    set_rights(Rights::Kernel);
}

void Mmu::set_rights(Rights rights, bool checks_alignment) {
    rights_ = rights;
    table_ = tables_[static_cast<std::size_t>(checks_alignment ? Rights::Count : rights)].data();
}

void Mmu::flush() {
    for (Entry* entry : filled_) *entry = Entry{};
    filled_.clear();
}

void Mmu::forget_writable(const u8* host_page) {
    for (Entry* entry : filled_)
        if (entry->host(entry->write) == host_page) entry->write = no_page;
}

PhysAddr Mmu::translate(VirtAddr address, Access access, Rights rights) {
    const Entry& entry = tables_[static_cast<std::size_t>(rights)][slot(address)];
    const u64 known = access == Access::Read    ? entry.read
                      : access == Access::Write ? entry.write
                                                : entry.execute;
    if (known == (address & ~page_mask)) return physical(entry.host(address));

    if (!canonical(address)) gate_.raise(Vector::GeneralProtection);
    const PageWalk walk = walk_page_tables(ram_, system_, address);
    if (!permits(walk, system_, access, rights)) refuse(address, walk, access, rights);
    if (!transient()) remember(address, walk, access, rights);
    return walk.address;
}

void Mmu::refuse(VirtAddr address, const PageWalk& walk, Access access, Rights rights) {
    if (walk.obstructed || owner_permits(walk, system_, access, rights))
        gate_.raise(nested_fault_of(walk_two_stages(ram_, system_, address), address, access));
    gate_.raise(Vector::PageFault, page_fault_code(walk, system_, access, rights), address);
}

Mmu::Reached Mmu::reach(VirtAddr address, unsigned bytes, Access access) {
    if (bytes_in_page(address, bytes) < bytes || has_breakpoints() || checks_alignment()) return {};
    if (!canonical(address)) return {.unmapped = true};
    const PageWalk walk = walk_page_tables(ram_, system_, address);
    if (!permits(walk, system_, access, rights_) || !ram_.holds(walk.address))
        return {.unmapped = !walk.mapped()};
    if (!transient()) {
        if (access == Access::Write && code_.holds_code(walk.address)) return {};
        remember(address, walk, access, rights_);
    }
    return {ram_.at(walk.address)};
}

void Mmu::remember(VirtAddr address, const PageWalk& walk, Access access, Rights rights) {
    if (walk.unmarked) [[unlikely]]
        mark_second_stage(ram_, walk_two_stages(ram_, system_, address), access == Access::Write);
    mark_accessed(ram_, walk, access == Access::Write);
    ram_.note_use(walk.address);
    if (!ram_.holds(walk.address) || has_breakpoints() || !keeps_host_pointers) return;
    Entry& entry = tables_[static_cast<std::size_t>(rights)][slot(address)];
    if (entry.read == no_page && entry.execute == no_page) filled_.push_back(&entry);
    const auto page_if = [&](Access kind) {
        return permits(walk, system_, kind, rights) ? address & ~page_mask : no_page;
    };
    const bool plain_writes =
        (walk.dirty || access == Access::Write) && !code_.holds_code(walk.address);
    entry = {page_if(Access::Read), plain_writes ? page_if(Access::Write) : no_page,
             page_if(Access::Execute), reinterpret_cast<u64>(ram_.at(walk.address)) - address};
}

void Mmu::read(VirtAddr address, void* to, unsigned bytes, Access intent) {
    check_alignment(address, bytes);
    read_with(rights_, address, to, bytes, intent);
}

void Mmu::write(VirtAddr address, const void* from, unsigned bytes) {
    check_alignment(address, bytes);
    write_with(rights_, address, from, bytes);
}

// Vectors are exempt, as on Intel's parts. The odd sizes are far pointers and the x87 unit's.
void Mmu::check_alignment(VirtAddr address, unsigned bytes) {
    if (!checks_alignment() || bytes % 16 == 0) return;
    const unsigned boundary = bytes == 8 || bytes == 10                  ? 8
                              : bytes == 2 || bytes == 14 || bytes == 94 ? 2
                                                                         : std::min(bytes, 4U);
    if (address % boundary != 0) gate_.raise(Vector::AlignmentCheck);
}

void Mmu::read_with(Rights rights, VirtAddr address, void* to, unsigned bytes, Access intent) {
    const unsigned first = bytes_in_page(address, bytes);
    read_in_page(rights, address, static_cast<u8*>(to), first, intent);
    if (first < bytes)
        read_in_page(rights, address + first, static_cast<u8*>(to) + first, bytes - first, intent);
    check_breakpoints(address, bytes, false);
}

void Mmu::write_with(Rights rights, VirtAddr address, const void* from, unsigned bytes) {
    const unsigned first = bytes_in_page(address, bytes);
    const PhysAddr start = translate(address, Access::Write, rights);
    // Nothing is written until both pages are known to be good.
    const PhysAddr rest = first < bytes ? translate(address + first, Access::Write, rights) : start;
    write_in_page(address, start, static_cast<const u8*>(from), first);
    if (first < bytes) {
        Effect* const second = effects.end();
        write_in_page(address + first, rest, static_cast<const u8*>(from) + first, bytes - first);
        second->continues = true;
    }
    check_breakpoints(address, bytes, true);
}

void Mmu::read_masked(VirtAddr address, void* to, unsigned bytes) {
    read_with(rights_, address, to, bytes, Access::Read);
}

void Mmu::read_for_merging(VirtAddr address, void* to, unsigned bytes) {
    Effect* const before = effects.end();
    read_with(rights_, address, to, bytes, Access::Write);
    effects.truncate(before);
}

void Mmu::write_masked(VirtAddr address, const u8* from, unsigned bytes, u32 chosen) {
    std::array<u8, Effect::most_bytes> merged{};
    read_for_merging(address, merged.data(), bytes);
    for (unsigned n = 0; n < bytes; ++n)
        if (chosen >> n & 1) merged[n] = from[n];
    write_with(rights_, address, merged.data(), bytes);
}

void Mmu::hint(VirtAddr address) {
    if (!effects.on) return;
    const PageWalk walk = walk_page_tables(ram_, system_, address);
    const bool allowed = canonical(address) && permits(walk, system_, Access::Read, rights_) &&
                         ram_.holds(walk.address);
    effects.add(Effect::Hint, effects.running, address, walk.address, 1,
                allowed ? Effect::Target::Memory : Effect::Target::Forbidden);
}

void Mmu::announce(Effect::Kind kind, VirtAddr address, const u8* host, unsigned bytes,
                   unsigned piece_bytes) {
    if (!effects.on) return;
    for (unsigned done = 0; done < bytes; done += piece_bytes) {
        const unsigned piece = std::min(piece_bytes, bytes - done);
        Effect& effect =
            effects.add(kind, effects.running, address + done, physical(host + done), piece);
        if (kind == Effect::Store) std::copy_n(host + done, piece, effect.replaced);
    }
}

bool Mmu::forwards(VirtAddr address, u8* to, unsigned bytes) {
    const PageWalk walk = walk_page_tables(ram_, system_, address);
    if (!canonical(address) || !walk.mapped() || walk.user || !ram_.holds(walk.address))
        return false;
    Effect* const first = effects.end();
    announce(Effect::Load, address, ram_.at(walk.address), bytes);
    for (Effect& effect : std::span{first, effects.end()})
        effect.target = Effect::Target::Forbidden;
    std::memcpy(to, ram_.at(walk.address), bytes);
    return true;
}

void Mmu::read_in_page(Rights rights, VirtAddr address, u8* to, unsigned bytes, Access intent) {
    if (transient() && forwards_despite_fault && rights == Rights::User && intent == Access::Read &&
        forwards(address, to, bytes))
        return;
    const PhysAddr start = translate(address, intent, rights);
    if (ram_.holds(start)) {
        announce(Effect::Load, address, ram_.at(start), bytes);
        std::memcpy(to, ram_.at(start), bytes);
        return;
    }
    if (transient()) gate_.raise(Vector::PageFault);
    if (effects.on)
        effects.add(Effect::Load, effects.running, address, start, 1, Effect::Target::Device);
    for (unsigned done = 0; done < bytes; done += 8) {
        const unsigned piece = std::min(8U, bytes - done);
        const u64 value = board_.read_device(start + done, piece);
        std::memcpy(to + done, &value, piece);
    }
}

void Mmu::write_in_page(VirtAddr address, PhysAddr physical, const u8* from, unsigned bytes) {
    if (ram_.holds(physical)) {
        announce(Effect::Store, address, ram_.at(physical), bytes);
        if (!transient()) code_.written(physical, bytes);
        std::memcpy(ram_.at(physical), from, bytes);
        return;
    }
    if (effects.on)
        effects.add(Effect::Store, effects.running, address, physical, 1, Effect::Target::Device);
    if (transient()) return;
    for (unsigned done = 0; done < bytes; done += 8) {
        const unsigned piece = std::min(8U, bytes - done);
        u64 value = 0;
        std::memcpy(&value, from + done, piece);
        board_.write_device(physical + done, piece, value);
    }
}

u8* Mmu::host_run(VirtAddr address, unsigned bytes, Access access) {
    const PhysAddr start = translate(address, access);
    if (!ram_.holds(start) || has_breakpoints() || checks_alignment()) return nullptr;
    if (access == Access::Write && !transient()) code_.written(start, bytes);
    return ram_.at(start);
}

void Mmu::rewind(Effect* mark) {
    for (const Effect* effect = effects.end(); effect-- != mark;)
        if (effect->changed_memory()) put_back(*effect, ram_.at(effect->physical));
    effects.truncate(mark);
    effects.seal();
}

void Mmu::patch(PhysAddr address, const u8* from, unsigned bytes) {
    effects.running = 0;
    announce(Effect::Store, 0, ram_.at(address), bytes);
    std::copy_n(from, bytes, ram_.at(address));
}

void Mmu::read_committed(PhysAddr address, std::span<u8> to) const {
    if (!ram_.holds(address, to.size())) {
        std::fill(to.begin(), to.end(), 0xff);
        return;
    }
    std::copy_n(ram_.at(address), to.size(), to.begin());
    for (const Effect* effect = effects.end(); transient() && effect-- != first_transient_;)
        for (unsigned n = 0; effect->changed_memory() && n < effect->bytes; ++n)
            if (const u64 at = effect->physical.value() + n - address.value(); at < to.size())
                to[at] = effect->replaced[n];
}

void Mmu::write_physical(PhysAddr address, const void* from, unsigned bytes) {
    if (!ram_.holds(address, bytes)) return;
    code_.written(address, bytes);
    std::memcpy(ram_.at(address), from, bytes);
}

void Mmu::check_breakpoints(VirtAddr address, unsigned bytes, bool write) {
    if (!has_breakpoints() || transient()) return;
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
