#include "cpu/front_end.hh"

namespace wp {

namespace {
constexpr u32 fetch_port = 1 << 15;
// The queue of bytes before the decoders lasts about this long.
constexpr Fine byte_queue = fine(4);

// An entry that is full of micro-ops has room for only half of its constants.
u32 entry_bias(const Params& params) {
    constexpr u32 most = low_bits(Step::fill_bits - 1);
    const u32 uops = params.count("decode.entry_uops");
    const u32 constants =
        params["decode.entry_constants"] ? params.count("decode.entry_constants") : 8 * 64;
    return Step::filling(most - uops, less_by(most, constants),
                         less_by(most, 2 * uops + constants / 2));
}

} // namespace

FrontEnd::FrontEnd(const Params& params, Core& core, Translator& translator, unsigned thread,
                   const StatGroup& stats)
    : window_bits_(std::countr_zero(params["decode.window_bytes"])),
      entry_bias_(entry_bias(params)),
      entry_time_(share_of_cycle(params["decode.entries_at_once"])),
      // The rest of the penalty is the cycle in which the branch issues and the one it executes in.
      depth_(fine(params["core.mispredict_cycles"] - 2)),
      lead_(depth_ +
            params["core.fetch_queue_entries"] * share_of_cycle(params["core.rename_width"])),
      lookahead_(params["core.lookahead_cycles"]), miss_cycles_(params["btb.miss_cycles"]),
      return_miss_cycles_(std::max(miss_cycles_, params["btb.return_miss_cycles"])),
      override_cycles_{params["indirect.override_cycles"], params["direction.override_cycles"]},
      branches_at_once_(params.count("btb.branches_at_once")),
      start_cycles_(params["decode.start_cycles"]),
      decoded_branch_cycles_(params["decode.branch_cycles"]),
      miss_lines_(params.count("btb.miss_lines")), itlb_miss_cycles_(params["itlb.miss_cycles"]),
      call_cycles_(params["core.call_cycles"]), return_cycles_(params["core.return_cycles"]),
      loop_uops_(params.count("decode.loop_uops")), thread_(thread), core_(core),
      translator_(translator), stats_(stats) {}

void FrontEnd::begin_entry(const Step& step, Code code, Fine renamed, Cycle squash) {
    const VirtAddr address = code.page + step.end;
    const PhysAddr physical = code.physical(step);
    const bool jumped = at_.window == nowhere;
    const bool new_line = address >> line_bits != at_.line;
    at_.since_taken = jumped ? 0 : uops_since_taken();
    at_.looping &= at_.since_taken <= loop_uops_;
    at_.filled = entry_bias_ + (step.fills & ~Step::new_window);
    at_.window = address >> window_bits_;

    // A full queue between fetch and rename holds fetch back. Behind a fence on a wrong path, the
    // caller counts what the queue takes.
    if (whole(renamed) < never) at_.fetched = std::max(at_.fetched, less_by(renamed, lead_));
    if (!at_.decoding && !at_.looping) at_.fetched = std::max(at_.fetched, at_.next_entry);
    if (jumped || new_line) enter_line(address, physical, jumped, squash);
    if (now() < squash && !at_.looping)
        read_entry(physical + (1 - u64{step.length}), physical, jumped, new_line);
}

// Once in the decoders, fetch looks at the micro-op cache again only after a taken branch.
void FrontEnd::read_entry(PhysAddr start, PhysAddr physical, bool jumped, bool new_line) {
    const bool cached = core_.fetch_caches.holds_ops(physical.value() >> window_bits_, start);
    const bool was_decoding = at_.decoding;
    at_.decoding = !cached || (was_decoding && !jumped);
    if (!at_.decoding) {
        ++cached_entries_;
        at_.next_entry = at_.fetched + entry_time_;
        return;
    }
    if (!was_decoding) at_.fetched += fine(start_cycles_);
    const bool starts = jumped || !was_decoding;
    decoded_lines_ += starts || new_line;
    at_.bytes = starts ? at_.fetched : std::max(at_.bytes, less_by(at_.fetched, byte_queue));
}

// The line was asked for when the predictors named it.
void FrontEnd::enter_line(VirtAddr address, PhysAddr physical, bool jumped, Cycle squash) {
    at_.predicted = std::max(at_.predicted + !(jumped | at_.looping), less_by(now(), lookahead_));
    at_.branches = 0;
    Cycle there = at_.predicted;
    if (there >= squash) {
        at_.fetched = fine(never);
        return;
    }
    const u64 line = address >> line_bits;
    if ((at_.line ^ line) >= lines_per_page) {
        there = translator_.code(address, there, squash);
        at_.predicted += there > at_.predicted ? itlb_miss_cycles_ : 0;
    }
    if (at_.line != line)
        there = there < squash ? core_.caches.fetch(physical, there, squash) : never;
    at_.line = line;
    at_.physical = physical;
    if (core_.shared() && there < squash)
        there = core_.slots.take_fairly(std::max(there, now()), fetch_port, thread_);
    at_.fetched = std::max(at_.fetched, fine(there));
}

void FrontEnd::take_branch(const pred::Branch& branch, bool from_decode, Cycle overriding) {
    const bool repeats = std::exchange(at_.last_taken, branch.pc) == branch.pc;
    at_.looping = repeats && !from_decode && x86::is_direct(branch.kind) &&
                  uops_since_taken() <= loop_uops_ && loop_uops_;
    at_.window = nowhere;
    if (at_.looping) {
        at_.decoding = false;
        at_.fetched = std::max(at_.fetched, at_.next_entry);
        at_.next_entry = at_.fetched + fine(1);
        at_.predicted = now();
        return;
    }

    const bool returns = branch.kind == x86::BranchKind::Return;
    const Cycle cycles = std::max(core_.fetch_caches.taken_branch_cycles(branch.pc),
                                  x86::is_call(branch.kind) ? call_cycles_
                                  : returns                 ? return_cycles_
                                                            : 0);
    if (from_decode) run_on();
    const Cycle last = whole(at_.fetched - 1);
    at_.predicted = from_decode ? last + (returns ? return_miss_cycles_ : miss_cycles_)
                                : at_.predicted + std::max(cycles, 1 + overriding);
    const Cycle bubble = at_.decoding ? std::max<Cycle>(decoded_branch_cycles_, 1) : 1;
    at_.fetched = fine(std::max(last + bubble, at_.predicted));
}

void FrontEnd::run_on() {
    const u64 left = (page_size - 1 - at_.physical.offset()) / line_size;
    for (u64 n = 1; n <= std::min<u64>(miss_lines_, left); ++n)
        core_.caches.fetch(at_.physical + n * line_size, at_.predicted + n, now() + miss_cycles_);
}

void FrontEnd::redirect(Cycle cycle) { at_ = {.fetched = fine(cycle), .predicted = cycle}; }

} // namespace wp
