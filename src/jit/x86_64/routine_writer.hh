#pragma once

#include "jit/x86_64/branch_code.hh"
#include "jit/x86_64/probe_code.hh"
#include "jit/x86_64/semantics.hh"
#include "jit/x86_64/window_code.hh"

namespace wp::jit {

// Writes the routines of one pace. A routine executes its block, times it, takes its branch through
// the predictors, and jumps to the next routine.
class RoutineWriter : public TimingCode {
public:
    RoutineWriter(Assembler& assembler, Operations& operations, x86::CodeCache& code,
                  const Frame& frame, Pace pace);

    Generator::Entry entry() const { return entry_; }
    // Leaves the routine without code if its block ends in a branch of a rare kind.
    void write(Routine& routine, const Step* steps);

private:
    // How a step is timed.
    struct Way {
        bool inline_code;
        bool loads;
        unsigned effects;
    };
    using Ways = std::array<Way, x86::max_block_insns>;

    void write_entry();
    void check_marks(const x86::Block& block);
    void save_registers(Routine& routine, bool has_handlers);
    void execute(const x86::Block& block, Semantics& semantics, const Ways& ways);
    void call_handler(const x86::Block& block, unsigned index, const Way& way);
    void time(const Routine& routine, const Step* steps, const Ways& ways, u64 begin_entries);
    void fetch(const Routine& routine, const Step* steps, u64 begin_entries);
    void warm(const x86::Block& block, const Step* steps, const Ways& ways, bool has_handlers);

    void write_snapshot(int);
    void write_covering(int);
    void write_handler_call(int);
    void write_closing(bool near);
    void write_general_timing(int);
    void write_general_warming(int) { call_model(warm_accesses); }

    static void take_snapshot(Frame& frame);
    static void cover_floats(Frame& frame);
    static u32 run_handler(Frame& frame, const x86::Insn* alone, int expected_effects);
    template <bool Transient> static u32 time_step(Frame& frame, unsigned index);
    static void warm_accesses(Frame& frame);

    Operations& operations_;
    x86::CodeCache& code_;
    const Base registers_{rdi, amid_registers()};
    ProbeCode probes_;
    FetchCode fetch_;
    AccessCode accesses_;
    WindowCode window_;
    BranchCode branch_;
    Generator::Entry entry_ = nullptr;
    const u8* marked_ = nullptr; // leaves with Exit::Marked
};

} // namespace wp::jit
