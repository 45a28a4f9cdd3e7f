#include "mem/hierarchy.hh"

namespace wp {

namespace {
constexpr u32 lines_per_page = page_size / line_size;
}

Uncore::Uncore(const Params& params, const StatGroup& stats)
    : l3_(params, "l3", stats.child("l3")), present_(params["l3.size"] > 0),
      inclusive_(present_ && params.flag("l3.inclusive")), dram_latency_(params["dram.latency"]),
      dram_line_cycles_(params["dram.line_cycles"]), snoop_latency_(params["dram.snoop_latency"]),
      snoop_hits_(stats, "l3.snoopHits", "lines taken from another core") {}

Cycle Uncore::read_dram(Cycle issued) {
    constexpr Cycle width = 1024;
    for (Cycle start = issued / width * width;; start += width) {
        Window& window = dram_windows_[start / width % dram_windows_.size()];
        if (window.start != start) window = {start, 0};
        if (window.busy >= width) continue;
        window.busy += dram_line_cycles_;
        return std::max(issued, start) + dram_latency_;
    }
}

Cache::Line Uncore::fetch(const CoreCaches& asker, u32 number, Cycle issued, bool write) {
    Cache::Line answer{number, true, issued + l3_.latency};
    const Cache::Line* line = present_ ? l3_.access(number) : nullptr;
    if (line) answer.arrives = std::max(answer.arrives, line->arrives);
    bool on_chip = line != nullptr;
    for (CoreCaches* core : cores_) {
        if (core == &asker || (inclusive_ && !line)) continue;
        const Cache::Line theirs = core->snoop(number, write);
        if (!theirs.valid()) continue;
        answer.exclusive = write;
        if (on_chip && !write && !theirs.exclusive) continue;
        on_chip = true;
        ++snoop_hits_;
        answer.arrives = std::max(answer.arrives, issued + snoop_latency_);
    }
    if (!on_chip) answer.arrives = read_dram(issued);
    if (line || !present_) return answer;
    if (const Cache::Line victim = l3_.fill(answer); victim.valid() && inclusive_)
        for (CoreCaches* core : cores_) core->snoop(victim.number, true);
    return answer;
}

void Uncore::flush(u32 number) {
    l3_.evict(number);
    for (CoreCaches* core : cores_) core->snoop(number, true);
}

void Uncore::serialize(const Archive& archive) {
    l3_.serialize(archive, "l3");
    archive.field("dram_windows", dram_windows_);
}

CoreCaches::CoreCaches(const Params& params, Uncore& uncore, const StatGroup& stats)
    : l1i_(params, "l1i", stats.child("icache")), l1d_(params, "l1d", stats.child("dcache")),
      l2_(params, "l2", stats.child("l2cache")), uncore_(uncore),
      fill_buffers_(params["core.fill_buffers"]),
      prefetch_lines_(params.count("core.prefetch_lines")),
      data_fills_(stats, "dcache.fills", "lines brought into the L1D"),
      prefetches_(stats, "l2cache.prefetches", "lines requested by the stream prefetcher") {
    uncore.attach(*this);
}

Cycle CoreCaches::miss(u32 number, Cycle issued, Cycle squash, bool write) {
    // Of the buffers free by now take the last one freed, so that a chain of dependent misses
    // reuses one buffer and leaves the rest to younger loads that issue earlier.
    Cycle* buffer = fill_buffers_.data();
    for (Cycle& free_from : fill_buffers_) {
        const bool better =
            *buffer <= issued ? free_from <= issued && free_from > *buffer : free_from < *buffer;
        if (better) buffer = &free_from;
    }
    const Cycle start = std::max(issued, *buffer);
    if (start >= squash) return never;

    const Cache::Line line = from_l2(number, start, write);
    l1d_.fill(line);
    ++data_fills_;
    *buffer = line.arrives;
    return line.arrives;
}

Cycle CoreCaches::upgrade(u32 number, Cycle issued) {
    const Cycle owned = from_l2(number, issued, true).arrives;
    if (Cache::Line* line = l1d_.peek(number)) line->exclusive = true;
    return owned;
}

Cycle CoreCaches::fetch_miss(u32 number, Cycle issued) {
    Cache::Line line = from_l2(number, issued, false);
    line.arrives -= std::min(l1i_.latency, line.arrives - issued);
    l1i_.fill(line);
    return line.arrives;
}

Cache::Line CoreCaches::from_l2(u32 number, Cycle issued, bool write) {
    Cache::Line answer;
    const Cache::Line* line = l2_.access(number);
    if (line && (line->exclusive || !write)) {
        answer = {number, line->exclusive, std::max(issued + l2_.latency, line->arrives)};
    } else {
        if (line) l2_.evict(number);
        answer = uncore_.fetch(*this, number, issued, write);
        l2_.fill(answer);
    }
    prefetch(number, issued);
    return answer;
}

// Two L1 misses on neighbouring lines of a page start a stream into the L2. There is no stride
// prefetcher and none for the L1, so strided code runs too slowly.
void CoreCaches::prefetch(u32 number, Cycle issued) {
    const u32 page = number / lines_per_page;
    u32& last = last_miss_in_page_[page % last_miss_in_page_.size()];
    const u32 step = number - last;
    last = number;
    if (step != 1 && step != ~u32{0}) return;
    for (u32 ahead = 1; ahead <= prefetch_lines_; ++ahead) {
        const u32 next = number + ahead * step;
        if (next / lines_per_page != page) return;
        if (l2_.peek(next)) continue;
        l2_.fill(uncore_.fetch(*this, next, issued, false));
        ++prefetches_;
    }
}

Cache::Line CoreCaches::snoop(u32 number, bool invalidate) {
    Cache::Line held;
    for (Cache* cache : {&l1i_, &l2_, &l1d_}) {
        Cache::Line* line = cache->peek(number);
        if (!line) continue;
        held = *line;
        line->exclusive = false;
        if (invalidate) cache->evict(number);
    }
    return held;
}

void CoreCaches::serialize(const Archive& archive) {
    l1i_.serialize(archive, "l1i");
    l1d_.serialize(archive, "l1d");
    l2_.serialize(archive, "l2");
    archive.field("fill_buffers", fill_buffers_);
    archive.field("last_miss_in_page", last_miss_in_page_);
}

} // namespace wp
