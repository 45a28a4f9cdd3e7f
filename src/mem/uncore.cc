#include "mem/uncore.hh"

namespace wp {

Uncore::Uncore(const Params& params, const StatGroup& stats)
    : l3_(params, "l3", stats.child("l3")), l3_pages_(params["l3.size"] / page_size),
      present_(params["l3.size"] > 0),
      victim_(present_ && params.flag("l3.victim") && !params.flag("l3.inclusive")),
      inclusive_(present_ && params.flag("l3.inclusive")), dram_latency_(params["dram.latency"]),
      snoop_latency_(params["dram.snoop_latency"]), dram_(params["dram.line_cycles"]),
      stats_(stats) {}

Cache::Line Uncore::fetch(const Snooper& asker, u64 number, Cycle issued, bool write) {
    Cycle arrives = issued + l3_.latency;
    bool exclusive = true, dirty = false;
    const Cache::Line* line = present_ ? l3_.access_directly(number) : nullptr;
    if (line) arrives = std::max(arrives, std::min(line->arrives, issued + line->delay));
    bool on_chip = line != nullptr;
    for (Snooper* core : cores_) {
        if (core == &asker || (inclusive_ && !line)) continue;
        const auto theirs = core->snoop(number, write);
        if (!theirs) continue;
        exclusive = write;
        dirty |= write && theirs->dirty;
        if (on_chip && !write && !theirs->exclusive) continue;
        on_chip = true;
        ++snoop_hits_;
        arrives = std::max(arrives, issued + snoop_latency_);
    }
    if (!on_chip) {
        ++dram_reads_;
        arrives = dram_.take(issued) + dram_latency_;
    }
    Cache::Line answer = arriving(issued, arrives, exclusive);
    if (victim_ && line && exclusive) {
        dirty |= line->dirty;
        l3_.evict(number);
    } else if (present_ && !victim_ && !line) {
        fill(number, answer, issued);
    }
    answer.dirty = dirty;
    return answer;
}

void Uncore::fill(u64 number, const Cache::Line& line, Cycle now) {
    Cache::Victim victim = l3_.fill(number, line);
    if (!Cache::valid(victim)) return;
    for (Snooper* core : cores_)
        if (const auto theirs = inclusive_ ? core->snoop(victim.key, true) : std::nullopt)
            victim.dirty |= theirs->dirty;
    if (victim.dirty) write_to_dram(now);
}

void Uncore::accept(const Cache::Victim& victim, Cycle now) {
    if (!present_)
        write_to_dram(now);
    else if (Cache::Line* line = l3_.peek(victim.key))
        line->dirty |= victim.dirty;
    else
        fill(victim.key, victim, now);
}

bool Uncore::flush(u64 number, Cycle now) {
    const Cache::Line* own = peek(number);
    bool cached = own, dirty = own && own->dirty;
    if (own) l3_.evict(number);
    for (Snooper* core : cores_)
        if (const auto theirs = core->snoop(number, true)) {
            cached = true;
            dirty |= theirs->dirty;
        }
    if (dirty) write_to_dram(now);
    return cached;
}

Cycle Uncore::write_to_dram(Cycle now) {
    ++dram_writes_;
    return dram_.take(now);
}

// Whole pages come in. So lines that were never touched hit, which is too quick, and they crowd out
// older lines that were touched, which is too slow.
void Uncore::assume_recent_pages(const Ram& ram, Cycle now) {
    for (const PhysAddr page : ram.recent_pages(l3_pages_))
        for (u64 number = page.line(); number < page.line() + lines_per_page; ++number)
            if (!l3_.access(number)) fill(number, arriving(now, now, true), now);
}

void Uncore::serialize(const Archive& archive) {
    l3_.serialize(archive.child("l3"));
    dram_.serialize(archive, "dram");
}

} // namespace wp
