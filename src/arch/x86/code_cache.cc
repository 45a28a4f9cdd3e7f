#include "arch/x86/code_cache.hh"

#include <algorithm>

#include "arch/x86/cpu.hh"

namespace wp::x86 {

namespace {

constexpr unsigned bucket_bits = 18;
// After this many writes that miss its blocks, a page is taken to hold data now.
constexpr unsigned patience = 1024;

u64 lines_of(u64 offset, u64 bytes) {
    const auto first = static_cast<unsigned>(offset / line_size);
    const auto last = static_cast<unsigned>((offset + bytes - 1) / line_size);
    return low_bits(last + 1) & ~low_bits(first);
}

void unlink(const Block& block) {
    block.insns()[block.count].link = nullptr;
    if (is_direct(block.branch)) block.insns()[block.count - 1].link = nullptr;
}

// The bytes of its first page that a block depends on. One that ends without a branch may have
// ended because of the instruction after it, so that counts too.
u64 footprint(const Block& block) {
    const bool open_ended = block.branch == BranchKind::None && !block.alone;
    return std::min<u64>(block.bytes + (open_ended ? max_insn_bytes : 0),
                         page_size - block.address.offset());
}

bool overlaps(const Block& block, PhysAddr address, u64 bytes) {
    const u64 start = block.address.offset();
    if (address.frame() == block.address.frame() && address.offset() < start + footprint(block) &&
        start < address.offset() + bytes)
        return true;
    return block.straddles() && address.frame() == block.second_page.frame() &&
           address.offset() < start + block.bytes - page_size;
}

// The first such block in a bucket, from `block` on.
Block* first_at(Block* block, PhysAddr address, CodeSize code_size) {
    while (block && (block->address != address || block->code_size != code_size))
        block = block->next_in_bucket;
    return block;
}

} // namespace

CodeCache::CodeCache(Ram& ram, u64 capacity)
    : ram_(ram), capacity_(capacity), buckets_(bit(bucket_bits)), lines_with_code_(ram.frames()) {}

Block*& CodeCache::bucket(PhysAddr address) {
    return buckets_[(address.value() ^ address.value() >> bucket_bits) & low_bits(bucket_bits)];
}

const Block& CodeCache::find(Cpu& cpu, VirtAddr rip) {
    const PhysAddr address = cpu.mmu.translate(rip, Access::Execute);
    const CodeSize code_size = cpu.system.code_size;
    for (const Block* block = first_at(bucket(address), address, code_size); block;
         block = first_at(block->next_in_bucket, address, code_size))
        if (!block->straddles() ||
            block->second_page == cpu.mmu.translate((rip | page_mask) + 1, Access::Execute))
            return *block;
    return build(cpu, rip, address);
}

Block* CodeCache::known(PhysAddr address) {
    return first_at(bucket(address), address, CodeSize::Bits64);
}

const Block& CodeCache::build(Cpu& cpu, VirtAddr rip, PhysAddr address) {
    std::array<u8, (max_block_insns + 1) * max_insn_bytes> code{};
    const std::size_t in_page = std::min<u64>(code.size(), page_size - address.offset());
    cpu.mmu.read_committed(address, {code.data(), in_page});

    Block block{.address = address, .second_page = {}, .code_size = cpu.system.code_size};
    // Initialising these would take longer than decoding the usual block.
    thread_local std::array<Decoded, max_block_insns> decoded;
    const auto decode_next = [&](std::size_t available) -> Decoded& {
        return decoded[block.count] = decoder_.decode(
                   {code.data() + block.bytes, available - block.bytes},
                   static_cast<u16>(address.offset() + block.bytes), block.code_size);
    };

    while (block.count < max_block_insns && block.bytes < in_page) {
        const bool near_page_end = in_page - block.bytes < max_insn_bytes;
        Decoded& next = decode_next(in_page);
        const bool straddles = next.invalid && near_page_end;
        if (block.count > 0 && (next.alone || straddles)) break;
        if (straddles) {
            block.second_page = cpu.mmu.translate((rip | page_mask) + 1, Access::Execute);
            cpu.mmu.read_committed(block.second_page, {code.data() + in_page, max_insn_bytes});
            decode_next(in_page + max_insn_bytes);
        }
        ++block.count;
        block.bytes += next.insn.length;
        block.branch = next.branch;
        block.alone = next.alone;
        block.invalid = next.invalid;
        block.undefined = next.undefined;
        block.floats |= next.flow.floats;
        if (next.alone || next.branch != BranchKind::None) break;
    }
    return store(block, {decoded.data(), block.count});
}

Block& CodeCache::store(const Block& header, std::span<const Decoded> decoded) {
    const std::size_t count = decoded.size();
    Block& block =
        *new (blocks_.allocate(sizeof(Block) + (count + 1) * sizeof(Insn))) Block(header);
    auto* flows = reinterpret_cast<Dataflow*>(allocate(count * sizeof(Dataflow)));
    block.dataflow = flows;

    for (std::size_t n = 0; n < decoded.size(); ++n) {
        new (block.insns() + n) Insn(decoded[n].insn);
        block.insns()[n].remaining = static_cast<u8>(decoded.size() - n);
        block.insns()[n].plain = block.insns()[n].run;
        new (flows + n) Dataflow(decoded[n].flow);
    }
    const u64 end = block.address.offset() + block.bytes;
    new (block.insns() + block.count) Insn{
        .run = fall_through, .plain = fall_through, .disp = 0, .offset = static_cast<u16>(end)};
    if (accelerator) accelerator->watch(block);

    block.next_in_bucket = std::exchange(bucket(block.address), &block);
    watch(block, block.address, footprint(block));
    if (block.straddles()) watch(block, block.second_page, end - page_size);
    return block;
}

u8* CodeCache::allocate(std::size_t bytes) {
    u8* memory = flows_.allocate(bytes);
    untidy_ |= full();
    return memory;
}

void CodeCache::watch(Block& block, PhysAddr start, u64 bytes) {
    if (!ram_.holds(start)) return;
    if (!holds_code(start))
        for (Cpu* cpu : cpus_) cpu->mmu.forget_writable(ram_.at(start) - start.offset());
    lines_with_code_[start.frame()] |= lines_of(start.offset(), bytes);
    pages_[start.frame()].blocks.push_back(&block);
}

void CodeCache::invalidate(PhysAddr address, unsigned bytes) {
    Page& page = pages_[address.frame()];
    const std::size_t before = page.blocks.size();
    if (lines_with_code_[address.frame()] & lines_of(address.offset(), bytes))
        std::erase_if(page.blocks, [&](Block* block) {
            if (overlaps(*block, address, bytes)) kill(*block);
            return block->dead;
        });
    if (page.blocks.size() < before)
        for (Block* block : page.blocks) {
            unlink(*block);
            if (accelerator) accelerator->watch(*block);
        }
    if (page.blocks.empty()) {
        lines_with_code_[address.frame()] = 0;
        pages_.erase(address.frame());
    } else if (page.blocks.size() == before && ++page.harmless_writes == patience) {
        abandoned_frames_.push_back(address.frame());
        untidy_ = true;
    }
}

// The block may be running, or still be a jump target, so each instruction becomes an exit.
void CodeCache::kill(Block& block) {
    if (std::exchange(block.dead, true)) return;
    if (accelerator) accelerator->watch(block);
    for (unsigned n = 0; n < block.count; ++n)
        block.insns()[n].run = block.insns()[n].plain = leave_before;
    for (Attachment* each = block.attachments; each; each = each->next_of_block)
        each->code = nullptr;
    Block** link = &bucket(block.address);
    while (*link != &block) link = &(*link)->next_in_bucket;
    *link = block.next_in_bucket;
}

void CodeCache::collect() {
    for (const u64 frame : std::exchange(abandoned_frames_, {}))
        written(PhysAddr{frame * page_size}, page_size);
    if (full()) clear();
    untidy_ = false;
}

void CodeCache::clear() {
    std::fill(buckets_.begin(), buckets_.end(), nullptr);
    lines_with_code_.clear();
    pages_.clear();
    abandoned_frames_.clear();
    blocks_.clear();
    flows_.clear();
    overflowed_ = false;
    if (accelerator) accelerator->forget();
    forget_jumps();
}

void CodeCache::forget_jumps() {
    for (Cpu* cpu : cpus_) cpu->forget_jumps();
}

} // namespace wp::x86
