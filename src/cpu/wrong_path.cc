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

} // namespace

Speculator::Speculator(const Params& params, x86::Cpu& cpu, Core& core, Pipeline& pipeline,
                       pred::ThreadPredictor& predictor, Witness& witness, const StatGroup& stats)
    : cpu_(cpu), core_(core), pipeline_(pipeline), predictor_(predictor), witness_(witness),
      mode_(params.choice<Mode>("sim.speculation")),
      falls_through_(params.flag("core.unpredicted_falls_through")),
      queue_entries_(params.count("core.fetch_queue_entries")),
      random_state_(static_cast<u32>(params["seed"]) + cpu.apic_id),
      mispredicts_(stats, "commit.branchMispredicts", "committed branches that redirected fetch"),
      squashed_(stats, "commit.commitSquashedInsts", "instructions executed on wrong paths"),
      walks_(stats, "wrongPath.walks", "wrong paths taken, nested ones included"),
      faults_(stats, "wrongPath.faults", "wrong-path instructions that faulted"),
      fills_(stats, "wrongPath.fills", "lines that wrong paths brought into the L1D"),
      ends_(stats, "wrongPath.ended", "why wrong paths stopped executing", end_names) {}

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

// Fetch goes where the prediction says.
inline void Speculator::steer(const Branch& branch, const Prediction& prediction) {
    predictor_.follow(branch, prediction.target);
    if (prediction.target != branch.next()) pipeline_.take_branch(prediction.from_decode);
}

void Speculator::commit_branch(const Block& block, VirtAddr page, Cycle resolved) {
    const Branch branch = branch_of(block, page);
    const VirtAddr target = cpu_.regs.rip;
    predictor_.catch_up(pipeline_.fetch_cycle());
    const Prediction prediction = predict(branch, false);
    predictor_.resolve(branch, prediction, target, resolved);
    if (!wrong(prediction, target)) return steer(branch, prediction);

    ++mispredicts_;
    if (prediction.made && mode_ != Mode::Off) {
        const u64 fills_before = core_.caches.data_fills();
        cpu_.mmu.set_transient(true);
        walk(branch, prediction, resolved);
        cpu_.mmu.set_transient(false);
        fills_ += core_.caches.data_fills() - fills_before;
    }
    predictor_.follow(branch, target);
    pipeline_.redirect(resolved);
}

void Speculator::warm_branch(const Block& block, VirtAddr page) {
    const Branch branch = branch_of(block, page);
    predictor_.resolve(branch, predictor_.predict(branch, false), cpu_.regs.rip, 0);
    predictor_.follow(branch, cpu_.regs.rip);
    predictor_.catch_up(never);
}

// NOLINTNEXTLINE(misc-no-recursion): wrong paths nest, up to max_depth
void Speculator::walk(const Branch& branch, const Prediction& prediction, Cycle squash) {
    const x86::Registers registers = cpu_.regs;
    const Pipeline::Timeline timeline = pipeline_.timeline;
    const auto speculative_state = predictor_.checkpoint();
    const std::size_t stores = cpu_.mmu.undo_mark();
    const Witness::Cause outer_cause = cause_;

    ++walks_;
    ++depth_;
    blame(branch, prediction);
    steer(branch, prediction);
    cpu_.regs.rip = prediction.target;
    ++ends_[run_until(squash)];
    --depth_;

    cause_ = outer_cause;
    cpu_.mmu.rewind(stores);
    predictor_.squash(speculative_state);
    pipeline_.squash(timeline);
    cpu_.regs = registers;
}

// NOLINTNEXTLINE(misc-no-recursion): see walk()
Speculator::End Speculator::run_until(Cycle squash) {
    // Once nothing more can enter the window, fetch goes on alone until its queue is full.
    std::optional<End> stalled;
    unsigned queued = 0;
    while (pipeline_.fetch_cycle() < squash && queued < queue_entries_) {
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
        const VirtAddr target = cpu_.regs.rip;
        if (!stalled && completed < squash && wrong(prediction, target)) {
            if (prediction.made && depth_ < max_depth) walk(branch, prediction, completed);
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
        if (progress.watched_read) witness_.record(progress.watched_read, cause_);
        if (!outcome.faulted || first + progress.count < end)
            return {first + progress.count, progress.completed};

        if (pipeline_.window_full(squash)) return {end, never};
        ++faults_;
        pipeline_.poison(block.flows()[end]);
        first = end + 1;
        if (first == block.count) return {first, never};
        cpu_.regs.rip = page + block.insns()[first].offset;
    }
}

void Speculator::blame(const Branch& branch, const Prediction& prediction) {
    const pred::Domain& now = predictor_.domain();
    cause_ = {branch.pc, prediction.source, now.user};
    if (prediction.source == pred::Structure::Direction) return;
    const pred::Entry& entry = predictor_.last_entry();
    cause_.trainer = entry.pc | (u64{entry.pc} & bit(62)) << 1;
    cause_.trained_by_user = entry.user;
    cause_.trained_in_other_address_space = entry.address_space != now.address_space;
    cause_.trained_by_sibling = entry.thread != now.thread;
}

} // namespace wp
