#include "cpu/stale_memory.hh"

namespace wp {

void StaleMemory::rehearse(const x86::Block& block, VirtAddr which, unsigned count, Cycle now) {
    keep_overwritten();
    const Suspect& suspect = state_.suspects[slot(which)];
    if (suspect.block != which || suspect.until <= now || block.alone) return;
    rehearsed_ = which;
    registers_ = cpu_.regs;
    cpu_.mmu.set_transient(true);
    cpu_.execute_part(block, count);
    overwritten_ = cpu_.mmu.overwritten_since(0);
    cpu_.mmu.rewind(0);
    cpu_.mmu.set_transient(false);
    cpu_.regs = registers_;
}

void StaleMemory::keep_overwritten() {
    for (const auto& [address, value] : overwritten_)
        state_.old_bytes[address.value() % state_.old_bytes.size()] = {address, rehearsed_, value};
    overwritten_.clear();
    rehearsed_ = 0;
}

bool StaleMemory::rewind_to(const x86::Block& block, unsigned load, VirtAddr storer,
                            VirtAddr address, u64 bytes) {
    if (!rehearsed_ || block.dead) return false;
    x86::Mmu& mmu = cpu_.mmu;
    for (auto byte = overwritten_.rbegin(); byte != overwritten_.rend(); ++byte)
        mmu.write_transiently(byte->first, byte->second);
    cpu_.regs = registers_;
    const std::size_t mark = mmu.undo_mark();
    if (cpu_.execute_part(block, load).completed < load) return false;

    const auto earlier = mmu.overwritten_since(mark);
    for (u64 n = 0; n < bytes; ++n) {
        PhysAddr where;
        if (!cpu_.gate.guard([&] { where = mmu.translate(address + n, x86::Access::Read); }))
            return false;
        const OldByte& kept = state_.old_bytes[where.value() % state_.old_bytes.size()];
        std::optional<u8> value;
        if (kept.address == where && kept.block == storer) value = static_cast<u8>(kept.value);
        for (const auto& [written, old] : earlier)
            if (written == where) value = old;
        if (!value) return false;
        mmu.write_transiently(where, *value);
    }
    return true;
}

} // namespace wp
