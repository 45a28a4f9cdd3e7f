#include "cpu/wrong_path.hh"

namespace wp {

using pred::Branch;
using pred::Prediction;
using x86::Block;

namespace {

// Bounds the host's stack. A deeper path does not run, and is counted as ending at a limit.
constexpr unsigned max_depth = 256;

bool wrong(const Prediction& prediction, VirtAddr target) {
    return !prediction.made || prediction.target != target;
}

Stall stall_for(const Branch& branch, const Prediction& prediction) {
    if (prediction.flushed) return Stall::Flush;
    if (branch.kind == x86::BranchKind::Return) return Stall::Return;
    return x86::is_direct(branch.kind) ? Stall::Direction : Stall::Indirect;
}

} // namespace

Speculator::Speculator(const Params& params, x86::Cpu& cpu, Core& core, Pipeline& pipeline,
                       pred::ThreadPredictor& predictor, Instruments& instruments,
                       Recorder& recorder, const StatGroup& stats)
    : cpu_(cpu), core_(core), pipeline_(pipeline), predictor_(predictor), instruments_(instruments),
      recorder_(recorder), mode_(params.choice<Mode>("sim.speculation")),
      falls_through_(params.flag("core.unpredicted_falls_through")),
      queue_entries_(params.count("core.fetch_queue_entries")),
      squash_cycles_(params["core.squash_cycles"]), replay_cycles_(params["core.replay_cycles"]),
      noise_(params), next_disturbance_(noise_.next_disturbance(cpu.apic_id)),
      random_state_(static_cast<u32>(params["seed"]) + cpu.apic_id),
      mispredicts_(stats, "commit.branchMispredicts", "committed branches that redirected fetch"),
      replays_(stats, "iew.memOrderViolationEvents", "loads that passed a store to their bytes"),
      squashed_(stats, "commit.commitSquashedInsts", "instructions executed on wrong paths"),
      walks_(stats, "wrongPath.walks", "wrong paths taken, nested ones included"),
      faults_(stats, "wrongPath.faults", "wrong-path instructions that faulted"),
      fills_(stats, "wrongPath.fills", "lines that wrong paths brought into the L1D"),
      disturbances_(stats, "branchPred.disturbances",
                    "times that noise went through the predictors"),
      ends_(stats, "wrongPath.ended", "why wrong paths stopped executing", end_names) {
    cpu.mmu.forwards_despite_fault = !params.flag("isolation.faulting_loads");
}

[[gnu::always_inline]] inline Prediction Speculator::predict(const Branch& branch, bool transient) {
    Prediction prediction = predictor_.predict(branch, transient);
    if (!prediction.made && falls_through_) {
        prediction.made = true;
        prediction.target = branch.next();
    }
    if (mode_ == Mode::Random) [[unlikely]] {
        // Near the branch, or near wherever some register points.
        const u64 choice = random_state_();
        const VirtAddr anchor = choice & 3 ? branch.pc : cpu_.regs[choice >> 2 & 15];
        prediction.made = true;
        prediction.target = anchor + (choice >> 8) % 2048 - 1024;
    }
    return prediction;
}

template <class Body> void Speculator::transiently(const Body& body) {
    if (mode_ == Mode::Off) return;
    const u64 fills_before = core_.caches.data_fills();
    cpu_.mmu.set_transient(true);
    body();
    cpu_.mmu.set_transient(false);
    fills_ += core_.caches.data_fills() - fills_before;
}

// Runs a wrong path from wherever `start` leaves the CPU. If that returns false, it cannot.
// NOLINTNEXTLINE(misc-no-recursion): wrong paths nest, up to max_depth
template <class Start> void Speculator::explore(u8 shadow, Cycle squash, const Start& start) {
    Snapshot saved{cpu_};
    const Pipeline::Mark mark = pipeline_.mark();
    const auto speculative_state = predictor_.checkpoint();
    x86::Effect* const effects = cpu_.mmu.effects.end();
    const Witness::Cause outer_cause = cause_;

    const bool guarded = core_.predictor.guards_accesses();
    if (guarded) [[unlikely]]
        pipeline_.shadows.enter_wrong_path(shadow);
    ++recorder_.depth;
    ++walks_;
    const bool possible =
        recorder_.depth <= max_depth && cpu_.mmu.effects.has_room_for_a_block() && start(saved);
    const End end = possible ? run_until(squash, saved) : End::Limit;
    ++ends_[end];
    if (recorder_.on()) [[unlikely]]
        recorder_.add(Event::Squash, predictor_.domain(), cpu_.regs.rip, squash)
            .set_text(end_names[static_cast<std::size_t>(end)]);
    --recorder_.depth;
    if (guarded) [[unlikely]]
        pipeline_.shadows.leave_wrong_path();

    cause_ = outer_cause;
    cpu_.mmu.rewind(effects);
    predictor_.squash(speculative_state);
    pipeline_.rollback(mark);
    saved.restore(cpu_);
}

// Fetch goes where the prediction says.
[[gnu::always_inline]] inline void Speculator::steer(const Branch& branch,
                                                     const Prediction& prediction) {
    predictor_.follow(branch, prediction, prediction.target);
    pipeline_.front_end.follow(branch, prediction);
}

void Speculator::commit_branch(const Resolved& outcome) {
    const Branch& branch = outcome.branch;
    const Cycle resolved = outcome.when;
    const VirtAddr target = cpu_.regs.rip;
    predictor_.catch_up(pipeline_.front_end.now());
    if (resolved >= next_disturbance_) [[unlikely]]
        disturb(resolved);
    const Prediction prediction = outcome.guess ? *outcome.guess : predict(branch, false);
    if (recorder_.on() || instruments_.crossings.on) [[unlikely]]
        observe(outcome.block, branch, prediction, resolved);
    predictor_.resolve(branch, prediction, target, resolved);
    const Cycle unhindered = pipeline_.next_dispatch();
    if (!wrong(prediction, target)) {
        steer(branch, prediction);
        if (prediction.flushed) [[unlikely]]
            charge_since(unhindered, Stall::Flush);
        return;
    }

    ++mispredicts_;
    if (prediction.unknown) pipeline_.front_end.run_on();
    if (prediction.made) transiently([&] { walk(branch, prediction, squash_after(resolved)); });
    predictor_.follow(branch, prediction, target);
    pipeline_.front_end.redirect(resolved + prediction.delay);
    charge_since(unhindered, stall_for(branch, prediction));
}

void Speculator::disturb(Cycle now) {
    ++disturbances_;
    predictor_.disturb(noise_.draw(now), noise_.disturbed_percent());
    pipeline_.memory.disturb(noise_.draw(now + 1), noise_.disturbed_percent());
    next_disturbance_ = noise_.next_disturbance(now);
}

void Speculator::replay_committed(const Executed& executed, unsigned load,
                                  LoadStoreUnit::Store& passed) {
    const FrontEnd::Code code = executed.stretch.code;
    const Cycle unhindered = pipeline_.next_dispatch();
    const Cycle discovered = passed.address_known + replay_cycles_;
    ++replays_;
    const x86::Fault fault = cpu_.gate.fault; // in which the block may have ended
    transiently([&] { pass_store(executed, load, passed, squash_after(discovered)); });
    cpu_.gate.fault = fault;
    pipeline_.memory.distrust(code.page + code.block.insns()[load].last_byte());
    pipeline_.front_end.redirect(discovered);
    charge_since(unhindered, Stall::MemoryOrder);
}

// The whole stretch has executed. This goes back to just before the load, takes the store out of
// memory again, and runs on from there.
// NOLINTNEXTLINE(misc-no-recursion): see explore()
void Speculator::pass_store(const Executed& executed, unsigned load, LoadStoreUnit::Store& passed,
                            Cycle squash) {
    const auto& [code, first, end, effects] = executed.stretch;
    const x86::Block& block = code.block;
    const VirtAddr pc = code.page + block.insns()[load].offset;
    x86::Mmu& mmu = cpu_.mmu;
    if (recorder_.on()) {
        const x86::Effect* effect = effects;
        while (effect->insn != block.count - load) ++effect;
        recorder_.add(Event::Bypass, predictor_.domain(), pc, pipeline_.next_dispatch()).address =
            effect->address;
    }
    explore(pred::shadow::stores, squash, [&, first = first, effects = effects](Snapshot& saved) {
        cause_ = {pc, Witness::Start::Bypass, predictor_.domain().user};
        saved.cover(cpu_, block);
        for (const x86::Effect* effect = mmu.effects.end(); effect-- != effects;)
            if (effect->changed_memory())
                mmu.patch(effect->physical, effect->replaced, effect->bytes);
        executed.before->restore(cpu_);
        // A block that has overwritten itself cannot run again.
        if (block.dead || first + cpu_.execute_part(block, load, first).completed < load)
            return false;
        pipeline_.memory.pass(passed, [&](PhysAddr at, u8 byte) { mmu.patch(at, &byte, 1); });
        return true;
    });
}

// A fault is taken when its instruction is the oldest. Until then younger ones run.
void Speculator::run_past_fault() {
    const x86::Fault fault = cpu_.gate.fault;
    constexpr u32 write_or_fetch = 2 | 16;
    if (fault.vector != x86::Vector::PageFault || fault.error_code & write_or_fetch) return;
    const VirtAddr pc = cpu_.regs.rip;
    if (recorder_.on()) {
        Event& event = recorder_.add(Event::Fault, predictor_.domain(), pc, pipeline_.now());
        event.address = fault.address;
        event.detail = fault.error_code;
    }
    // By then it has at least been to the cache.
    const Cycle noticed = pipeline_.next_dispatch() + 1 + core_.caches.l1d_latency();
    transiently([&] {
        explore(pred::shadow::faults, squash_after(std::max(pipeline_.retired(), noticed)),
                [&](Snapshot&) {
                    cause_ = {pc, Witness::Start::Fault, predictor_.domain().user};
                    return true;
                });
    });
    cpu_.gate.fault = fault;
}

// Call when the branch has executed, so that RIP is its real target.
void Speculator::observe(const Block& block, const Branch& branch, const Prediction& prediction,
                         Cycle resolved) {
    const pred::Entry& entry = predictor_.last_entry();
    const bool has_entry = !x86::is_direct(branch.kind) &&
                           (prediction.made || prediction.flushed || prediction.refusal);
    const pred::Domain& now = predictor_.domain();
    const u64 crossed = has_entry ? crossing(entry, now) : 0;
    const u64 code = block.address.value() + block.bytes - 1;

    if (Crossings& all = instruments_.crossings; all.on && has_entry && prediction.made) {
        ++all.predictions;
        if (crossed) {
            auto& [uses, misled] =
                all.uses[{branch.pc, code, entry.trainer(), static_cast<u8>(prediction.source),
                          crossed | (now.user ? Event::User : 0)}];
            ++uses;
            misled += resolved < never && prediction.target != cpu_.regs.rip;
        }
    }
    if (!recorder_.on()) return;
    Event& event = recorder_.add(Event::Prediction, now, branch.pc, pipeline_.front_end.now());
    event.flags |=
        crossed | (prediction.made ? Event::Made : 0) | (prediction.flushed ? Event::Flushed : 0);
    event.code = code;
    event.set_detail(prediction.source, branch.kind);
    event.address = prediction.target;
    event.physical = cpu_.regs.rip;
    event.other = has_entry ? entry.trainer() : 0;
    event.complete = resolved;
    if (prediction.refusal) event.set_text(prediction.refusal);
}

void Speculator::charge_since(Cycle unhindered, Stall cause) {
    pipeline_.charge(cause, std::max(pipeline_.next_dispatch(), unhindered) - unhindered);
}

void Speculator::warm_branch(const Resolved& resolved) {
    const auto& [block, branch, when, guess] = resolved;
    const Prediction prediction = guess ? *guess : predictor_.predict(branch, false);
    predictor_.resolve(branch, prediction, cpu_.regs.rip, 0);
    predictor_.follow(branch, prediction, cpu_.regs.rip);
    predictor_.catch_up(never);
}

// NOLINTNEXTLINE(misc-no-recursion): see explore()
void Speculator::walk(const Branch& branch, const Prediction& prediction, Cycle squash) {
    explore(pred::shadow::branches, squash, [&](Snapshot&) {
        blame(branch, prediction);
        steer(branch, prediction);
        cpu_.regs.rip = prediction.target;
        return true;
    });
}

// NOLINTNEXTLINE(misc-no-recursion): see explore()
Speculator::End Speculator::run_until(Cycle squash, Snapshot& saved) {
    // Once nothing more can enter the window, fetch goes on alone until its queue is full.
    std::optional<End> stalled;
    unsigned queued = 0;
    // No window holds this many blocks, but a damaged checkpoint's times may never fill it.
    unsigned blocks_left = 1 << 16;
    // Fetch is redirected before issue stops. What it brought later could not issue anyway.
    const Cycle redirect = squash - std::min(squash_cycles_, pipeline_.front_end.depth());
    while (pipeline_.front_end.now() < redirect && queued < queue_entries_) {
        if (--blocks_left == 0 || !cpu_.mmu.effects.has_room_for_a_block()) return End::Limit;
        const auto generated = [&](const Block* block, Handover& left) {
            const BlockRunner::Bounds bounds{stalled ? queue_entries_ - queued : blocks_left,
                                             redirect, 0, stalled ? redirect : squash, &saved};
            return can_use_runner() &&
                   runner->run(stalled ? Pace::Fetched : Pace::Transient, block, bounds, left);
        };
        Handover left;
        const Block* block = nullptr;
        if (!generated(nullptr, left) && !(block = cpu_.fetch()))
            return stalled.value_or(End::FetchFault);
        if (block && block->alone && x86::stops_speculation(block->flows()[0].role)) {
            pipeline_.fetch_only({*block, cpu_.regs.rip & ~page_mask}, 0, redirect);
            const bool too_late = pipeline_.next_dispatch() + 1 >= squash;
            return stalled.value_or(too_late           ? End::Resolved
                                    : block->undefined ? End::Unimplemented
                                    : block->invalid   ? End::Garbage
                                                       : End::SystemInstruction);
        }
        if (!block || generated(block, left)) {
            if (stalled)
                queued += left.instructions;
            else
                squashed_ += left.instructions;
            blocks_left -= std::min<u64>(left.instructions / x86::max_block_insns, blocks_left - 1);
            if (left.unpredicted) return stalled.value_or(End::NoPrediction);
            block = left.block;
            if (!block) continue;
        }

        const FrontEnd::Code code{*block, left.block ? left.page : cpu_.regs.rip & ~page_mask};
        saved.cover(cpu_, *block);
        const auto [completed, entered, full] = stalled      ? Entered{never, 0, false}
                                                : left.block ? take_over(left, squash)
                                                             : execute(code, 0, squash);
        if (entered < block->count) {
            // The first of the rest has been fetched, unless the window had stalled before.
            pipeline_.fetch_only(code, entered + !stalled, redirect);
            if (!stalled)
                stalled = pipeline_.fenced() ? End::Fence : full ? End::WindowFull : End::Resolved;
            queued += block->count - entered;
        }
        if (block->branch == x86::BranchKind::None) {
            if (stalled || completed >= never || !block->alone)
                cpu_.regs.rip = code.page + block->address.offset() + block->bytes;
            continue;
        }
        if (pipeline_.front_end.now() >= redirect) break;
        if (!follow_branch({*block, branch_of(code), stalled ? never : completed}, !stalled,
                           squash))
            return stalled.value_or(End::NoPrediction);
    }
    return stalled.value_or(End::Resolved);
}

// NOLINTNEXTLINE(misc-no-recursion): see explore()
bool Speculator::follow_branch(const Resolved& resolved, bool executed, Cycle squash) {
    const auto& [block, branch, completed, guess] = resolved;
    const Prediction prediction = guess ? *guess : predict(branch, true);
    if (recorder_.on() || instruments_.crossings.on) [[unlikely]]
        observe(block, branch, prediction, completed);
    const VirtAddr target = cpu_.regs.rip;
    if (completed < squash && wrong(prediction, target)) {
        if (prediction.made) walk(branch, prediction, squash_after(completed, squash));
        predictor_.follow(branch, prediction, target);
        pipeline_.front_end.redirect(completed);
        return true;
    }
    if (!prediction.made) return false;
    if (executed && !x86::is_direct(branch.kind) && prediction.target != target)
        blame(branch, prediction);
    steer(branch, prediction);
    cpu_.regs.rip = prediction.target;
    return true;
}

// The whole block executes, but only what the pipeline then lets issue has any effect.
// NOLINTNEXTLINE(misc-no-recursion): see explore()
Speculator::Entered Speculator::execute(FrontEnd::Code code, unsigned first, Cycle squash) {
    const Block& block = code.block;
    for (;;) {
        Snapshot before{cpu_};
        before.cover(cpu_, block);
        const x86::Effect* const effects = cpu_.mmu.effects.end();
        const x86::Cpu::Outcome outcome = cpu_.execute(block, first);
        const bool piece = block.alone && !outcome.faulted;
        const unsigned end = first + (piece ? 1 : static_cast<unsigned>(outcome.completed));
        Pipeline::Stretch rest{code, first, end, effects};
        const Executed executed{&before, rest};
        const Pipeline::Progress& progress = pipeline_.speculate(rest, squash);
        if (const auto entered = speculate(executed, rest, &progress, outcome.faulted, squash))
            return *entered;
        first = end + 1;
    }
}

// NOLINTNEXTLINE(misc-no-recursion): see explore()
Speculator::Entered Speculator::take_over(const Handover& left, Cycle squash) {
    const Executed executed{left.before.get(), left.executed()};
    const auto entered =
        speculate(executed, left.rest(), &left.progress, left.outcome.faulted, squash);
    return entered ? *entered : execute(executed.stretch.code, executed.stretch.end + 1, squash);
}

// As commit() does. Without a result, the block goes on behind an instruction that has faulted.
// NOLINTNEXTLINE(misc-no-recursion): see explore()
std::optional<Speculator::Entered> Speculator::speculate(const Executed& executed,
                                                         Pipeline::Stretch rest,
                                                         const Pipeline::Progress* progress,
                                                         bool faulted, Cycle squash) {
    for (;; progress = &pipeline_.speculate(rest, squash)) {
        witness_read(progress->watched_read);
        if (!progress->passed) [[likely]]
            break;
        const Cycle discovered = progress->passed->address_known + replay_cycles_;
        pass_store(executed, rest.first, *progress->passed, squash_after(discovered, squash));
        pipeline_.front_end.redirect(std::min(discovered, never));
    }
    squashed_ += rest.first - executed.stretch.first;
    if (!faulted || rest.first != rest.end)
        return {{progress->completed, rest.first, progress->full}};

    if (!pipeline_.poison(rest.code, rest.end, squash)) return {{never, rest.end, false}};
    ++faults_;
    const unsigned next = rest.end + 1;
    if (next == rest.code.block.count) return {{never, next, false}};
    cpu_.regs.rip = rest.code.page + rest.code.block.insns()[next].offset;
    return std::nullopt;
}

void Speculator::blame(const Branch& branch, const Prediction& prediction) {
    const pred::Domain& now = predictor_.domain();
    cause_ = {branch.pc, static_cast<Witness::Start>(prediction.source), now.user};
    if (prediction.source == pred::Structure::Direction) return;
    const pred::Entry& entry = predictor_.last_entry();
    cause_.trainer = entry.trainer();
    cause_.trained_by_user = entry.user;
    cause_.trained_in_other_address_space = entry.address_space != now.address_space;
    cause_.trained_by_sibling = entry.thread != now.thread;
}

} // namespace wp
