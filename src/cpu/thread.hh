#pragma once

#include "arch/x86/code_cache.hh"
#include "arch/x86/vm/extension.hh"
#include "cpu/call_gate.hh"
#include "cpu/load_timing.hh"
#include "cpu/missing_paths.hh"
#include "cpu/wrong_path.hh"

namespace wp {

// Hears of committed instructions, block by block. While one listens, blocks are not chained.
class BlockListener {
public:
    virtual ~BlockListener() = default;
    // The first `count` instructions of the block at `rip` have committed.
    virtual void committed(x86::Cpu& cpu, const x86::Block& block, VirtAddr rip, unsigned count,
                           Cycle now) = 0;
};

enum class Timing : u8 {
    Fast,    // one cycle for each instruction
    Warming, // the same, while caches, TLBs and predictors follow along
    Detailed,
};

// A hardware thread: a CPU with a clock, run either fast or through the pipeline.
class Thread final : public x86::Observer {
public:
    struct Bounds {
        Cycle until;      // start no block from this cycle on
        Cycle turn;       // where the other threads are; reads of time wait for them to catch up
        u64 instructions; // run exactly this many at most
    };
    enum class Status : u8 { Ran, Yielded, Held, TripleFault };

    Thread(const Params& params, x86::Cpu& cpu, x86::CodeCache& code, Core& core,
           Lowering& lowering, const Ram& ram, Instruments& instruments, const StatGroup& stats);

    // Runs at least one block. Returns early whenever an interrupt may have become deliverable.
    Status run(const Bounds& bounds);
    // False on a triple fault.
    bool take_interrupt(u8 vector);
    bool take_in_guest(x86::Extension::Due due);
    // Call between blocks. Returns the cycle at which run() has to return, for the next call.
    Cycle warm_noise() {
        return timing_ == Timing::Warming ? speculator_.warm_noise(clock_) : never;
    }
    // Makes run() return after the current block.
    void call_attention();
    // An instruction limit fell inside a block, and run() must finish it before anything else.
    bool inside_block() const { return unfinished_ != 0; }

    Cycle now() const {
        return paced_by_pipeline()
                   ? std::max({clock_, pipeline_.now(), speculator_.wrong_path_time()})
                   : clock_ + instructions_ahead_ + cpu_.in_progress();
    }
    void wait_until(Cycle cycle);
    void set_timing(Timing timing);
    bool detailed() const { return timing_ == Timing::Detailed; }
    void set_running(bool running);

    u64 instructions() const { return instructions_.value(); }
    u64 user_instructions() const { return user_instructions_.value(); }
    // Steps that completed no instruction: faults, and all but the last piece of a REP string.
    u64 stalls() const { return stalls_.value(); }
    u32 address_space() const {
        return pred::address_space_of(cpu_.system.guest.machine, cpu_.system.cr3 >> page_bits);
    }
    // Whether a program has timed single loads under fast timing.
    bool timed_loads() const { return load_timing_.found(); }

    // Without `timing`, a restore leaves the pipeline and the predictor cold.
    void serialize(const Archive& archive, bool timing);

    ThreadParts parts() {
        return {cpu_, core_, pipeline_, predictor_, speculator_, instructions_ahead_};
    }
    void set_runner(BlockRunner& runner) { speculator_.runner = &runner; }

    BlockListener* listener = nullptr;
    const CallGate* gate = nullptr;
    MissingPaths* missing_paths = nullptr;

private:
    void spec_ctrl_written(u64 value) override;
    void efer_written() override;
    void pred_cmd_written(u64 value) override;
    void privilege_changed() override;
    void address_space_changed() override;
    void line_flushed(VirtAddr address) override;
    void page_invalidated(VirtAddr address, u16 pcid) override;
    void pcid_invalidated(u16 pcid) override;
    void translations_invalidated(bool global_too) override;
    void machine_changed() override;
    void guest_translations_invalidated(u16 tag) override;

