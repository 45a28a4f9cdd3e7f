// How generated code reaches operands.

#include "jit/x86_64/semantics.hh"

namespace wp::jit {

using x86::Kind;

std::optional<Reg64> Semantics::home(unsigned number) const {
    return residence_ && !(spilled_ >> number & 1) ? Residence::home(number) : std::nullopt;
}

std::optional<Reg64> Semantics::home_of(unsigned operand) const {
    return insn().kind(operand) == Kind::Reg ? home(insn().reg[operand] / 8) : std::nullopt;
}

Semantics::Place Semantics::slot(unsigned number) const {
    if (const auto reg = home(number)) return {*reg};
    return {at_(cpu_.regs.file[number])};
}

// A host register with the value of one of the guest's.
Reg64 Semantics::fetch(unsigned number, const Reg64& spare) {
    if (const auto reg = home(number)) return *reg;
    a.mov(spare, slot(number));
    return spare;
}

// Only the Cpu's copy of a register has a high byte that can be named.
void Semantics::spill_high_bytes() {
    for (const unsigned operand : {0U, 1U})
        if (const auto reg = home_of(operand); reg && high_byte(operand)) {
            spilled_ |= 1U << insn().reg[operand] / 8;
            a.mov(slot(insn().reg[operand] / 8), *reg);
        }
}

void Semantics::reload_high_bytes() {
    const u64 changed = std::exchange(spilled_, 0) & block_.flows()[index_].writes;
    for (u64 rest = changed; rest != 0; rest &= rest - 1)
        a.mov(slot(std::countr_zero(rest)), at_(cpu_.regs.file[std::countr_zero(rest)]));
}

// The host's flags stay as they are.
RegExp Semantics::effective_address() {
    const x86::Insn& insn = this->insn();
    const auto displacement = static_cast<u64>(insn.disp);
    const bool based = insn.base != x86::Zero, indexed = insn.index != x86::Zero;
    if (!based && !indexed) return a.mov(rsi, displacement), rsi;
    const bool far = !Assembler::is_short(displacement);
    RegExp sum{far ? 0 : displacement};
    if (based) sum = sum + fetch(insn.base, rsi);
    if (indexed) sum = sum + fetch(insn.index, rax) * (1 << insn.scale);
    if (!far) return sum;
    a.lea(rsi, ptr[sum]);
    a.mov(rax, displacement);
    return rsi + rax;
}

// The same address as RSI, or for a handler as a register and a modest displacement.
RegExp Semantics::pointer(const RegExp& address) {
    const bool simple = address.getBase().getBit() && address.getBase() != rax &&
                        !address.getIndex().getBit() && Assembler::is_short(2 * address.getDisp());
    if (simple && (residence_ || address == RegExp{rsi})) return address;
    a.lea(rsi, ptr[address]);
    return rsi;
}

void Semantics::bail_if(If condition) {
    a.leave_if(condition, [this, index = index_] { surroundings_.bail(index); });
    host_flags_ = 0;
}

std::size_t Semantics::probe(Assembler& a, const Operand& table, const RegExp& address,
                             const Reg64& spare, unsigned bytes, bool write) {
    using Entry = x86::Mmu::Entry;
    constexpr unsigned entry_bits = std::countr_zero(sizeof(Entry));
    address.getDisp() ? a.lea(ecx, ptr[address]) : a.mov(ecx, address.getBase().cvt32());
    a.lea(spare, ptr[address + (bytes - 1)]);
    a.shr(ecx, page_bits - entry_bits);
    a.and_(ecx, (x86::Mmu::table_size - 1) << entry_bits);
    if (table.isMEM()) a.add(rcx, table);
    const RegExp entry = table.isMEM() ? RegExp{rcx} : table.getReg() + rcx;
    a.and_(spare, static_cast<u32>(~page_mask));
    a.cmp(spare, ptr[entry + (write ? offsetof(Entry, write) : offsetof(Entry, read))]);
    const std::size_t refused = a.open_jump(If::Unequal);
    a.mov(rcx, ptr[entry + offsetof(Entry, distance)]);
    return refused;
}

// The host memory at what pointer() has given. This uses RAX, and the result depends on RCX.
Address Semantics::reach(const RegExp& pointer, unsigned bytes, bool reads, bool writes) {
    const GroupedAccess& group = groups_[index_];
    if (!residence_) {
        surroundings_.reach(index_, bytes, reads, writes);
        host_flags_ = 0;
    } else if (group.role == group.Follows) {
        if (distance_in_rcx_ != group.base)
            a.mov(rcx, (*residence_)(residence_->scratch.distances[group.base]));
    } else {
        const bool leads = group.role == group.Leads;
        a.leave_from(probe(a, Residence::table, pointer - group.before, rax,
                           leads ? group.bytes : bytes, writes || group.writes),
                     [this, index = index_] { surroundings_.bail(index); });
        if (leads) a.mov((*residence_)(residence_->scratch.distances[group.base]), rcx);
        host_flags_ = 0;
    }
    distance_in_rcx_ = group.base;
    memory_ = pointer + rcx;
    return sized(bytes, memory_);
}

// Where an operand lies. For one in memory, the result may depend on RCX and RSI.
Semantics::Place Semantics::place(unsigned operand, bool reads, bool writes) {
    const u8 reg = insn().reg[operand];
    if (insn().kind(operand) == Kind::Xmm) return {at_(cpu_.regs.xmm[reg])};
    if (const auto whole = home_of(operand)) return {part(*whole, bytes(operand))};
    if (!in_memory(operand)) return {sized(bytes(operand), at_.of(cpu_.regs.file) + reg)};
    const RegExp address = pointer(effective_address());
    if (insn().aligned) {
        a.lea(eax, ptr[address]);
        a.test(al, insn().memory_bytes - 1U);
        bail_if(If::Unequal);
    }
    return {reach(address, bytes(operand), reads, writes)};
}

// A narrow register comes with the rest of its slot, which store() then writes back.
void Semantics::load(const Reg64& to, unsigned operand, bool writes) {
    if (insn().kind(operand) == Kind::Imm) return a.mov(to, static_cast<u64>(insn().imm));
    if (bytes(operand) >= 4) return a.mov(part(to, bytes(operand)), place(operand, true, writes));
    if (in_memory(operand) || high_byte(operand))
        return a.movzx(to.cvt32(), place(operand, true, writes));
    a.mov(to, slot(insn().reg[operand] / 8));
}

// The operand's own register, or else `spare` with its value.
Reg64 Semantics::value_of(unsigned operand, const Reg64& spare, bool writes) {
    if (const auto reg = home_of(operand)) return *reg;
    load(spare, operand, writes);
    return spare;
}

// To the first operand, whose place has been found.
void Semantics::store(const Reg64& value) {
    if (in_memory(0)) return a.mov(ptr[memory_], part(value, bytes()));
    if (high_byte(0)) return a.mov(place(0), part(value, 1));
    if (home_of(0) != value) a.mov(slot(insn().reg[0] / 8), value);
}

// Into RCX.
void Semantics::load_count(unsigned number) {
    a.mov(rcx, slot(number));
    distance_in_rcx_ = x86::Zero;
}

// It uses RSI.
void Semantics::set_register(unsigned number, const RegExp& value) {
    const Reg64 to = home(number).value_or(rsi);
    if (!(value == RegExp{to})) a.lea(to, ptr[value]);
    if (!home(number)) a.mov(slot(number), to);
}

void Semantics::push(const std::function<Reg64()>& value) {
    const RegExp top = pointer(fetch(x86::Rsp, rsi) - 8);
    const Address to = reach(top, 8, false, true);
    a.mov(to, value());
    set_register(x86::Rsp, top);
}

// From where a register points. RSP then points behind that.
void Semantics::pop_from(unsigned number, const Reg64& to) {
    const RegExp top = pointer(fetch(number, rsi));
    a.mov(to, reach(top, 8, true, false));
    const bool returns = operations_[index_].kind == Operation::Return;
    set_register(x86::Rsp, top + static_cast<u64>(8 + (returns ? insn().imm & 0xffff : 0)));
}

} // namespace wp::jit
