#pragma once

#include <unordered_map>

#include "cpu/thread.hh"

namespace wp {

// Keeps each committed instruction until it is collected.
class Tracer final : public BlockListener {
public:
    struct Record {
        Cycle cycle; // at which its block began
        VirtAddr rip;
        PhysAddr address;
        u32 cpu;
        x86::CodeSize code_size;
        std::string bytes;
    };

    void committed(x86::Cpu& cpu, const x86::Block& block, VirtAddr rip, unsigned count,
                   Cycle now) override {
        for (unsigned n = 0; n < count; ++n) {
            const x86::Insn& insn = block.insns()[n];
            u8 bytes[x86::max_insn_bytes];
            const PhysAddr address = cpu.copy_instruction(block, n, bytes);
            records_.push_back({now,
                                rip + (insn.offset - block.address.offset()),
                                address,
                                cpu.apic_id,
                                block.code_size,
                                {bytes, bytes + insn.length}});
        }
    }

    std::vector<Record> collect() { return std::exchange(records_, {}); }

private:
    std::vector<Record> records_;
};

// Counts instructions by block, for SimPoint. Blocks go by physical address, so that the same
// code is the same block in every process, wherever it is mapped.
class BlockCounter final : public BlockListener {
public:
    void committed(x86::Cpu& /*cpu*/, const x86::Block& block, VirtAddr /*rip*/, unsigned count,
                   Cycle /*now*/) override {
        const u64 address = block.address.value();
        Recent& recent = recent_[(address ^ address >> 14) % recent_.size()];
        if (recent.address != address) [[unlikely]] {
            if (recent.count) counts_[recent.address] += recent.count;
            recent = {address, 0};
        }
        recent.count += count;
    }

    // Pairs of a block's address and its instructions since the last call, by address.
    std::vector<std::pair<u64, u64>> collect() {
        for (Recent& recent : recent_)
            if (recent.count) counts_[recent.address] += std::exchange(recent.count, 0);
        std::vector<std::pair<u64, u64>> all{counts_.begin(), counts_.end()};
        counts_.clear();
        std::ranges::sort(all);
        return all;
    }

private:
    struct Recent {
        u64 address = 0;
        u64 count = 0;
    };

    std::vector<Recent> recent_{std::size_t{1} << 14};
    std::unordered_map<u64, u64> counts_;
};

} // namespace wp
