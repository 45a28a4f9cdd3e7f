#pragma once

#include <span>

#include "jit/x86_64/operations.hh"

namespace wp::jit {

// Accesses that lie close together from one base register, such as a function's pushes, need only
// one look at the host-pointer tables. This is an instruction's part in such a group.
struct GroupedAccess {
    enum Role : u8 { Alone, Leads, Follows };

    Role role = Alone;
    u8 base = x86::Zero;
    // The rest is of a leader, for its whole group.
    bool writes = false;
    u16 before = 0; // bytes that lie before its own
    u16 bytes = 0;
};

using AccessGroups = std::array<GroupedAccess, x86::max_block_insns>;

AccessGroups group_accesses(const x86::Block& block, std::span<const Operation> operations);

} // namespace wp::jit
