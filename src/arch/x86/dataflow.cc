#include "arch/x86/decoder.hh"

namespace wp::x86 {

namespace {

std::string_view uses_for(std::string_view words, std::size_t operand_count) {
    for (;;) {
        const std::size_t end = words.find(' ');
        if (end == std::string_view::npos || end == operand_count) return words.substr(0, end);
        words.remove_prefix(end + 1);
    }
}

u64 value_of(const Insn& insn, unsigned operand) {
    switch (insn.kind(operand)) {
    case Kind::Reg: return bit(insn.reg[operand] / 8U);
    case Kind::Xmm: return bit(Xmm0 + unsigned{insn.reg[operand]});
    case Kind::Mmx:
    case Kind::St: return implicit::float_stack;
    default: return 0;
    }
}

u64 address_values(const Insn& insn) { return (bit(insn.base) | bit(insn.index)) & low_bits(16); }

u64 flags_of_condition(unsigned condition) {
    const unsigned base = condition >> 1;
    return base == 1 ? implicit::carry : base == 3 ? implicit::flags : implicit::other_flags;
}

// Values beyond the capacity are dropped, which only a few microcoded instructions notice.
void list(u64 values, std::span<u8> to) {
    for (u8& slot : to) {
        if (values == 0) return;
        slot = static_cast<u8>(__builtin_ctzll(values));
        values &= values - 1;
    }
}

Unit refine_unit(const Row& row, const Shape& shape, const Dataflow& flow, bool locked) {
    const Insn& insn = shape.insn;
    const bool in_memory = flow.memory != 0;
    if (locked || (in_memory && row.names == "xchg")) return Unit::Atomic;
    if (row.traits & trait::Copies && in_memory) return Unit::None;
    switch (row.unit) {
    case Unit::Move:
        if (shape.kind(0) == Kind::Xmm && shape.kind(1) == Kind::Xmm) return Unit::Move;
        return shape.kind(1) == Kind::Reg && shape.bytes[0] >= 4 ? Unit::Move : Unit::Alu;
    case Unit::Lea:
        return insn.base < 16 && shape.indexed() && insn.disp != 0 ? Unit::ComplexLea : Unit::Lea;
    case Unit::Shift:
        return row.operands == "mr" && row.writes && shape.kind(1) == Kind::Reg ? Unit::ShiftByCl
                                                                                : Unit::Shift;
    case Unit::Divide: return shape.bytes[0] == 8 ? Unit::Divide64 : Unit::Divide;
    default: return row.unit;
    }
}

} // namespace

Dataflow dataflow_of(const Row& row, const Shape& shape, bool locked) {
    const Insn& insn = shape.insn;
    Dataflow flow{.end = static_cast<u16>(insn.offset + insn.length - 1)};
    u64 reads = row.reads;
    u64 writes = row.writes;

    std::size_t operand_count = 0;
    while (operand_count < 3 && shape.kind(static_cast<unsigned>(operand_count)) != Kind::None)
        ++operand_count;
    const std::string_view uses = uses_for(row.operands, operand_count);
    for (unsigned n = 0; n < std::min(operand_count, uses.size()); ++n) {
        const bool partly = uses[n] == 'p';
        const bool read =
            uses[n] == 'r' || uses[n] == 'm' || (partly && shape.kind(n) != Kind::Mem);
        const bool written = uses[n] == 'w' || uses[n] == 'm' || partly;
        if (shape.kind(n) != Kind::Mem) {
            const bool merges = written && shape.kind(n) == Kind::Reg && shape.bytes[n] < 4;
            if (read || merges) reads |= value_of(insn, n);
            if (written) writes |= value_of(insn, n);
        } else if (read || written) {
            flow.memory |= (read ? Dataflow::Loads : 0) | (written ? Dataflow::Stores : 0);
            flow.memory_bytes = insn.memory_bytes;
            list(address_values(insn), flow.address);
        } else if (uses[n] == 'a') {
            reads |= address_values(insn);
        }
    }
    if (row.traits & trait::Pushes) flow.memory |= Dataflow::Pushes;
    if (row.traits & trait::Pops) flow.memory |= Dataflow::Pops;
    if (row.traits & trait::Conditional) reads |= flags_of_condition(insn.variant);

    flow.unit = refine_unit(row, shape, flow, locked);
    if (row.traits & trait::ZeroIdiom && shape.kind(0) == shape.kind(1) &&
        insn.reg[0] == insn.reg[1] && shape.bytes[0] >= 4) {
        reads = 0;
        flow.unit = Unit::None;
    }
    list(reads, flow.sources);
    list(writes, flow.targets);
    return flow;
}

void fuse(std::span<Decoded> block) {
    if (block.size() < 2 || block.back().branch != BranchKind::Conditional) return;
    Decoded& compare = block[block.size() - 2];
    const bool memory_and_immediate = compare.flow.memory && compare.insn.kind(1) == Kind::Imm;
    if (!(compare.mnemonic->row->traits & trait::Fuses) || compare.insn.writes_memory ||
        memory_and_immediate)
        return;
    compare.flow.fused = 1;
    // A compare writes only flags, so the branch's own cycle and port stand for the pair.
    if (compare.flow.targets[0] >= Carry) compare.flow.unit = Unit::None;
}

} // namespace wp::x86
