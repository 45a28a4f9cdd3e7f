#include "jit/x86_64/access_groups.hh"

#include <optional>

namespace wp::jit {

using x86::Dataflow;
using x86::Insn;
using x86::Kind;

namespace {

// A group that crosses into another page is left to the compiled handlers, so it has to be small.
constexpr i64 most_bytes = 160;

struct Access {
    u8 base;
    i64 offset;
    i64 bytes;
    bool writes;
};

// If it is the instruction's only one, and has no index.
std::optional<Access> access_of(const Insn& insn, const Dataflow& flow, Operation operation) {
    if (flow.memory == Dataflow::Pushes) return {{x86::Rsp, -8, 8, true}};
    if (flow.memory == Dataflow::Pops)
        return {{operation.kind == Operation::Leave ? x86::Rbp : x86::Rsp, 0, 8, false}};
    if (!flow.memory || flow.memory & (Dataflow::Pushes | Dataflow::Pops) ||
        insn.base == x86::Zero || insn.index != x86::Zero ||
        insn.disp != static_cast<i32>(insn.disp))
        return std::nullopt;
    return {{insn.base, insn.disp, operation.bytes[insn.kind(1) == Kind::Mem],
             (flow.memory & Dataflow::Stores) != 0}};
}

// What the instruction adds to a register, if that is known.
std::optional<i64> change_of(u8 base, const Insn& insn, const Dataflow& flow, Operation operation) {
    if (base > x86::R15) return 0;
    if (operation.kind == Operation::Leave && (base == x86::Rsp || base == x86::Rbp)) return {};
    if (!(flow.writes >> base & 1)) {
        if (base != x86::Rsp) return 0;
        return flow.memory & Dataflow::Pushes ? -8 : flow.memory & Dataflow::Pops ? 8 : 0;
    }
    if (insn.kind(1) != Kind::Imm || operation.bytes[0] != 8) return {};
    if (operation.kind == Operation::Add) return insn.imm;
    if (operation.kind == Operation::Subtract) return -insn.imm;
    return {};
}

} // namespace

AccessGroups group_accesses(const x86::Block& block, std::span<const Operation> operations) {
    const auto access_at = [&](unsigned n) {
        return access_of(block.insns()[n], block.flows()[n], operations[n]);
    };
    AccessGroups groups;
    std::array<unsigned, x86::SlotCount> free_from{}; // a base has one group at a time
    for (unsigned first = 0; first < block.count; ++first) {
        const auto own = access_at(first);
        if (!own || operations[first].kind == Operation::Other || first < free_from[own->base])
            continue;
        i64 low = own->offset, high = low + own->bytes, moved = 0;
        bool writes = own->writes;
        for (unsigned n = first + 1; n < block.count && operations[n].kind != Operation::Other;
             ++n) {
            const auto change =
                change_of(own->base, block.insns()[n - 1], block.flows()[n - 1], operations[n - 1]);
            if (!change) break;
            moved += *change;
            const auto next = access_at(n);
            if (!next || next->base != own->base) continue;
            const i64 start = moved + next->offset, end = start + next->bytes;
            if (std::max(high, end) - std::min(low, start) > most_bytes) break;
            low = std::min(low, start), high = std::max(high, end), writes |= next->writes;
            groups[n] = {GroupedAccess::Follows, own->base};
            groups[first] = {GroupedAccess::Leads, own->base, writes,
                             static_cast<u16>(own->offset - low), static_cast<u16>(high - low)};
            free_from[own->base] = n + 1;
        }
    }
    return groups;
}

} // namespace wp::jit
