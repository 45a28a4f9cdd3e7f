#pragma once

#include <memory>

#include "arch/x86/code_cache.hh"
#include "base/params.hh"
#include "cpu/uops/step.hh"

namespace wp {

// Turns a block into steps, the first time that it is timed. All cores are alike, and share them.
class Lowering {
public:
    Lowering(const Params& params, UopTable::Source source, x86::CodeCache& code);

    [[gnu::always_inline]] const Step* steps(const x86::Block& block) {
        if (!block.lowered) [[unlikely]]
            lower(block);
        return static_cast<const Step*>(block.lowered);
    }
    Fine byte_time() const { return byte_step_; }
    bool loads_wait_for_data() const { return memory_scheduler_; }

private:
    // What the instructions so far have left behind in a block.
    struct Context {
        u64 computed = 0;         // registers last written by something else than a plain load
        bool stack_moved = false; // by the stack engine, which has not told the core yet
    };

    void lower(const x86::Block& block);
    const FormTiming& timing_of(const x86::Dataflow& flow);
    Step lower(const x86::Insn& insn, const x86::Dataflow& flow, Context& context);
    unsigned slots_of(const x86::Insn& insn, const x86::Dataflow& flow, Context& context);
    void describe_accesses(Step& step, const x86::Insn& insn, const x86::Dataflow& flow,
                           const Context& context) const;
    void set_slots(Step& step, unsigned slots) const;
    void set_scheduler(Step& step, const x86::Dataflow& flow, std::size_t uops) const;
    void fuse(Step& first, Step& branch) const;

    const UopTable table_;
    x86::CodeCache& code_;
    std::vector<std::unique_ptr<FormTiming>> timings_; // by Dataflow::form
    const Fine rename_step_;
    const Fine retire_step_;
    const Fine cached_step_;
    const Fine decode_step_;
    const Fine byte_step_;
    const Fine prefix_time_;
    const unsigned entry_uops_;
    const unsigned longest_shared_;
    const unsigned window_bytes_;
    const bool one_complex_decoder_;
    const bool unlaminates_;
    const bool stack_sync_;
    const unsigned indexed_cycles_;
    const unsigned complex_cycles_;
    const unsigned computed_base_cycles_;
    const unsigned vector_load_cycles_;
    const bool fuses_nops_;
    const bool steers_;
    const bool integer_scheduler_;
    const bool vector_scheduler_;
    const bool memory_scheduler_;
};

} // namespace wp
