#pragma once

// The one seam for mitigations. Every lookup, update, MSR write, privilege change and
// address-space change reaches the predictors through the policies here. docs/policies.md is the
// manual.

#include <array>
#include <functional>
#include <initializer_list>
#include <span>
#include <vector>

#include "arch/x86/insn.hh"
#include "base/params.hh"

namespace wp::pred {

using x86::BranchKind;

enum class Structure : u8 { Direction, Btb, Indirect, Rsb, History, Count };
inline constexpr const char* structure_names[] = {"direction", "btb", "indirect", "rsb", "history"};

// An address space is the frame of its root page table, and above that its virtual machine. Those
// are numbered from 1, and the host is 0.
inline constexpr unsigned machine_shift = 24;
constexpr u32 address_space_of(u8 machine, u64 frame) {
    return u32{machine} << machine_shift | static_cast<u32>(frame & low_bits(machine_shift));
}

// On whose behalf a hardware thread runs.
struct Domain {
    u32 address_space = 0;
    u8 thread = 0; // within the core
    bool user = false;
    bool automatic_ibrs = false;
    u64 spec_ctrl = 0;
    bool halted = false;

    u8 machine() const { return address_space >> machine_shift; }
};

struct Query {
    Structure structure;
    BranchKind kind;
    VirtAddr pc; // of the branch's last byte
    Domain domain;
};

// Where a branch lives in a table. Both are cut to the table's widths afterwards. The direction
// predictor's index is the address that it sees, and the history's is the branch's footprint.
struct Key {
    u32 index = 0;
    u32 tag = 0;
};

// A target in the BTB, the indirect predictor or the RSB. A direction's target is 1 for taken.
struct Entry {
    // A flushed entry predicts nothing. It stays only so that a miss can be blamed on the flush.
    enum class State : u8 { Empty, Valid, Flushed };

    u32 tag = 0;
    u8 thread = 0;
    State state = State::Empty;
    bool indirect = false;
    bool far : 1 = false; // all bits of the target are stored, not just the low ones
    u8 kind_number : 7 = 0;
    u64 target = 0;
    // Who trained it. Hardware that cannot tell would not store this, so a policy that reads it
    // stands for hardware that does.
    u64 pc : 62 = 0;
    u64 by_return : 1 = 0;
    u64 user : 1 = 0;
    u32 address_space = 0;
    u32 word = 0; // belongs to the policies

    bool valid() const { return state == State::Valid; }
    u8 machine() const { return address_space >> machine_shift; }
    BranchKind kind() const { return static_cast<BranchKind>(kind_number); }
    // Otherwise the BTB knows only that there is a branch.
    bool has_target() const { return indirect || x86::is_direct(kind()); }
    VirtAddr trainer() const { return static_cast<u64>(static_cast<i64>(u64{pc} << 2) >> 2); }
};

// The path history, youngest bits first.
using HistoryBits = std::array<u64, 7>;

// What became of a committed branch.
struct BranchOutcome {
    VirtAddr predicted; // 0 if there was no prediction
    VirtAddr actual;
    // Entries of other branches that its training displaced.
    unsigned evicted_targets;
    unsigned evicted_directions;

    bool mispredicted() const { return predicted != actual; }
};

// What can still squash an instruction: older ones of these kinds, which cast a shadow over it.
namespace shadow {
inline constexpr u8 branches = 1; // that have not resolved
inline constexpr u8 stores = 2;   // whose addresses are not known
inline constexpr u8 faults = 4;   // accesses that have not been checked
inline constexpr u8 loads = 8;    // that have no data yet
inline constexpr u8 all = 15;
} // namespace shadow

// A load, a prefetch or a store that could issue now, and is under a shadow. Nothing here tells
// whether it is on a wrong path, since hardware would not know.
struct MemoryAccess {
    VirtAddr pc; // of its last byte
    VirtAddr address;
    Domain domain;
    u8 shadows;
    bool hits; // it needs nothing that the DTLB and the L1D lack

    // A policy may name shadows in each. Until they have lifted:
    u8 issue_after = 0;   // it does not issue
    u8 forward_after = 0; // nothing can use its value
    u8 taint_until = 0; // nothing that follows from its value makes an address, or decides a branch
    bool quiet = false; // a hit leaves the L1D's order of replacement alone, unless it commits
};

// A copy of what the direction predictor has learnt.
struct SavedDirections {
    bool only_base = false; // the tables that go by address alone
    u64 bits = 0;           // that hardware would need for it
    std::vector<std::vector<std::byte>> tables = {};
    std::vector<Entry> trainers = {};

