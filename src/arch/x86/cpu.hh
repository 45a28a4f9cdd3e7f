#pragma once

#include <array>
#include <memory>

#include "arch/x86/identity.hh"
#include "arch/x86/insn.hh"
#include "arch/x86/mmu.hh"
#include "base/archive.hh"

namespace wp::x86 {

class Extension;

// One logical CPU as the manuals define it, with no notion of time.
class Cpu {
public:
    struct Outcome {
        u64 completed = 0; // instructions
        bool faulted = false;

        bool stalled() const { return faulted || completed == 0; }
    };

    Cpu(Ram& ram, CodeCache& code, const Identity& id, Board& around, u32 apic);
    ~Cpu();
    Cpu(const Cpu&) = delete;
    Cpu& operator=(const Cpu&) = delete;

    // The block at RIP, or null with `gate.fault` set.
    [[gnu::always_inline]] const Block* fetch() {
        const Jump& jump = jumps_[jump_slot(regs.rip)];
        if (jump.rip == regs.rip && (jump.stamp & ~no_chaining) == stamp_ && !jump.block->dead)
            return jump.block;
        return fetch_slowly();
    }

    // Runs a block from instruction `first`, then more blocks while fewer than `quota`
    // instructions have run. After a fault RIP is at the instruction that raised it.
    Outcome execute(const Block& block, unsigned first = 0, u64 quota = 0);
    // Runs only instructions `first` to `end` of a block.
    Outcome execute_part(const Block& block, unsigned end, unsigned first = 0);
    // Runs the one instruction at `alone`, which is followed by stop(). False on a fault.
    bool execute_alone(const Insn* alone);
    // Copies the bytes of one instruction of a block, and returns where they begin.
    PhysAddr copy_instruction(const Block& block, unsigned index, std::span<u8> to) const;
    // Instructions of the running execute(), counted to the end of the current block.
    u64 in_progress() const { return static_cast<u64>(granted_ - budget_); }
    // Makes the running execute() return at the end of the current block.
    void end_chain();

    // Goes on at `target`, directly if its block is at hand and the quota allows.
    [[gnu::always_inline]] void continue_at(VirtAddr target) {
        regs.rip = target;
        const Jump& jump = jumps_[jump_slot(target)];
        if (budget_ <= 0 || jump.rip != target || jump.stamp != stamp_) return;
        regs[CodePage] = target & ~page_mask;
        return enter(jump.block->insns());
    }

    // The same for a target at a fixed offset from the code page, through the link of `from`.
    [[gnu::always_inline]] void continue_from(const Insn* from, i64 offset) {
        if (budget_ > 0) [[likely]] {
            if (from->link) [[likely]]
                return enter(from->link);
            if (static_cast<u64>(offset) < page_size) return link(from, offset);
            return continue_at(regs[CodePage] + static_cast<u64>(offset));
        }
        regs.rip = regs[CodePage] + static_cast<u64>(offset);
    }

    // Stops with `insn` and the rest of its block not executed.
    void stop_before(const Insn* insn) {
        regs.rip = regs[CodePage] + insn->offset;
        budget_ += insn->remaining;
    }

    [[noreturn]] void raise(Vector vector, u32 error_code = 0) { gate.raise(vector, error_code); }
    void require(bool allowed) {
        if (!allowed) raise(Vector::GeneralProtection);
    }

    bool in_guest() const { return system.guest.machine != 0; }
    // Abandons the running instruction, if it is a guest's and the host wants to handle it.
    [[gnu::always_inline]] void intercept(const Exit& exit) {
        if (in_guest()) [[unlikely]]
            consult_host(exit);
    }

    void set_rflags(u64 value);
    void set_privilege(u8 cpl, CodeSize code_size);
    // Call after putting back RFLAGS or the system state.
    void refresh_mode();
    bool single_stepping() const { return regs.control_flags & rflags::tf || system.dr[7] & 0xff; }
    // Drops cached translations, after a change to the page tables or to how they are read.
    void forget_translations();
    void forget_jumps();
    CodeCache& code() const { return code_; }
    // While this stays the same, an address that has been fetched from goes on having its block.
    const u64& stamp() const { return stamp_; }
    // The state after an INIT and a start-up IPI for `page`.
    void start_in_real_mode(u8 page);
    void serialize(const Archive& archive);

    Registers regs;
    const Insn* current = nullptr; // set by every handler that can fault
    Mmu mmu;
    u32 string_bytes = 0; // how far the last string instruction got
    u32 host_mxcsr = 0;   // what the host's SSE unit is set to, or 0 if unknown
    SystemState system;
    X87State x87;
    FaultGate gate;
    const Identity& identity;
    Board& board;
    Observer* observer;
    const u32 apic_id;
    bool uses_host_extensions = true;           // or else their twins in software
    u64 seed = 0;                               // of RDRAND and RDSEED
    const std::unique_ptr<Extension> extension; // null unless it can run virtual machines

private:
    friend class jit::HandlerWriter;
    friend class jit::Residence;

    struct alignas(32) Jump {
        VirtAddr rip = 0;
        const Block* block = nullptr;
        u64 stamp = 0;
        const u8* code = nullptr; // see Accelerator::code_of(), once a generated handler has asked
    };

    // A stamp is a generation, the privilege and code size, and this bit.
    static constexpr u64 no_chaining = 1;
    static constexpr unsigned jump_bits = 14;

    static u64 jump_slot(VirtAddr rip) { return (rip ^ rip >> jump_bits) & low_bits(jump_bits); }

    [[gnu::always_inline]] void enter(const Insn* first) {
        budget_ -= first->remaining;
        return first->run(*this, first);
    }
    void link(const Insn* from, i64 offset);
    void consult_host(Exit exit);
    const Block* fetch_slowly();
    Outcome run_from(const Insn* insn, u64 quota);

    i64 budget_ = 0;
    i64 granted_ = 0;
    u64 stamp_ = 0;
    u64 generation_ = 1;
    CodeCache& code_;
    std::array<Jump, bit(jump_bits)> jumps_;
};

// Handlers that belong to no instruction.
void fall_through(Cpu& cpu, const Insn* end);
void leave_before(Cpu& cpu, const Insn* insn);
void stop(Cpu& cpu, const Insn* insn);

} // namespace wp::x86
