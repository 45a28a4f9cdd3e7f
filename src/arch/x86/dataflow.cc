#include "arch/x86/decoder.hh"
#include "arch/x86/vex.hh"

namespace wp::x86 {

namespace {

std::string_view uses_for(std::string_view words, std::size_t operand_count) {
    for (;;) {
        const std::size_t end = words.find(' ');
        if (end == std::string_view::npos || end == operand_count) return words.substr(0, end);
        words.remove_prefix(end + 1);
    }
}

u8 value_of(const Insn& insn, unsigned operand) {
    switch (insn.kind(operand)) {
    case Kind::Reg: return insn.reg[operand] / 8;
    case Kind::Xmm: return Xmm0 + insn.reg[operand];
    case Kind::Mmx: return Float0 + insn.reg[operand];
    default: return NoSource;
    }
}

u64 address_values(const Insn& insn) { return (bit(insn.base) | bit(insn.index)) & low_bits(16); }

u64 flags_of_condition(unsigned condition) {
    const unsigned base = condition >> 1;
    return base == 1 ? implicit::carry : base == 3 ? implicit::flags : implicit::other_flags;
}

Role role_of(const Row& row, const Dataflow& flow, bool locked) {
    if (flow.memory == 0) return row.role();
    if (locked || row.names == "xchg") return Role::Atomic;
    return row.traits & trait::Displaces ? Role::ComputesAddress : row.role();
}

} // namespace

Dataflow dataflow_of(const Mnemonic& mnemonic, const Shape& shape, bool locked) {
    const Row& row = *mnemonic.row;
    const Insn& insn = shape.insn;
    Dataflow flow{.reads = row.reads,
                  .writes = row.writes,
                  .floats = mnemonic.floats,
                  .clears_upper = (row.traits & trait::ClearsUpper) != 0};
    if (shape.fourth == Kind::Xmm) flow.reads = bit(Xmm0 + (insn.imm >> 4)); // instead of XMM0
    if (shape.index_bytes) flow.reads |= bit(Xmm0 + insn.imm);
    const bool three_registers = mnemonic.is_twin() && names_first_source(mnemonic, shape);

    std::size_t operand_count = 0;
    while (operand_count < 3 && shape.kind(static_cast<unsigned>(operand_count)) != Kind::None)
        ++operand_count;
    const std::string_view uses = three_registers ? "wrr" : uses_for(row.operands, operand_count);
    for (unsigned n = 0; n < std::min(operand_count, uses.size()); ++n) {
        const bool partly = uses[n] == 'p' || (uses[n] == 's' && shape.kind(1) != Kind::Mem);
        const bool read =
            uses[n] == 'r' || uses[n] == 'm' || (partly && shape.kind(n) != Kind::Mem);
        const bool written = uses[n] != 'r' && uses[n] != 'a' && uses[n] != '-';
        if (shape.kind(n) != Kind::Mem) {
            const bool merges = written && shape.kind(n) == Kind::Reg && shape.bytes[n] < 4;
            flow.operands[n] = value_of(insn, n);
            if (read || merges) flow.reads |= bit(flow.operands[n]);
            if (written) flow.writes |= bit(flow.operands[n]);
        } else if (read || written) {
            flow.memory |= (read ? Dataflow::Loads : 0) | (written ? Dataflow::Stores : 0);
            if (insn.base < Xmm0) flow.address[0] = insn.base;
            if (insn.index < Xmm0) flow.address[1] = insn.index;
        } else if (uses[n] == 'a') {
            flow.reads |= address_values(insn);
        }
    }
    if (row.traits & trait::Pushes) flow.memory |= Dataflow::Pushes;
    if (row.traits & trait::Pops) flow.memory |= Dataflow::Pops;
    if (row.traits & trait::Conditional) flow.reads |= flags_of_condition(insn.variant);

    if (row.role() == Role::Streams && insn.repeat) {
        flow.reads |= implicit::rcx;
        flow.writes |= implicit::rcx;
    }

    flow.role = role_of(row, flow, locked);
    const unsigned other = three_registers ? 2 : 0;
    if (row.traits & (trait::ZeroIdiom | trait::OnesIdiom) && shape.kind(other) == shape.kind(1) &&
        insn.reg[other] == insn.reg[1] && shape.bytes[0] >= 4) {
        flow.reads = 0;
        flow.zero_idiom = row.traits & trait::ZeroIdiom;
    }
    flow.reads &= ~bit(NoSource);
    flow.writes &= ~bit(NoSource);
    return flow;
}

} // namespace wp::x86
