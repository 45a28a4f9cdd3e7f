#include "cpu/thread.hh"

#include "arch/x86/interrupts.hh"

namespace wp {

using x86::Block;
using x86::Role;
using Outcome = x86::Cpu::Outcome;

namespace {

// Handlers chain by tail calls. A build without them still fits this many frames on its stack.
constexpr u64 longest_chain = 4096;

// DR6 bits of the instruction breakpoints at RIP.
u64 instruction_breakpoints(const x86::Cpu& cpu) {
    u64 hits = 0;
    const u64 control = cpu.system.dr[7];
    for (unsigned n = 0; n < 4; ++n)
        if (control >> (2 * n) & 3 && !(control >> (16 + 4 * n) & 3) &&
            cpu.system.dr[n] == cpu.regs.rip)
            hits |= bit(n);
    return hits;
}

} // namespace

Thread::Thread(const Params& params, x86::Cpu& cpu, x86::CodeCache& code, Core& core,
               Lowering& lowering, const Ram& ram, Instruments& instruments, const StatGroup& stats)
    : cpu_(cpu), code_(code), core_(core), recorder_(instruments.log, cpu.apic_id),
      predictor_(params, core.predictor, recorder_, stats.child("branchPred")),
      pipeline_(params, core, lowering, ram, cpu, predictor_.domain(), instruments.witness,
                recorder_, stats),
      speculator_(params, cpu, core, pipeline_, predictor_, instruments, recorder_, stats),
      instruction_clock_(params.flag("sim.instruction_clock")),
      shortcuts_(params.flag("sim.shortcuts")), interrupt_cycles_(params["core.interrupt_cycles"]),
      exit_cycles_(params["vm.exit_cycles"]), stats_(stats) {
    stats.add_sum("commitStats0.numOps",
                  "micro-ops committed, one for each instruction under fast timing",
                  {&instructions_.value(), &pipeline_.extra_uops()});
    cpu.observer = this;
    cpu.mmu.keeps_host_pointers = cpu.uses_host_extensions = shortcuts_;
    cpu.seed = params["seed"];
}

Thread::Status Thread::run(const Bounds& bounds) {
    attention_ = false;
    core_.predictor.set_in_barrier(predictor_.domain().thread, false);
    code_.tidy();
    const Block* block = cpu_.fetch();
    if (!block) {
        account(0, true, cpu_.system.user());
        return take_fault(cpu_.gate.fault);
    }
    if (block->alone) {
        if (must_wait_for_turn(*block, bounds.turn)) return Status::Yielded;
        if (is_held(*block)) return Status::Held;
        if (timing_ == Timing::Fast) note_clock_read(*block);
    }

    const bool ordinary = shortcuts_ && !block->alone && !unfinished_ && !listener &&
                          !cpu_.system.interrupt_shadow && !cpu_.single_stepping() &&
                          bounds.instructions > x86::max_block_insns && !load_timing_.watching();
    if (!ordinary) return run_carefully(*block, bounds.instructions);
    cpu_.regs.control_flags &= ~u32{x86::rflags::rf};
    const u64 most = bounds.instructions - x86::max_block_insns;
    if (timing_ != Timing::Fast) return run_timed(block, bounds.until, most);
    return run_chained(*block, std::min({most, bounds.until - clock_, longest_chain}));
}

bool Thread::is_held(const Block& block) const {
    return block.flows()[0].role == Role::Enters && gate && cpu_.system.user() &&
           gate->holds(cpu_.regs[x86::Rax], static_cast<u32>(cpu_.regs[x86::Rsi]), address_space());
}

void Thread::note_clock_read(const Block& block) {
    if (x86::reads_time(block.flows()[0].role) && cpu_.system.user()) load_timing_.clock_read();
}

// Threads drift apart by up to a quantum. Reads of the TSC and writes of MSRs are seen by the
// others, so they happen in the order of time.
bool Thread::must_wait_for_turn(const Block& block, Cycle turn) {
    const x86::Dataflow& flow = block.flows()[0];
    if (!x86::reads_time(flow.role) && flow.role != Role::UsesMsr) return false;
    if (paced_by_pipeline()) {
        pipeline_.prepare(flow);
        account(0, false, cpu_.system.user());
    }
    return clock_ > turn;
}

Thread::Status Thread::run_chained(const Block& block, u64 quota) {
    const Outcome outcome = cpu_.execute(block, 0, quota);
    account(outcome.completed, outcome.stalled(), cpu_.system.user());
    return outcome.faulted ? take_fault(cpu_.gate.fault) : Status::Ran;
}

Thread::Status Thread::run_timed(const Block* block, Cycle until, u64 instructions) {
    const bool user = cpu_.system.user();
    const bool paced = paced_by_pipeline();
    // The counters can wait until the end, but a device may look at the clock.
    const Cycle began = clock_;
    u64 completed = 0;
    const bool generated = (paced || !detailed()) && speculator_.can_use_runner();
    Outcome outcome;
    do {
        // While warming, each instruction is a cycle.
        const u64 most = instructions - completed;
        const BlockRunner::Bounds bounds{paced ? most : std::min(most, less_by(until, clock_)),
                                         clock_ < until ? until : 0, clock_};
        Handover left;
        outcome = generated && speculator_.runner->run(paced ? Pace::Committed : Pace::Warming,
                                                       block, bounds, left)
                      ? take_over(left)
                      : run_and_time(*block, 0, block->count);
        completed += outcome.completed;
        clock_ = paced ? std::max(clock_, pipeline_.now())
                       : clock_ + outcome.completed + outcome.stalled();
        if (outcome.stalled() || clock_ >= until || attention_ || completed >= instructions) break;
        code_.tidy();
        block = cpu_.fetch();
    } while (block && !block->alone);
    clock_ = began;
    account(completed, outcome.stalled(), user);
    return outcome.faulted ? take_fault(cpu_.gate.fault) : Status::Ran;
}

// One block or part of one, with everything that is too rare for the other two loops.
Thread::Status Thread::run_carefully(const Block& block, u64 instructions) {
    x86::SystemState& system = cpu_.system;
    const bool resumes = cpu_.regs.control_flags & x86::rflags::rf;
    const bool traps = cpu_.regs.control_flags & x86::rflags::tf;
    const bool stepping = cpu_.single_stepping();
    const auto debug_exception = [&](u64 causes) {
        system.dr[6] = (system.dr[6] & ~u64{15}) | causes;
        return take_fault({x86::Vector::Debug});
    };
    if (const u64 hits = stepping && !resumes ? instruction_breakpoints(cpu_) : 0) {
        account(0, true, system.user());
        return debug_exception(hits);
    }
    cpu_.regs.control_flags &= ~u32{x86::rflags::rf};
    cpu_.mmu.breakpoints_hit = 0;

    const bool shadowed = std::exchange(system.interrupt_shadow, false);
    const unsigned wanted = stepping || shadowed ? 1U
                            : unfinished_        ? std::min<unsigned>(unfinished_, block.count)
                                                 : block.count;
    const auto count = static_cast<unsigned>(std::min<u64>(wanted, instructions));
    const VirtAddr rip = cpu_.regs.rip;
    const Outcome outcome = step(block, count);
    unfinished_ = outcome.completed == count ? wanted - count : 0;
    begun_bytes_ = unfinished_ ? begun_bytes_ + static_cast<u32>(cpu_.regs.rip - rip) : 0;
    if (outcome.faulted) return take_fault(cpu_.gate.fault);

    // Entering a handler, or a SYSCALL that masks TF, takes the single-step trap away.
    const bool entered =
        block.flows()[0].role == Role::Enters && !(cpu_.regs.control_flags & x86::rflags::tf);
    constexpr u64 single_step = bit(14);
    const u64 causes = cpu_.mmu.breakpoints_hit | (traps && !entered ? single_step : 0);
    return causes && !system.interrupt_shadow ? debug_exception(causes) : Status::Ran;
}

// The block that an instruction limit fell inside, of which `rest` is the remainder. Its own
// steps go on being used, so that the stop changes no cycle.
const Block& Thread::unfinished_block(const Block& rest) {
    const VirtAddr rip = cpu_.regs.rip;
    if (!unfinished_ || begun_bytes_ > (rip & page_mask)) return rest;
    cpu_.regs.rip -= begun_bytes_;
    const Block* whole = cpu_.fetch();
    cpu_.regs.rip = rip;
    const bool unchanged = whole && whole->count > unfinished_ &&
                           whole->insns()[whole->count - unfinished_].offset == (rip & page_mask);
    return unchanged ? *whole : rest;
}

Outcome Thread::run_fast(const Block& block, unsigned count) {
    if (!load_timing_.watching()) return cpu_.execute_part(block, count);
    x86::EffectLog& effects = cpu_.mmu.effects;
    effects.clear();
    effects.on = true;
    const Outcome outcome = cpu_.execute_part(block, count);
    effects.on = false;
    load_timing_.observe(effects, outcome.completed, cpu_.regs[x86::Rsp]);
    return outcome;
}

Outcome Thread::step(const Block& block, unsigned count) {
    const VirtAddr rip = cpu_.regs.rip;
    const bool user = cpu_.system.user();
    const Block& whole = timing_ == Timing::Fast ? block : unfinished_block(block);
    const unsigned first = &whole == &block ? 0 : whole.count - unfinished_;
    const Outcome outcome = timing_ == Timing::Fast ? run_fast(block, count)
                                                    : run_and_time(whole, first, first + count);
    if (listener)
        listener->committed(cpu_, block, rip, static_cast<unsigned>(outcome.completed), clock_);
    if (charged_ && detailed()) {
        pipeline_.drain(charged_);
        policy_cycles_ += charged_;
        pipeline_.stalls.charge(Stall::Msr, user, charged_);
    }
    charged_ = 0;
    account(outcome.completed, outcome.stalled(), user);
    return outcome;
}

[[gnu::always_inline]] inline Outcome Thread::run_and_time(const Block& block, unsigned first,
                                                           unsigned wanted) {
    const FrontEnd::Code code{block, cpu_.regs.rip & ~page_mask};
    cpu_.mmu.effects.clear();
    if (first == 0 && detailed()) speculator_.approach(code, {});
    Snapshot before{cpu_};
    if (!block.alone) before.cover(cpu_, block);
    const Outcome outcome = wanted == block.count ? cpu_.execute(block, first)
                                                  : cpu_.execute_part(block, wanted, first);

    const bool string_piece =
        block.alone && block.flows()[0].role == Role::Streams && !block.dead && !outcome.faulted;
    const unsigned end = string_piece ? 1 : first + static_cast<unsigned>(outcome.completed);
    Pipeline::Stretch rest{code, first, end, cpu_.mmu.effects.begin()};
    const Speculator::Executed executed{&before, rest};
    const Pipeline::Progress progress = detailed() ? pipeline_.commit(rest) : Pipeline::Progress{};
    finish_block(executed, rest, progress, outcome.faulted, clock_);
    return outcome;
}

Outcome Thread::take_over(const Handover& left) {
    if (!left.block) return {left.instructions};
    finish_block({left.before.get(), left.executed()}, left.rest(), left.progress,
                 left.outcome.faulted, clock_ + left.instructions);
    return {left.instructions + left.outcome.completed, left.outcome.faulted};
}

[[gnu::always_inline]] inline void Thread::finish_block(const Speculator::Executed& executed,
                                                        const Pipeline::Stretch& rest,
                                                        const Pipeline::Progress& progress,
                                                        bool faulted, Cycle now) {
    const Block& block = rest.code.block;
    const bool branched = rest.end == block.count && block.branch != x86::BranchKind::None;
    if (detailed()) [[likely]] {
        const Cycle completed = speculator_.commit(executed, rest, &progress);
        if (branched)
            speculator_.commit_branch({block, Speculator::branch_of(rest.code), completed});
        if (faulted && !block.alone) [[unlikely]]
            speculator_.run_past_fault();
    } else {
        pipeline_.warm(rest, now);
        if (branched) speculator_.warm_branch({block, Speculator::branch_of(rest.code), now});
    }
}

// Fast timing is one cycle for each instruction, and one for each fault or unfinished string.
inline void Thread::account(u64 completed, bool stalled, bool user) {
    const Cycle elapsed = paced_by_pipeline() ? pipeline_.now() - std::min(clock_, pipeline_.now())
                                              : completed + stalled;
    clock_ += elapsed;
    cycles_ += elapsed;
    stalls_ += stalled;
    instructions_ += completed;
    if (detailed()) detailed_instructions_ += completed;
    if (!user) return;
    user_cycles_ += elapsed;
    user_instructions_ += completed;
}

void Thread::enter_handler(bool was_in_guest) {
    if (detailed()) {
        const Cycle cycles = was_in_guest && !cpu_.in_guest() ? exit_cycles_ : interrupt_cycles_;
        pipeline_.deliver(cycles + charged_, {cpu_.mmu.effects.begin(), cpu_.mmu.effects.end()});
        policy_cycles_ += charged_;
        pipeline_.charge(Stall::Msr, charged_);
        pipeline_.charge(Stall::Serialising, cycles);
        account(0, false, false);
    }
    charged_ = 0;
    unfinished_ = begun_bytes_ = 0;
}

Thread::Status Thread::take_fault(const x86::Fault& fault) {
    const bool retries = fault.vector == x86::Vector::Retry;
    const bool in_guest = cpu_.in_guest();
    exceptions_ += !retries && fault.vector != x86::Vector::Exit;
    if (!retries) record(Event::Interrupt, static_cast<u64>(fault.vector));
    cpu_.mmu.effects.clear();
    const bool delivered = retries || x86::deliver_fault(cpu_, fault);
    enter_handler(in_guest);
    return delivered ? Status::Ran : Status::TripleFault;
}

bool Thread::take_interrupt(u8 vector) {
    ++interrupts_;
    record(Event::Interrupt, vector);
    cpu_.mmu.effects.clear();
    const bool delivered = x86::deliver_interrupt(cpu_, vector);
    enter_handler(false);
    return delivered;
}

bool Thread::take_in_guest(x86::Extension::Due due) {
    const bool injects = due == x86::Extension::Due::Injection;
    record(Event::Interrupt,
           injects ? cpu_.system.guest.injection.vector : static_cast<u8>(x86::Vector::Exit));
    cpu_.mmu.effects.clear();
    const bool delivered = cpu_.extension->take(due);
    interrupts_ += cpu_.in_guest();
    enter_handler(true);
    return delivered;
}

void Thread::call_attention() {
    attention_ = true;
    cpu_.end_chain();
    if (speculator_.runner) speculator_.runner->call_attention();
}

void Thread::wait_until(Cycle cycle) {
    if (cycle <= clock_) return;
    idle_cycles_ += cycle - clock_;
    clock_ = cycle;
    if (paced_by_pipeline()) pipeline_.wait_until(cycle);
}

void Thread::set_timing(Timing timing) {
    timing_ = timing;
    load_timing_.stop_watching();
    cpu_.mmu.effects.on = timing != Timing::Fast;
    if (paced_by_pipeline()) pipeline_.wait_until(clock_);
}

void Thread::set_running(bool running) {
    predictor_.set_halted(!running);
    if (std::exchange(running_, running) == running) return;
    core_.running_threads = running ? core_.running_threads + 1 : core_.running_threads - 1;
    if (!running) predictor_.catch_up(never);
}

void Thread::record(Event::Kind kind, u64 value) {
    if (recorder_.on())
        recorder_.add(kind, predictor_.domain(), cpu_.regs.rip, now()).address = value;
}

// An instruction that the predictors hear of takes effect once all before it have retired.
void Thread::finish_training() {
    predictor_.finish_older(detailed() ? std::max(pipeline_.now(), pipeline_.retired()) : never);
}

void Thread::spec_ctrl_written(u64 value) {
    ++(value & x86::spec_ctrl::ibrs ? ibrs_set_ : ibrs_clear_);
    finish_training();
    charged_ += predictor_.write_spec_ctrl(value);
    record(Event::SpecCtrl, value);
}

void Thread::efer_written() { predictor_.set_automatic_ibrs(cpu_.system.automatic_ibrs()); }

void Thread::pred_cmd_written(u64 value) {
    ibpbs_ += value & 1;
    finish_training();
    charged_ += predictor_.write_pred_cmd(value);
    record(Event::PredCmd, value);
}

void Thread::privilege_changed() {
    if (cpu_.system.user() == predictor_.domain().user) return;
    load_timing_.stop_watching();
    if (!cpu_.system.user())
        system_call_ = cpu_.regs[x86::Rax];
    else if (missing_paths)
        missing_paths->returned(cpu_, system_call_);
    ++(cpu_.system.user() ? kernel_exits_ : kernel_entries_);
    finish_training();
    charged_ += predictor_.set_privilege(cpu_.system.user());
    record(Event::Privilege, cpu_.system.cpl);
}

void Thread::address_space_changed() {
    ++address_space_switches_;
    load_timing_.address_space_changed();
    pipeline_.translator.switch_address_space();
    finish_training();
    charged_ += predictor_.set_address_space(address_space());
    record(Event::AddressSpace, address_space());
}

void Thread::line_flushed(VirtAddr address) {
    if (timing_ == Timing::Fast && cpu_.system.user()) load_timing_.line_flushed(address);
}

void Thread::page_invalidated(VirtAddr address, u16 pcid) {
    pipeline_.translator.invalidate_page(address, pcid);
}

void Thread::pcid_invalidated(u16 pcid) { pipeline_.translator.invalidate_pcid(pcid); }

void Thread::translations_invalidated(bool global_too) {
    pipeline_.translator.invalidate_all(global_too);
}

pred::Domain Thread::domain() const {
    return {address_space(),
            0,
            cpu_.system.user(),
            cpu_.system.automatic_ibrs(),
            cpu_.system.spec_ctrl & cpu_.identity.spec_ctrl_bits,
            !running_};
}

void Thread::machine_changed() {
    ++(cpu_.in_guest() ? vm_entries_ : vm_exits_);
    load_timing_.stop_watching();
    pipeline_.translator.switch_address_space();
    finish_training();
    charged_ += predictor_.set_machine(domain());
    record(Event::Machine, cpu_.system.guest.machine);
}

void Thread::guest_translations_invalidated(u16 tag) { pipeline_.translator.invalidate_guest(tag); }

void Thread::serialize(const Archive& archive, bool timing) {
    archive.field("clock", clock_);
    archive.field("unfinished", unfinished_);
    archive.newer_field("begun_bytes", begun_bytes_);
    bool running = running_;
    archive.field("running", running);
    set_running(running);
    if (timing) {
        const Archive model = archive.child("timing");
        pipeline_.serialize(model);
        predictor_.serialize(model.child("predictor"));
        speculator_.serialize(model);
    }
    if (!archive.restoring()) return;
    archive.require(clock_ < never, "clock");
    predictor_.assume(domain());
    pipeline_.translator.switch_address_space();
    set_timing(timing_);
}

} // namespace wp
