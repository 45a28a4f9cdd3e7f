#include "cpu/wrong_path.hh"

namespace wp {

using pred::Branch;
using pred::Prediction;
using x86::Block;

namespace {

// Bounds the host's stack. Deeper mispredictions only delay fetch, and their paths do not run.
constexpr unsigned max_depth = 32;

Branch branch_of(const Block& block, VirtAddr page) {
    return {block.branch, page + block.flows()[block.count - 1].end,
            page + static_cast<u64>(block.insns()[block.count - 1].imm)};
}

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
    : stale(cpu), cpu_(cpu), core_(core), pipeline_(pipeline), predictor_(predictor),
      instruments_(instruments), recorder_(recorder), mode_(params.choice<Mode>("sim.speculation")),
      falls_through_(params.flag("core.unpredicted_falls_through")),
      queue_entries_(params.count("core.fetch_queue_entries")),
      random_state_(static_cast<u32>(params["seed"]) + cpu.apic_id),
      mispredicts_(stats, "commit.branchMispredicts", "committed branches that redirected fetch"),
      replays_(stats, "iew.memOrderViolationEvents", "loads that passed a store to their bytes"),
      squashed_(stats, "commit.commitSquashedInsts", "instructions executed on wrong paths"),
      walks_(stats, "wrongPath.walks", "wrong paths taken, nested ones included"),
      faults_(stats, "wrongPath.faults", "wrong-path instructions that faulted"),
      fills_(stats, "wrongPath.fills", "lines that wrong paths brought into the L1D"),
      ends_(stats, "wrongPath.ended", "why wrong paths stopped executing", end_names) {
    if (!params.flag("isolation.faulting_loads"))
        cpu.mmu.forwards_despite_fault = [&core](PhysAddr at) { return core.caches.in_l1d(at); };
}

inline Prediction Speculator::predict(const Branch& branch, bool transient) {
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

// Runs a wrong path from wherever `start` leaves the CPU, unless that returns false.
// NOLINTNEXTLINE(misc-no-recursion): wrong paths nest, up to max_depth
template <class Start> void Speculator::explore(Cycle squash, const Start& start) {
    const x86::Registers registers = cpu_.regs;
    const Pipeline::Timeline timeline = pipeline_.timeline;
    const auto speculative_state = predictor_.checkpoint();
    const std::size_t stores = cpu_.mmu.undo_mark();
    const Witness::Cause outer_cause = cause_;

    ++recorder_.depth;
    if (start()) {
        ++walks_;
        const End end = run_until(squash);
        ++ends_[end];
        if (recorder_.on()) [[unlikely]]
            recorder_.add(Event::Squash, predictor_.domain(), cpu_.regs.rip, squash)
                .set_text(end_names[static_cast<std::size_t>(end)]);
    }
    --recorder_.depth;

    cause_ = outer_cause;
    cpu_.mmu.rewind(stores);
    predictor_.squash(speculative_state);
    pipeline_.squash(timeline);
    cpu_.regs = registers;
}

// Fetch goes where the prediction says.
inline void Speculator::steer(const Branch& branch, const Prediction& prediction) {
    predictor_.follow(branch, prediction.target);
    if (prediction.target != branch.next()) pipeline_.take_branch(branch, prediction.from_decode);
    pipeline_.timeline.fetch += Pipeline::fine(prediction.delay);
}

void Speculator::commit_branch(const Block& block, VirtAddr page, Cycle resolved) {
    const Branch branch = branch_of(block, page);
    const VirtAddr target = cpu_.regs.rip;
    predictor_.catch_up(pipeline_.fetch_cycle());
    const Prediction prediction = predict(branch, false);
    if (recorder_.on() || instruments_.crossings.on) [[unlikely]]
        observe(block, branch, prediction, resolved);
    predictor_.resolve(branch, prediction, target, resolved);
    const Cycle unhindered = pipeline_.next_dispatch();
    if (!wrong(prediction, target)) {
        steer(branch, prediction);
        if (prediction.flushed) [[unlikely]]
            charge_since(unhindered, Stall::Flush);
        return;
    }

    ++mispredicts_;
    if (prediction.made) transiently([&] { walk(branch, prediction, resolved); });
    predictor_.follow(branch, target);
    pipeline_.redirect(resolved + prediction.delay);
    charge_since(unhindered, stall_for(branch, prediction));
}

void Speculator::replay_load(const Block& block, VirtAddr page, unsigned load) {
    const Pipeline::Bypass store = pipeline_.bypass();
    const Cycle unhindered = pipeline_.next_dispatch();
    const VirtAddr pc = page + block.insns()[load].offset;
    ++replays_;
    if (recorder_.on())
        recorder_.add(Event::Bypass, predictor_.domain(), pc, unhindered).address = store.address;

    // The rest of the block is still to be timed, and may have ended in a fault.
    const auto addresses = cpu_.addresses;
    const x86::Fault fault = cpu_.gate.fault;
    transiently([&] {
        explore(store.discovered, [&] {
            cause_ = {pc, Witness::Start::Bypass, predictor_.domain().user};
            pipeline_.let_load_pass(true);
            return stale.rewind_to(block, load, store.block, store.address, store.bytes);
        });
    });
    pipeline_.let_load_pass(false);
    cpu_.addresses = addresses;
    cpu_.gate.fault = fault;

    stale.suspect(StaleMemory::name(block, page), unhindered);
    stale.suspect(store.block, unhindered);
    pipeline_.redirect(store.discovered);
    charge_since(unhindered, Stall::MemoryOrder);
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
    transiently([&] {
        explore(pipeline_.retired(), [&] {
            cause_ = {pc, Witness::Start::Fault, predictor_.domain().user};
            return pipeline_.next_dispatch() < pipeline_.retired();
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
    Event& event = recorder_.add(Event::Prediction, now, branch.pc, pipeline_.fetch_cycle());
    event.flags |=
        crossed | (prediction.made ? Event::Made : 0) | (prediction.flushed ? Event::Flushed : 0);
    event.code = code;
    event.detail = static_cast<u64>(prediction.source) << 8 | static_cast<u64>(branch.kind);
    event.address = prediction.target;
    event.physical = cpu_.regs.rip;
    event.other = has_entry ? entry.trainer() : 0;
    event.complete = resolved;
    if (prediction.refusal) event.set_text(prediction.refusal);
}

void Speculator::charge_since(Cycle unhindered, Stall cause) {
    pipeline_.charge(cause, std::max(pipeline_.next_dispatch(), unhindered) - unhindered);
}

void Speculator::warm_branch(const Block& block, VirtAddr page) {
    const Branch branch = branch_of(block, page);
    predictor_.resolve(branch, predictor_.predict(branch, false), cpu_.regs.rip, 0);
    predictor_.follow(branch, cpu_.regs.rip);
    predictor_.catch_up(never);
}

// NOLINTNEXTLINE(misc-no-recursion): see explore()
void Speculator::walk(const Branch& branch, const Prediction& prediction, Cycle squash) {
    explore(squash, [&] {
        blame(branch, prediction);
        steer(branch, prediction);
        cpu_.regs.rip = prediction.target;
        return true;
    });
}

// NOLINTNEXTLINE(misc-no-recursion): see explore()
Speculator::End Speculator::run_until(Cycle squash) {
    // Once nothing more can enter the window, fetch goes on alone until its queue is full.
    std::optional<End> stalled;
    unsigned queued = 0;
    // No window holds this many blocks, but a damaged checkpoint's times may never fill it.
    unsigned blocks_left = 1 << 16;
    while (pipeline_.fetch_cycle() < squash && queued < queue_entries_ && --blocks_left) {
        const VirtAddr page = cpu_.regs.rip & ~page_mask;
        const Block* block = cpu_.fetch();
        if (!block) return stalled.value_or(End::FetchFault);
        if (block->alone) {
            pipeline_.fetch_only(*block, page, 0, squash);
            return stalled.value_or(block->undefined ? End::Unimplemented
                                    : block->invalid ? End::Garbage
                                                     : End::SystemInstruction);
        }

        const auto [entered, completed] =
            stalled ? Execution{0, never} : execute(*block, page, squash);
        if (entered < block->count) {
            if (!stalled)
                stalled = pipeline_.fenced()              ? End::Fence
                          : pipeline_.window_full(squash) ? End::WindowFull
                                                          : End::Resolved;
            queued += block->count - entered;
            pipeline_.fetch_only(*block, page, entered, squash);
        }
        if (block->branch == x86::BranchKind::None) {
            cpu_.regs.rip = page + block->address.offset() + block->bytes;
            continue;
        }
        if (pipeline_.fetch_cycle() >= squash) break;

        const Branch branch = branch_of(*block, page);
        const Prediction prediction = predict(branch, true);
        if (recorder_.on() || instruments_.crossings.on) [[unlikely]]
            observe(*block, branch, prediction, stalled ? never : completed);
        const VirtAddr target = cpu_.regs.rip;
        if (!stalled && completed < squash && wrong(prediction, target)) {
            if (prediction.made && recorder_.depth < max_depth) walk(branch, prediction, completed);
            predictor_.follow(branch, target);
            pipeline_.redirect(completed);
            continue;
        }
        if (!prediction.made) return stalled.value_or(End::NoPrediction);
        if (!stalled && !x86::is_direct(branch.kind) && prediction.target != target)
            blame(branch, prediction);
        steer(branch, prediction);
        cpu_.regs.rip = prediction.target;
    }
    return stalled.value_or(End::Resolved);
}

// The whole block executes, but only what the pipeline then lets issue has any effect.
Speculator::Execution Speculator::execute(const Block& block, VirtAddr page, Cycle squash) {
    for (unsigned first = 0;;) {
        const x86::Cpu::Outcome outcome = cpu_.execute(block, first);
        const unsigned end = first + static_cast<unsigned>(outcome.completed);
        const Pipeline::Progress progress = pipeline_.speculate(block, page, first, end, squash);
        squashed_ += progress.count;
        if (progress.watched_read) instruments_.witness.record(progress.watched_read, cause_);
        if (!outcome.faulted || first + progress.count < end)
            return {first + progress.count, progress.completed};

        if (pipeline_.window_full(squash)) return {end, never};
        ++faults_;
        pipeline_.poison(block, page, end);
        first = end + 1;
        if (first == block.count) return {first, never};
        cpu_.regs.rip = page + block.insns()[first].offset;
    }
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
