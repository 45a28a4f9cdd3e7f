// How generated code reaches operands and flags.

#include "jit/x86_64/semantics.hh"

namespace wp::jit {

using x86::Kind;

// Into RSI. The host's flags stay as they are.
void Semantics::effective_address() {
    const x86::Insn& insn = this->insn();
    const auto displacement = static_cast<u64>(insn.disp);
    const bool based = insn.base != x86::Zero, indexed = insn.index != x86::Zero;
    RegExp sum{displacement};
    if (!Assembler::is_short(displacement)) {
        a.mov(rax, displacement);
        sum = rax;
    }
    if (based) {
        a.mov(rsi, slot(insn.base));
        sum = sum + rsi;
    }
    if (indexed) {
        a.mov(rcx, slot(insn.index));
        sum = sum + rcx * (1 << insn.scale);
    }
    if (!based && !indexed)
        a.mov(rsi, displacement);
    else if (indexed || displacement != 0)
        a.lea(rsi, ptr[sum]);
}

void Semantics::bail_if(If condition) {
    a.leave_if(condition, [this, index = index_] { surroundings_.bail(index); });
    host_has_flags_ = false;
}

// It uses R9.
std::size_t Semantics::probe(Assembler& a, const Base& at, const x86::Mmu& mmu, unsigned bytes,
                             bool write) {
    using Entry = x86::Mmu::Entry;
    constexpr unsigned entry_bits = std::countr_zero(sizeof(Entry));
    a.lea(r9, ptr[rsi + (bytes - 1)]);
    a.mov(ecx, esi);
    a.shr(ecx, page_bits - entry_bits);
    a.and_(ecx, (x86::Mmu::table_size - 1) << entry_bits);
    a.add(rcx, at(mmu.table_));
    a.and_(r9, static_cast<u32>(~page_mask));
    a.cmp(r9, ptr[rcx + (write ? offsetof(Entry, write) : offsetof(Entry, read))]);
    const std::size_t refused = a.open_jump(If::Unequal);
    a.mov(rcx, ptr[rcx + offsetof(Entry, distance)]);
    return refused;
}

// The host memory of the address in RSI.
Address Semantics::reach(unsigned bytes, bool reads, bool writes) {
    surroundings_.reach(index_, bytes, reads, writes);
    host_has_flags_ = false;
    return sized(bytes, rsi + rcx);
}

// Where an operand lies. For one in memory this uses RAX, and the result depends on RCX and RSI.
Address Semantics::place(unsigned operand, bool reads, bool writes) {
    const u8 reg = insn().reg[operand];
    if (insn().kind(operand) == Kind::Xmm) return at_(cpu_.regs.xmm[reg]);
    if (!in_memory(operand)) return sized(bytes(operand), at_.of(cpu_.regs.file) + reg);
    effective_address();
    if (insn().aligned) {
        a.test(sil, insn().memory_bytes - 1U);
        bail_if(If::Unequal);
    }
    return reach(bytes(operand), reads, writes);
}

// A narrow register comes with the rest of its slot, which store() then writes back.
void Semantics::load(const Reg64& to, unsigned operand, bool writes) {
    if (insn().kind(operand) == Kind::Imm) return a.mov(to, static_cast<u64>(insn().imm));
    if (bytes(operand) >= 4) return a.mov(part(to, bytes(operand)), place(operand, true, writes));
    if (in_memory(operand) || high_byte(operand))
        return a.movzx(to.cvt32(), place(operand, true, writes));
    a.mov(to, slot(insn().reg[operand] / 8));
}

// From RDX, to an operand whose place has been found.
void Semantics::store(unsigned operand) {
    if (in_memory(operand)) return a.mov(ptr[rsi + rcx], part(rdx, bytes(operand)));
    if (high_byte(operand)) return a.mov(place(operand), dl);
    a.mov(slot(insn().reg[operand] / 8), rdx);
}

void Semantics::push(const Reg64& value) {
    a.mov(rsi, slot(x86::Rsp));
    a.sub(rsi, 8);
    a.mov(reach(8, false, true), value);
    a.mov(slot(x86::Rsp), rsi);
}

// Into RDX, from where a register points. RSP then points behind that.
void Semantics::pop_from(unsigned pointer) {
    a.mov(rsi, slot(pointer));
    a.mov(rdx, reach(8, true, false));
    a.add(rsi, 8 + (operations_[index_].kind == Operation::Return ? insn().imm & 0xffff : 0));
    a.mov(slot(x86::Rsp), rsi);
}

// Flags are seen by what reads them, and by whatever may be left to a handler.
void Semantics::find_live_flags() {
    bool live = true;
    for (unsigned index = block_.count; index-- > 0;) {
        live_flags_ |= u64{live} << index;
        const x86::Dataflow& flow = block_.flows()[index];
        const Operation::Kind kind = operations_[index].kind;
        const bool shifts = kind >= Operation::ShiftLeft && kind <= Operation::RotateRight;
        const bool sets_all = !(~flow.writes & x86::implicit::flags) &&
                              !(shifts && block_.insns()[index].kind(1) == Kind::Reg);
        live = (live && !sets_all) || !covers(index) || flow.memory || flow.floats ||
               flow.reads & x86::implicit::flags;
    }
}

// These two leave the host's flags as they are.
void Semantics::save_result(const Reg& result) {
    if (result.isBit(64)) return a.mov(at_(cpu_.regs.flags.result_), result);
    result.isBit(32) ? a.movsxd(rax, result) : a.movsx(rax, result);
    a.mov(at_(cpu_.regs.flags.result_), rax);
}

void Semantics::save_flags(bool with_carry) {
    const x86::Flags& flags = cpu_.regs.flags;
    if (with_carry) a.setc(at_(flags.cf));
    a.seto(at_(flags.of));
    a.lahf();
    a.movzx(eax, ah);
    a.mov(at_(flags.extra_), ax);
}

// The twin of Flags::holds(). It uses only RAX.
If Semantics::condition() {
    const auto wanted = static_cast<If>(insn().variant);
    if (host_has_flags_) return wanted;
    const x86::Flags& flags = cpu_.regs.flags;
    const RegExp result = at_.of(&flags.result_), extra = at_.of(&flags.extra_);
    const auto is_zero = [&] { a.cmp(at_(flags.result_), 0); };
    const auto sign = [&] {
        a.movzx(eax, byte[result + 7]);
        a.xor_(al, byte[extra + 1]);
        a.shr(eax, 7);
    };
    If holds = If::Unequal;
    switch (static_cast<If>(insn().variant & ~1)) {
    case If::Overflow: a.cmp(at_(flags.of), 0); break;
    case If::Below: a.cmp(at_(flags.cf), 0); break;
    case If::Equal: is_zero(), holds = If::Equal; break;
    case If::NotAbove: is_zero(), a.sete(al), a.or_(al, at_(flags.cf)); break;
    case If::Sign: sign(); break;
    case If::Parity:
        a.movzx(eax, byte[extra + 1]);
        a.and_(eax, x86::Flags::flip_parity >> 8);
        a.xor_(al, byte[result]);
        holds = If::Parity;
        break;
    case If::Less: sign(), a.xor_(al, at_(flags.of)); break;
    default:
        sign(), a.xor_(al, at_(flags.of));
        a.cmp(at_(flags.result_), 1);
        a.adc(eax, 0);
    }
    return insn().variant & 1 ? !holds : holds;
}

} // namespace wp::jit
