#pragma once

#include <random>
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
    struct Count {
        u64 block; // numbered from 0, in the order in which they were first collected
        u64 instructions;
    };
    struct Counts {
        std::vector<Count> blocks; // by number
        u64 instructions;
        u64 indirect_branches; // other than returns
    };

    void committed(x86::Cpu& /*cpu*/, const x86::Block& block, VirtAddr /*rip*/, unsigned count,
                   Cycle /*now*/) override {
        const u64 address = block.address.value();
        Recent& recent = recent_[(address ^ address >> 12) % recent_.size()];
        if (recent.address != address) [[unlikely]] {
            put_away(recent);
            recent.address = address;
        }
        recent.count += count;
        indirect_branches_ +=
            count == block.count && (block.branch == x86::BranchKind::IndirectJump ||
                                     block.branch == x86::BranchKind::IndirectCall);
    }

    // Listening is several times slower than fast timing. A glimpse is a short window of time, and
    // glimpses lie at random, so every block has the same chance to begin within one.
    bool glimpses_at(Cycle now) {
        if (now >= glimpse_ + glimpse_cycles) glimpse_ = now + random_() % (2 * mean_gap_cycles);
        return now >= glimpse_;
    }
    Cycle next_glimpse() const { return glimpse_; }

    // Since the last call.
    Counts collect() {
        for (Recent& recent : recent_) put_away(recent);
        std::ranges::sort(seen_);
        Counts counts{{}, 0, std::exchange(indirect_branches_, 0)};
        for (const u64 block : std::exchange(seen_, {})) {
            counts.instructions += instructions_[block];
            counts.blocks.push_back({block, std::exchange(instructions_[block], 0)});
        }
        return counts;
    }

private:
    static constexpr Cycle glimpse_cycles = 32, mean_gap_cycles = 8000;

    struct Recent {
        u64 address = 0;
        u64 count = 0;
    };

    void put_away(Recent& recent) {
        if (recent.count == 0) return;
        const u64 block = numbers_.try_emplace(recent.address, numbers_.size()).first->second;
        instructions_.resize(numbers_.size());
        if (instructions_[block] == 0) seen_.push_back(block);
        instructions_[block] += std::exchange(recent.count, 0);
    }

    std::vector<Recent> recent_{std::size_t{1} << 12};
    std::unordered_map<u64, u64> numbers_; // by address
    std::vector<u64> instructions_;        // by number
    std::vector<u64> seen_;
    u64 indirect_branches_ = 0;
    std::minstd_rand random_;
    Cycle glimpse_ = 0;
};

} // namespace wp
