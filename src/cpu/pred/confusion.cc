// The BTB is read before anything is decoded, and so can be wrong about what a branch is, or where.

#include "cpu/pred/predictor.hh"

namespace wp::pred {

// A policy may keep each kind of branch under a key of its own.
std::optional<Phantom> ThreadPredictor::take_entry(VirtAddr pc) {
    const Key plain = core_.btb_key_(pc);
    for (u8 number = 1; number < static_cast<u8>(BranchKind::Count); ++number) {
        const BranchKind kind{number};
        const Key key = core_.shaped({Structure::Btb, kind, pc, domain_}, plain);
        const Entry* found = core_.btb_.peek(key);
        if (found && found->valid() && found->kind() == kind) return take(*found, pc, key);
    }
    const Entry* found = core_.btb_.peek(plain);
    return found && found->valid() ? std::optional{take(*found, pc, plain)} : std::nullopt;
}

// The decoders drop an entry that has misled fetch.
Phantom ThreadPredictor::take(const Entry& entry, VirtAddr pc, Key key) {
    const Phantom phantom{{entry.kind(), pc, target_of(entry, pc)}, entry};
    core_.btb_.erase(key);
    return phantom;
}

std::optional<Phantom> ThreadPredictor::find_phantom(VirtAddr from, VirtAddr end) {
    const VirtAddr page = from & ~page_mask;
    BtbMarks& marks = *core_.marks_;
    for (std::optional<VirtAddr> pc; from - page < page_size && (pc = marks.first(from, end));) {
        if (const auto phantom = take_entry(*pc)) return phantom;
        marks.note_stale(core_.btb_);
        from = *pc + 1;
    }
    return std::nullopt;
}

void ThreadPredictor::confuse(const Entry& entry, const Query& query, Prediction& prediction) {
    prediction.confused = true;
    confusion_ = take(entry, query.pc, core_.shaped(query, core_.btb_key_(query.pc)));
}

// The policies judge the entry as that of the branch which it stands for.
Prediction ThreadPredictor::predict_phantom(const Phantom& phantom) {
    const auto& [branch, entry] = phantom;
    Prediction prediction;
    prediction.phantom = true;
    prediction.source = Structure::Btb;
    Query query{Structure::Btb, branch.kind, branch.pc, domain_};
    last_entry_ = entry;
    if (branch.kind == BranchKind::Return) {
        query.structure = prediction.source = Structure::Rsb;
        last_entry_ = rsb_.top();
    }
    const bool has_target =
        branch.kind == BranchKind::Return ? last_entry_.valid() : entry.has_target();
    prediction.made = has_target && allowed(query, prediction);
    prediction.target = target_of(last_entry_, branch.pc);
    if (prediction.made && branch.kind == BranchKind::Conditional) {
        const Entry in_btb = last_entry_;
        settle_history();
        prediction.made = guess_taken(branch, prediction).taken;
        last_entry_ = in_btb;
    }
    phantoms_ += prediction.made;
    return prediction;
}

void ThreadPredictor::enter_phantom(const Branch& branch) {
    if (branch.kind == BranchKind::Return) rsb_.pop();
    if (!x86::is_call(branch.kind)) return;
    push_return(branch, true);
    if (keeps_phantom_calls_) phantom_calls_.push_back(branch);
}

void ThreadPredictor::push_phantom_calls() {
    for (const Branch& call : std::exchange(phantom_calls_, {})) push_return(call, false);
}

// Only a branch for which the BTB has nothing of its own is taken for its neighbour.
bool ThreadPredictor::lacks_own_entry(const Branch& branch) {
    if (branch.kind == BranchKind::Return) return !knows(branch);
    const Query query{Structure::Btb, branch.kind, branch.pc, domain_};
    const Entry* own = core_.btb_.peek(core_.shaped(query, core_.btb_key_(branch.pc)));
    return !own || !own->valid() || !own->indirect;
}

void ThreadPredictor::take_from_upper_half(const Branch& branch, Prediction& prediction) {
    constexpr u64 half = line_size / 2;
    if (branch.pc & half || !lacks_own_entry(branch)) return;
    const Query query{Structure::Btb, branch.kind, branch.pc, domain_};
    const Entry* found = core_.btb_.peek(core_.shaped(query, core_.btb_key_(branch.pc + half)));
    if (!found || !found->valid() || !found->has_target()) return;
    const Entry earlier = std::exchange(last_entry_, *found);
    if (!allowed(query, prediction)) {
        if (prediction.made) last_entry_ = earlier;
        return;
    }
    ++half_line_targets_;
    prediction.target = target_of(last_entry_, branch.pc);
    prediction.source = Structure::Btb;
    prediction.made = true;
    prediction.from_decode = prediction.overrides = prediction.settled = false;
}

} // namespace wp::pred
