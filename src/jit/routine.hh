#pragma once

#include "cpu/handover.hh"

namespace wp::jit {

// How fetch comes to a block. Any other value is FrontEnd::Mark::filled, of an entry that goes on.
enum Approach : u32 { AfterJump = ~0U, IntoNewLine = ~1U, IntoNewWindow = ~2U };

// The code for one block at one pace and with one approach. All threads and all mappings of the
// block share it.
struct alignas(64) Routine : x86::Attachment {
    // Where the predictors keep a branch while its block is mapped at `page`.
    struct Site {
        VirtAddr page = 1;
        u64 btb_key = 0;
        u32 btb_slot = 0; // where it was last found, in bytes
        u32 btb_set = 0;
        // A branch that the BTB does not know needs nothing from here on, in the second line.
        u64 btb_target = 0;
        u64 seed = 0;
        u32 btb_kind = 0; // an entry's state and flags
        u32 base = 0;
        RecentSet::Place levels[3] = {};
        u32 footprint = 0;
    };

    u32 approach = 0;
    Pace pace = Pace::Committed;
    u8 count = 0;      // of its instructions
    bool waits = true; // for its code, which it may never get
    x86::BranchKind branch = x86::BranchKind::None;
    // Within the page: to what follows, and to the branch's target.
    mutable const Routine* links[2] = {};
    mutable Site site;
    bool takes_snapshot = false; // of all registers, before it runs
    u16 last_byte = 0;           // these two are from the start of the page
    i32 target = 0;
    const x86::Block* block = nullptr;
    const u32* filled = nullptr; // FrontEnd::Mark::filled, once each instruction is delivered
};
static_assert(sizeof(Routine) == 128);

// Why generated code has returned. Those before Unlinked name an instruction.
enum class Exit : u8 {
    Unexecuted,  // it is left to its handler
    Faulted,     // it has changed nothing
    Untimed,     // it is left to the pipeline
    Refused,     // it found the window closed, or passed a store
    Interrupted, // the pipeline has said why
    Unlinked,    // the next block has to be looked up
    Bounded,     // it may not begin
    Unpredicted, // the branch is left to the predictor
    Guessed,     // the same, but it has been looked up
    Marked,      // the block has not begun, since the BTB may have a phantom in it
};

constexpr u32 exit_at(Exit exit, unsigned index) { return static_cast<u32>(exit) | index << 8; }

// What one thread's generated code shares with the C++ around it.
struct Frame : ThreadParts {
    struct alignas(32) Jump {
        VirtAddr rip = 0;
        u64 stamp = 0; // see Cpu::stamp()
        const Routine* routine = nullptr;
        const u8* marks = nullptr;
    };
    static constexpr unsigned jump_bits = 12;
    static u64 jump_slot(VirtAddr rip) { return (rip ^ rip >> jump_bits) & low_bits(jump_bits); }

    explicit Frame(const ThreadParts& parts) : ThreadParts(parts) {}

    // Of the blocks before the one that is running.
    u64 instructions() const { return static_cast<u64>(granted - budget); }
    const u8* marks_at(VirtAddr rip) const {
        return core.predictor.marks() ? core.predictor.marks()->of_page(rip) : nullptr;
    }
    // While warming.
    Cycle now() const { return began + instructions(); }
    // The witness hears of one read for each block, so no other block is begun.
    void note_watched(VirtAddr reader) {
        watched_read = reader;
        until = 0;
    }

    const Routine* routine = nullptr; // that is running
    const u8* marks = nullptr;        // of its page: see BtbMarks
    i64 budget = 0;                   // instructions
    Fine until = 0;
    Cycle squash = never;
    i64 granted = 0;
    u64 earlier = 0; // instructions before the grant, that the thread has not heard of
    Cycle began = 0;
    const x86::Effect* first_effect = nullptr; // of the block
    const x86::Effect* effects = nullptr;      // behind the last that has been timed
    Cycle completed = 0;                       // the block's last instruction
    Cycle loaded = 0;                          // see LoadStoreUnit::Loaded::done
    u64 waits = 0;                             // of a steered instruction
    u32 port = 0;
    host::Lanes spilled[3] = {}; // vector registers, while C++ is called
    LoadStoreUnit::Store* passed = nullptr;
    VirtAddr watched_read = 0;
    const Routine** link = nullptr; // that an Unlinked exit lacks
    pred::DirectionPredictor::Guess guess{};
    u64 hashes[pred::DirectionPredictor::max_tables] = {}; // behind the guess
    pred::Entry return_entry;                              // of a call at address zero

    // Of the registers before the block: those that it writes, or else all.
    x86::Registers overwritten;
    std::optional<Snapshot> before;
    Snapshot* saved = nullptr; // see BlockRunner::Bounds, until it covers the vector registers

    // Where the thread's and the core's tables lie.
    struct Tables {
        void* window = nullptr;
        void* stores = nullptr;
        void* more_replaced = nullptr;
        void* btb = nullptr;
        void* btb_digests = nullptr;
        void* btb_levels[3] = {};
        void* base = nullptr;
        void* tagged = nullptr;
        void* rsb = nullptr;
    } tables;
    // Routines that fetch comes to after a jump, by their address.
    std::array<std::array<Jump, bit(jump_bits)>, static_cast<unsigned>(Pace::Count)> jumps;
};

// Calls `visit` with each register that a block without handlers can change, in two sets of them.
template <class Kept, class Original, class Visit>
void for_each_overwritten(const x86::Block& block, Kept& kept, Original& original,
                          const Visit& visit) {
    u64 written = 0, upper = 0;
    for (unsigned n = 0; n < block.count; ++n) {
        const x86::Dataflow& flow = block.flows()[n];
        written |= flow.writes | (flow.memory & (flow.Pushes | flow.Pops) ? bit(x86::Rsp) : 0);
        if (block.insns()[n].vex) upper |= flow.clears_upper ? ~u64{0} : flow.writes;
    }
    for (upper = upper >> x86::Xmm0 & 0xffff; upper != 0; upper &= upper - 1)
        visit(kept.upper[std::countr_zero(upper)], original.upper[std::countr_zero(upper)]);
    if (written & x86::implicit::flags) visit(kept.flags, original.flags);
    for (written &= low_bits(x86::Carry); written != 0; written &= written - 1) {
        const unsigned value = std::countr_zero(written);
        value < x86::Xmm0 ? visit(kept.file[value], original.file[value])
                          : visit(kept.xmm[value - x86::Xmm0], original.xmm[value - x86::Xmm0]);
    }
}

} // namespace wp::jit
