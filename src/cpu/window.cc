#include "cpu/window.hh"

namespace wp {

Window::Window(const Params& params, Core& core, unsigned thread)
    : rename_slots_(static_cast<u32>(low_bits(params.count("core.rename_width")))),
      thread_(thread), limits_{limits_for(params, 1), limits_for(params, 2)}, core_(core),
      entries_(std::bit_ceil(params.count("core.rob_entries") + 2)) {}

// Siblings split everything evenly. Hardware lets one take more of the schedulers and registers.
Window::Limits Window::limits_for(const Params& params, unsigned threads) {
    const auto share = [&](const char* key, u64 unlimited) {
        const u64 entries = params[std::string{"core."} + key];
        return entries ? (entries + threads - 1) / threads : unlimited;
    };
    Limits limits;
    unsigned lane = 0;
    for (const char* key : {"rob_entries", "integer_registers", "vector_registers",
                            "flag_registers", "load_queue_entries", "branch_entries"})
        limits.held[lane++] = static_cast<u16>(share(key, 0x7fff));
    constexpr u64 most = low_bits(scheduler_bits - 1);
    const auto limit = [&](Scheduler which, unsigned offset, u64 entries) {
        limits.bias |= (most - entries) << scheduler_bits * (static_cast<unsigned>(which) + offset);
    };
    const unsigned parts = params.flag("core.steers") ? 4 : 1;
    for (unsigned part = 0; part < parts; ++part)
        limit(Scheduler::Integer, part,
              (share("scheduler_entries", most) + parts - 1 - part) / parts);
    limit(Scheduler::Vector, 0, share("vector_scheduler_entries", most));
    limit(Scheduler::Memory, 0, share("memory_scheduler_entries", most));
    return limits;
}

// Instructions retire in order, so this is a binary search. While the window stays full, only the
// first few can have.
void Window::free_retired() {
    constexpr u32 few = 7;
    u32 oldest = at_.oldest, left = at_.next - oldest;
    if (left > few && entries_[oldest + few].done + fine(1) > at_.renamed) left = few;
    while (left != 0) {
        const u32 half = (left + 1) / 2;
        oldest += entries_[oldest + half - 1].done + fine(1) <= at_.renamed ? half : 0;
        left -= half;
    }
    if (std::exchange(at_.oldest, oldest) != oldest) at_.freed = entries_[oldest - 1].taken;
}

// Takes back what generated code has freed for an instruction that then did not enter.
void Window::unfree() {
    while (at_.next - at_.oldest < entries_.mask() &&
           entries_[at_.oldest - 1].done + fine(1) > at_.renamed)
        at_.freed = entries_[--at_.oldest - 1].taken;
}

// When there is room for an instruction. What retires only by then is not freed yet.
Fine Window::wait_for_retirement(Counts needs, Counts limits) {
    free_retired();
    Fine time = 0;
    Counts freed = at_.freed;
    for (u32 oldest = at_.oldest; exceeds(at_.taken + needs - freed, limits); ++oldest) {
        // An instruction that needs more than there is goes in alone.
        if (oldest == at_.next) return host::any(at_.taken != freed) ? fine(never) : time;
        time = entries_[oldest].done + fine(1);
        freed = entries_[oldest].taken;
    }
    return time;
}

Fine Window::wait_for_scheduler(u64 wanted, Fine time, Cycle squash) {
    if (whole(time) >= squash) return time;
    const Cycle now = whole(time);
    Cycle cycle = std::max(counted_until_, less_by(now + 1, issues_.size()));
    u64 waiting = waiting_;
    const auto count = [&] { waiting -= std::exchange(issues_[cycle++ % issues_.size()], 0); };
    while (cycle <= now) count();
    for (const Cycle last = std::min(squash, cycle + issues_.size());
         (waiting + wanted) & overflow && cycle < last;)
        count(), time = fine(cycle - 1);
    waiting_ = waiting;
    counted_until_ = cycle;
    return cycle >= squash && (waiting + wanted) & overflow ? fine(never) : time;
}

Fine Window::share_rename(const Step& step, Fine time, Cycle squash) {
    for (unsigned slot = 0; slot < step.cached_slots() && whole(time) < squash; ++slot)
        time = std::max(time, fine(core_.slots.take_fairly(whole(time), rename_slots_, thread_)));
    return time;
}

void Window::serialize(const Archive& archive) {
    archive.field("position", at_);
    archive.field("retired", retired_);
    archive.field("waiting", waiting_);
    archive.field("counted_until", counted_until_);
    archive.bytes("entries", entries_.data(), entries_.bytes());
    archive.field("issues", issues_);
    archive.require(at_.next - at_.oldest <= entries_.mask(), "position");
}

} // namespace wp
