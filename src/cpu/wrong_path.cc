#include "cpu/wrong_path.hh"

#include "cpu/exploring.hh"

namespace wp {

using pred::Branch;
using pred::Prediction;
using x86::Block;

namespace {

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
      decode_cycles_(params["btb.miss_cycles"]), phantom_cycles_(params["btb.phantom_cycles"]),
      wrong_paths_train_(params.flag("btb.wrong_paths_train")), noise_(params),
      next_disturbance_(noise_.next_disturbance(cpu.apic_id)),
      random_state_(static_cast<u32>(params["seed"]) + cpu.apic_id), stats_(stats) {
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

void Speculator::commit_branch(const Resolved& outcome) {
    const Branch& branch = outcome.branch;
    const Cycle resolved = outcome.when;
    const VirtAddr target = cpu_.regs.rip;
    predictor_.catch_up(pipeline_.front_end.now());
    if (resolved >= next_disturbance_) [[unlikely]]
        disturb(resolved);
    const Prediction prediction = outcome.guess ? *outcome.guess : predict(branch, false);
    predictor_.resolve(branch, prediction, target, resolved);
    if (prediction.confused) [[unlikely]]
        follow_confusion(outcome, {});
    if (recorder_.on() || instruments_.crossings.on) [[unlikely]]
        observe(outcome.block, branch, prediction, resolved);
    const Cycle unhindered = pipeline_.next_dispatch();
    if (!prediction.misses(target)) {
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
    explore(pred::shadow::stores, until(squash),
            [&, first = first, effects = effects](Snapshot& saved) {
                cause_ = {pc, Witness::Start::Bypass, predictor_.domain().user};
                saved.cover(cpu_, block);
                for (const x86::Effect* effect = mmu.effects.end(); effect-- != effects;)
                    if (effect->changed_memory())
                        mmu.patch(effect->physical, effect->replaced, effect->bytes);
                executed.before->restore(cpu_);
                // A block that has overwritten itself cannot run again.
                if (block.dead || first + cpu_.execute_part(block, load, first).completed < load)
                    return false;
                pipeline_.memory.pass(passed,
                                      [&](PhysAddr at, u8 byte) { mmu.patch(at, &byte, 1); });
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
        explore(pred::shadow::faults, until(squash_after(std::max(pipeline_.retired(), noticed))),
                [&](Snapshot&) {
                    cause_ = {pc, Witness::Start::Fault, predictor_.domain().user};
                    return true;
                });
    });
    cpu_.gate.fault = fault;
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
    explore(pred::shadow::branches, until(squash), [&](Snapshot&) {
        blame(branch, prediction);
        steer(branch, prediction);
        cpu_.regs.rip = prediction.target;
        return true;
    });
}

// NOLINTNEXTLINE(misc-no-recursion): see explore()
Speculator::End Speculator::run_until(Reach reach, Snapshot& saved) {
    const Cycle redirect = reach.redirect, squash = reach.squash;
    // Once nothing more can enter the window, fetch goes on alone until its queue is full.
    std::optional<End> stalled;
    unsigned queued = 0;
    // No window holds this many blocks, but a damaged checkpoint's times may never fill it.
    unsigned blocks_left = 1 << 16;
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
        if (!left.block) approach(code, {redirect, stalled ? 0 : squash});
        saved.cover(cpu_, *block);
        const auto [completed, entered, full] = stalled ? Entered{never, 0, false}
                                                : left.block
                                                    ? take_over(left, squash)
                                                    : execute(code, 0, squash, block->count);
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
        if (!follow_branch({*block, branch_of(code), stalled ? never : completed}, !stalled, reach))
            return stalled.value_or(End::NoPrediction);
    }
    return stalled.value_or(End::Resolved);
}

// NOLINTNEXTLINE(misc-no-recursion): see explore()
bool Speculator::follow_branch(const Resolved& resolved, bool executed, const Reach& reach) {
    const auto& [block, branch, completed, guess] = resolved;
    const Cycle squash = reach.squash;
    const Prediction prediction = guess ? *guess : predict(branch, true);
    const VirtAddr target = cpu_.regs.rip;
    const bool corrected = completed < squash && prediction.misses(target);
    if (corrected && wrong_paths_train_ && prediction.looked_up_targets)
        predictor_.resolve_transient(branch, prediction, target, completed);
    if (prediction.confused) [[unlikely]]
        follow_confusion(resolved, {reach.redirect, executed ? squash : 0});
    if (recorder_.on() || instruments_.crossings.on) [[unlikely]]
        observe(block, branch, prediction, completed);
    if (corrected) {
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

// All before `wanted` executes, but only what the pipeline then lets issue has any effect.
// NOLINTNEXTLINE(misc-no-recursion): see explore()
Speculator::Entered Speculator::execute(FrontEnd::Code code, unsigned first, Cycle squash,
                                        unsigned wanted) {
    const Block& block = code.block;
    while (first < wanted) {
        Snapshot before{cpu_};
        before.cover(cpu_, block);
        const x86::Effect* const effects = cpu_.mmu.effects.end();
        const x86::Cpu::Outcome outcome = cpu_.execute_part(block, wanted, first);
        const bool piece = block.alone && !outcome.faulted;
        const unsigned end = first + (piece ? 1 : static_cast<unsigned>(outcome.completed));
        Pipeline::Stretch rest{code, first, end, effects};
        const Executed executed{&before, rest};
        const Pipeline::Progress& progress = pipeline_.speculate(rest, squash);
        if (const auto entered = speculate(executed, rest, &progress, outcome.faulted, squash))
            return *entered;
        first = end + 1;
    }
    return {never, wanted, false};
}

// NOLINTNEXTLINE(misc-no-recursion): see explore()
Speculator::Entered Speculator::take_over(const Handover& left, Cycle squash) {
    const Executed executed{left.before.get(), left.executed()};
    const auto entered =
        speculate(executed, left.rest(), &left.progress, left.outcome.faulted, squash);
    const Pipeline::Stretch& done = executed.stretch;
    return entered ? *entered : execute(done.code, done.end + 1, squash, left.block->count);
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

} // namespace wp
