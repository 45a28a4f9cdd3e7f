#pragma once

// The one seam for mitigations. Every lookup, update, MSR write, privilege change and
// address-space change reaches the predictors through the policies here.

#include <span>

#include "arch/x86/insn.hh"

namespace wp::pred {

using x86::BranchKind;

enum class Structure : u8 { Direction, Btb, Indirect, Rsb, Count };
inline constexpr const char* structure_names[] = {"direction", "btb", "indirect", "rsb"};

// On whose behalf a hardware thread runs.
struct Domain {
    u32 address_space = 0; // the frame of the root page table
    u16 spec_ctrl = 0;
    u8 thread = 0; // within the core
    bool user = false;
};

struct Query {
    Structure structure;
    BranchKind kind;
    VirtAddr pc; // of the branch's last byte
    Domain domain;
};

// Where a branch lives in a table. Both are cut to the table's widths afterwards.
struct Key {
    u32 index = 0;
    u32 tag = 0;
};

// A target in the BTB, the indirect predictor or the RSB.
struct Entry {
    u32 tag = 0;
    u8 thread = 0;
    bool valid = false;
    bool indirect = false;
    bool far = false; // all bits of the target are stored, not just the low ones
    u64 target = 0;
    // Who trained it. Hardware that cannot tell would not store this, so a policy that reads it
    // stands for hardware that does.
    u64 pc : 63 = 0;
    u64 user : 1 = 0;
    u32 address_space = 0;
    u32 word = 0; // belongs to the policies
};

// What a policy may do to a core's predictors.
class Controls {
public:
    enum class Scope : u8 { IndirectBranches, AllBranches };

    virtual ~Controls() = default;
    virtual std::span<const Domain> threads() const = 0;
    // Also cancels the thread's updates of that structure that are still on their way.
    virtual void flush(Structure structure, Scope scope, u8 thread) = 0;
};

constexpr u32 subscription(Structure structure, BranchKind kind) {
    return 1U << (static_cast<unsigned>(structure) * 8 + static_cast<unsigned>(kind));
}

// The hooks for events return the cycles that they cost.
class Policy {
public:
    virtual ~Policy() = default;

    // The union of subscription() over the queries that the next three hooks want to see.
    virtual u32 subscriptions() const { return 0; }
    virtual void shape(const Query& /*query*/, Key& /*key*/) {}
    // May change the entry, which is a copy.
    virtual bool allow(const Controls& /*core*/, const Query& /*query*/, Entry& /*entry*/) {
        return true;
    }
    // May change what is stored, or refuse.
    virtual bool train(const Query& /*query*/, Entry& /*entry*/) { return true; }

    virtual Cycle spec_ctrl_written(Controls& /*core*/, const Domain& /*now*/) { return 0; }
    virtual Cycle pred_cmd_written(Controls& /*core*/, const Domain& /*now*/, u64 /*value*/) {
        return 0;
    }
    virtual Cycle privilege_changed(Controls& /*core*/, const Domain& /*now*/) { return 0; }
    virtual Cycle address_space_changed(Controls& /*core*/, const Domain& /*now*/) { return 0; }
};

} // namespace wp::pred