    bool paced_by_pipeline() const { return detailed() && !instruction_clock_; }
    bool is_held(const x86::Block& block) const;
    void note_clock_read(const x86::Block& block);
    x86::Cpu::Outcome run_fast(const x86::Block& block, unsigned count);
    bool must_wait_for_turn(const x86::Block& block, Cycle turn);
    Status run_chained(const x86::Block& block, u64 quota);
    Status run_timed(const x86::Block* block, Cycle until, u64 instructions);
    Status run_carefully(const x86::Block& block, u64 instructions);
    x86::Cpu::Outcome step(const x86::Block& block, unsigned count);
    x86::Cpu::Outcome run_and_time(const x86::Block& block, unsigned first, unsigned wanted);
    x86::Cpu::Outcome take_over(const Handover& left);
    void finish_block(const Speculator::Executed& executed, const Pipeline::Stretch& rest,
                      const Pipeline::Progress& progress, bool faulted, Cycle now);
    const x86::Block& unfinished_block(const x86::Block& rest);
    void account(u64 completed, bool stalled, bool user);
    void record(Event::Kind kind, u64 value);
    void finish_training();
    pred::Domain domain() const;
    void enter_handler(bool was_in_guest);
    Status take_fault(const x86::Fault& fault);

    x86::Cpu& cpu_;
    x86::CodeCache& code_;
    Core& core_;
    Recorder recorder_;
    pred::ThreadPredictor predictor_;
    Pipeline pipeline_;
    Speculator speculator_;
    const bool instruction_clock_;
    const bool shortcuts_;
    const Cycle interrupt_cycles_;
    const Cycle exit_cycles_;
    Timing timing_ = Timing::Fast;
    bool running_ = false;
    bool attention_ = false;
    Cycle clock_ = 0;
    u64 instructions_ahead_ = 0; // see ThreadParts
    Cycle charged_ = 0;          // by the policies, for the instruction that is executing
    u64 system_call_ = 0;        // RAX at the last entry to the kernel
    u32 unfinished_ = 0;         // instructions left of a block
    u32 begun_bytes_ = 0;        // of those before them

    StatGroup stats_;
    Counter instructions_{stats_, "commitStats0.numInsts", "instructions committed"};
    Counter user_instructions_{stats_, "commitStats0.numUserInsts",
                               "instructions committed in user mode"};
    Counter detailed_instructions_{stats_, "commitStats0.numDetailedInsts",
                                   "instructions committed under detailed timing"};
    Counter stalls_{stats_, "emptySteps", "faults, and pieces of REP strings before the last"};
    Counter cycles_{stats_, "numCycles", "cycles spent running"};
    Counter user_cycles_{stats_, "userCycles", "cycles spent in user mode"};
    Counter idle_cycles_{stats_, "quiesceCycles", "cycles spent halted"};
    Counter policy_cycles_{stats_, "specCtrl.cycles", "cycles charged by speculation controls"};
    Counter interrupts_{stats_, "interrupts", "interrupts taken"};
    Counter exceptions_{stats_, "exceptions", "faults and traps taken"};
    Counter kernel_entries_{stats_, "kernelEntries", "crossings from user to kernel"};
    Counter kernel_exits_{stats_, "kernelExits", "crossings from kernel to user"};
    Counter ibrs_set_{stats_, "specCtrl.writesIbrsSet", "writes of SPEC_CTRL with IBRS set"};
    Counter ibrs_clear_{stats_, "specCtrl.writesIbrsClear", "writes of SPEC_CTRL with IBRS clear"};
    Counter ibpbs_{stats_, "specCtrl.ibpbs", "writes of PRED_CMD with IBPB set"};
    Counter address_space_switches_{stats_, "mmu.cr3Writes", "writes of CR3"};
    Counter vm_entries_{stats_, "vm.entries", "entries to a virtual machine"};
    Counter vm_exits_{stats_, "vm.exits", "exits from a virtual machine"};

    LoadTimingDetector load_timing_;
};

} // namespace wp
