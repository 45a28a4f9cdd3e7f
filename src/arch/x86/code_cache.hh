#pragma once

#include <unordered_map>
#include <vector>

#include "arch/x86/decoder.hh"
#include "base/arena.hh"
#include "mem/ram.hh"

namespace wp::x86 {

// Writes host code for the blocks that run often under fast timing.
class Accelerator {
public:
    virtual ~Accelerator() = default;
    // Makes a block count its runs, and takes any generated handlers from it. Those may lead
    // straight into any block of their page.
    virtual void watch(Block& block) = 0;
    // Where generated handlers enter the block, if they can.
    virtual const u8* code_of(const Block& block) const = 0;
    // All blocks are gone.
    virtual void forget() = 0;
};

// Decoded blocks by physical address, shared by all CPUs. Where a block ends depends only on the
// bytes in memory, never on what the cache holds, so the cache cannot influence a result.
class CodeCache {
public:
    CodeCache(Ram& ram, u64 capacity);

    void attach(Cpu& cpu) { cpus_.push_back(&cpu); }

    // The block at `rip`. Faults are raised through the CPU.
    const Block& find(Cpu& cpu, VirtAddr rip);
    // The block of 64-bit code that begins there, if one has been decoded.
    Block* known(PhysAddr address);

    bool holds_code(PhysAddr address) const { return lines_with_code_[address.frame()] != 0; }
    // Call before bytes within one page of RAM change.
    void written(PhysAddr address, unsigned bytes) {
        if (holds_code(address)) [[unlikely]]
            invalidate(address, bytes);
    }

    // Frees what can be freed. Call only while no block runs.
    void tidy() {
        if (untidy_) [[unlikely]]
            collect();
    }
    void clear();
    void forget_jumps();
    // Makes the next tidy() drop all blocks.
    void overflow() { untidy_ = overflowed_ = true; }

    // Memory that lasts as long as the blocks do. `bytes` is a multiple of 8.
    u8* allocate(std::size_t bytes);
    Decoder& decoder() { return decoder_; }

    Accelerator* accelerator = nullptr;

private:
    struct Page {
        std::vector<Block*> blocks;
        unsigned harmless_writes = 0;
    };

    Block*& bucket(PhysAddr address);
    const Block& build(Cpu& cpu, VirtAddr rip, PhysAddr address);
    Block& store(const Block& header, std::span<const Decoded> decoded);
    void watch(Block& block, PhysAddr start, u64 bytes);
    void invalidate(PhysAddr address, unsigned bytes);
    void kill(Block& block);
    void collect();
    bool full() const { return overflowed_ || blocks_.used() + flows_.used() > capacity_; }

    Ram& ram_;
    u64 capacity_;
    Decoder decoder_;
    std::vector<Cpu*> cpus_;
    std::vector<Block*> buckets_;
    host::ZeroTable<u64> lines_with_code_; // for each frame, a bit for each 64 bytes
    std::unordered_map<u64, Page> pages_;
    std::vector<u64> abandoned_frames_;
    Arena blocks_;
    Arena flows_;
    bool untidy_ = false;
    bool overflowed_ = false;
};

} // namespace wp::x86