    const std::vector<std::byte>& table(std::size_t number, std::size_t bytes) const {
        if (number >= tables.size() || tables[number].size() != bytes)
            throw std::invalid_argument("that state was not saved from such a predictor");
        return tables[number];
    }
    Entry trainer(std::size_t number) const {
        return number < trainers.size() ? trainers[number] : Entry{};
    }
};

// What a policy may do to a core's predictors.
class Controls {
public:
    enum class Scope : u8 { IndirectBranches, AllBranches };
    using Filter = std::function<bool(const Entry&)>;

    virtual ~Controls() = default;
    virtual std::span<const Domain> threads() const = 0;
    // The RSB and the history are the thread's own. A filter picks among entries with targets.
    virtual void flush(Structure structure, Scope scope, u8 thread, const Filter& filter = {}) = 0;
    virtual HistoryBits& history(u8 thread) = 0;
    virtual SavedDirections save_directions(bool only_base = false) = 0;
    // Tables that were not saved stay as they are.
    virtual void restore_directions(const SavedDirections& saved) = 0;
    // An event's instruction takes so much longer. From any other hook, it delays fetch.
    virtual void charge(Cycle cycles) = 0;
    // A statistic, which exists from its first use.
    virtual u64& counter(const std::string& name) = 0;
};

constexpr u64 subscription(Structure structure, BranchKind kind) {
    return bit(static_cast<unsigned>(structure) * 8 + static_cast<unsigned>(kind));
}

// Without kinds, every kind of branch.
constexpr u64 on(std::initializer_list<Structure> structures,
                 std::initializer_list<BranchKind> kinds = {}) {
    u64 all = 0;
    for (const Structure structure : structures) {
        if (kinds.size() == 0) all |= subscription(structure, BranchKind::None) * 0xff;
        for (const BranchKind kind : kinds) all |= subscription(structure, kind);
    }
    return all;
}

inline constexpr u64 indirect_targets =
    on({Structure::Btb, Structure::Indirect},
       {BranchKind::IndirectJump, BranchKind::IndirectCall, BranchKind::Return});

inline constexpr u64 every_branch =
    on({Structure::Direction, Structure::Btb, Structure::Indirect, Structure::Rsb});

// The queries that each of four hooks wants to see, and whether those for accesses are defined.
struct Subscriptions {
    u64 shape = 0;
    u64 allow = 0;
    u64 train = 0;
    u64 branch_resolved = 0;
    bool loads = false;
    bool stores = false;
};

// There is one instance for each core.
class Policy {
public:
    Policy(Controls& controls, const Params& parameters) : core(controls), params(parameters) {}
    virtual ~Policy() = default;

    virtual Subscriptions subscriptions() const { return {}; }
    virtual void shape(const Query& /*query*/, Key& /*key*/) {}
    // May change the entry, which is a copy.
    virtual bool allow(const Query& /*query*/, Entry& /*entry*/) { return true; }
    // May change what is stored, or refuse.
    virtual bool train(const Query& /*query*/, Entry& /*entry*/) { return true; }
    // False keeps a return that the RSB has nothing for from the other predictors.
    virtual bool rsb_underflow(const Query& /*query*/) { return true; }
    // After a committed branch has trained the predictors. The structure is that which predicted.
    virtual void branch_resolved(const Query& /*query*/, const BranchOutcome& /*outcome*/) {}

    virtual void speculative_load(MemoryAccess& /*access*/) {}
    virtual void speculative_store(MemoryAccess& /*access*/) {}

    virtual void spec_ctrl_written(const Domain& /*now*/) {}
    virtual void pred_cmd_written(const Domain& /*now*/, u64 /*value*/) {}
    virtual void privilege_changed(const Domain& /*now*/) {}
    virtual void address_space_changed(const Domain& /*now*/) {}
    // The two hooks above follow each of these, the first only if the privilege has changed.
    virtual void vm_entered(const Domain& /*now*/) {}
    virtual void vm_exited(const Domain& /*now*/) {}

    // Names the control behind the last refusal, in at most 15 characters.
    virtual const char* reason() const { return "the policy"; }

protected:
    Controls& core;
    const Params params;
};

} // namespace wp::pred
