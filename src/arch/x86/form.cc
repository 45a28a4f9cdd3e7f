#include "arch/x86/form.hh"

namespace wp::x86 {

namespace {

// A base, an index or a scaled index, and a displacement.
std::string address_name(const Insn& insn) {
    if (insn.base == CodePage) return "rip";
    std::string name = insn.base == Zero ? "" : "+b";
    if (insn.index != Zero) name += insn.scale ? "+s" : "+i";
    if (insn.disp != 0 || insn.base == Zero) name += "+d";
    return name.substr(1);
}

std::string operand_name(const Row& row, const Shape& shape, unsigned n) {
    const bool is_count = row.traits & trait::Counted && n > 0 && n + 1 == row.operands.size();
    const std::string bits = std::to_string(8 * shape.bytes[n]);
    switch (shape.kind(n)) {
    case Kind::Reg: return is_count ? "cl" : shape.insn.reg[n] % 8 ? "r8h" : "r" + bits;
    case Kind::Imm: return is_count && shape.insn.imm == 1 ? "1" : "i";
    case Kind::Mem:
        if (shape.index_bytes) return shape.index_bytes == sizeof(Wide) ? "vsiby" : "vsibx";
        return row.operands == "wa" ? address_name(shape.insn) : "m" + bits;
    case Kind::Xmm: return shape.bytes[n] == sizeof(Wide) ? "y" : "x";
    case Kind::Mmx: return "mm";
    case Kind::St: return "st";
    case Kind::Segment: return "sreg";
    case Kind::Control: return "cr";
    default: return "dr";
    }
}

} // namespace

std::string form_name(const Mnemonic& mnemonic, const Shape& shape, bool locked) {
    const bool repeats = mnemonic.row->role() == Role::Streams && shape.insn.repeat;
    std::string name = locked ? "lock " : repeats ? "rep " : "";
    name += mnemonic.name;
    for (unsigned n = 0; n < 3 && shape.kind(n) != Kind::None; ++n)
        name += (n ? "," : " ") + operand_name(*mnemonic.row, shape, n);
    if (shape.fourth != Kind::None)
        name += "," + (shape.fourth == Kind::Imm ? "i" : operand_name(*mnemonic.row, shape, 0));
    return name;
}

} // namespace wp::x86
