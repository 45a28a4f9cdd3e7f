#include "mem/core_caches.hh"

namespace wp {

CoreCaches::CoreCaches(const Params& params, Uncore& uncore, const StatGroup& stats)
    : l1i_(params, "l1i", stats.child("icache")), l1d_(params, "l1d", stats.child("dcache")),
      l2_(params, "l2", stats.child("l2cache"), params.flag("l2.scatters_pages")), uncore_(uncore),
      fill_buffers_(params["core.fill_buffers"]), instruction_misses_(params["l1i.misses"]),
      l2_misses_(params["l2.misses"]), data_link_(params["l2.line_cycles"]),
      code_link_(params["l1i.line_cycles"]), l3_link_(params["l3.line_cycles"]),
      l1_streams_(params.count("prefetch.l1_lines")),
      l2_streams_(params.count("core.prefetch_lines")),
      fetches_pairs_(params.flag("prefetch.line_pairs")), stats_(stats) {
    uncore.attach(*this);
}

CoreCaches::Loaded CoreCaches::load_slowly(Cache::Line* line, u64 number, Cycle issued,
                                           Cycle squash) {
    // A request that is earlier in time than the one that fetched the line is the real first.
    if (line && issued + line->delay < line->arrives) {
        Cache::Line* below = l2_.peek(number);
        const Cycle there = below ? hasten_l2(*below, number, issued) : 0;
        line->arrives = std::min(line->arrives, std::max(issued + line->delay, there));
    }
    const Loaded loaded{line ? std::max(issued + l1d_.latency, line->arrives)
                             : miss(number, issued, squash, false),
                        !line || std::exchange(line->prefetched, false)};
    if (loaded.novel && loaded.ready < never) follow_stream(number, issued);
    return loaded;
}

Cycle CoreCaches::own_slowly(Cache::Line* line, u64 number, Cycle issued) {
    const bool novel = !line || std::exchange(line->prefetched, false);
    const Cycle owned = !line             ? miss(number, issued, never, true)
                        : line->exclusive ? std::max(issued, line->arrives)
                                          : from_l2(number, issued, true).arrives;
    if (line) line = l1d_.peek(number); // an inclusive L3 may have taken it meanwhile
    if (line) line->exclusive = line->dirty = true;
    if (novel) follow_stream(number, issued);
    return owned;
}

void CoreCaches::follow_stream(u64 number, Cycle issued) {
    l1_streams_.observe(number, [&](u64 next) { prefetch(PhysAddr{next * line_size}, issued); });
}

Cycle CoreCaches::miss(u64 number, Cycle issued, Cycle squash, bool write) {
    Cycle& buffer = fill_buffers_.best_for(issued);
    if (std::max(issued, buffer) >= squash) return never;
    const Cache::Line found = from_l2(number, data_link_.take(std::max(issued, buffer)), write);
    Cache::Line line = arriving(issued, found.arrives, found.exclusive);
    line.dirty = write;
    fill_l1d(number, line, issued);
    ++data_fills_;
    return buffer = line.arrives;
}

void CoreCaches::load_ahead(PhysAddr address, Cycle issued, Cycle squash) {
    ++hinted_accesses_;
    hinted_misses_ += !l1d_.peek(address.line());
    load(address, issued, squash);
}

void CoreCaches::prefetch(PhysAddr address, Cycle issued) {
    const u64 number = address.line();
    if (l1d_.peek(number)) return;
    Cycle& buffer = fill_buffers_.best_for(issued);
    if (buffer > issued) return prefetch_into_l2(number, issued);
    const Cache::Line found = from_l2(number, data_link_.take(issued), false);
    Cache::Line line = arriving(issued, buffer = found.arrives, found.exclusive);
    line.prefetched = true;
    fill_l1d(number, line, issued);
    ++l1_prefetches_;
}

void CoreCaches::fill_l1d(u64 number, const Cache::Line& line, Cycle now) {
    const Cache::Victim victim = l1d_.fill(number, line);
    if (!victim.dirty) return;
    if (Cache::Line* below = l2_.peek(victim.key))
        below->dirty = true;
    else
        fill_l2(victim.key, victim, now);
}

Cycle CoreCaches::fetch_miss(u64 number, Cycle issued, Cycle squash) {
    Cycle& buffer = instruction_misses_.best_for(issued);
    const Cycle start = std::max(issued, buffer);
    if (start >= squash) return never;
    buffer = from_l2(number, code_link_.take(start), false).arrives;
    const Cycle arrives = buffer - std::min(l1i_.latency, buffer - start);
    l1i_.fill(number, arriving(issued, arrives, false));
    return arrives;
}

Cycle CoreCaches::hasten_l2(Cache::Line& line, u64 number, Cycle issued) {
    if (issued + line.delay >= line.arrives) return line.arrives;
    const Cache::Line* below = uncore_.peek(number);
    const Cycle there = below ? std::min(below->arrives, issued + below->delay) : 0;
    return line.arrives = std::min(line.arrives, std::max(issued + line.delay, there));
}

Cache::Line CoreCaches::from_l2(u64 number, Cycle issued, bool write) {
    Cache::Line answer;
    Cache::Line* line = l2_.access_directly(number);
    if (line && (line->exclusive || !write)) {
        answer = arriving(issued, std::max(issued + l2_.latency, hasten_l2(*line, number, issued)),
                          line->exclusive);
    } else {
        if (line) l2_.evict(number);
        answer = from_uncore(number, issued, write);
        if (fetches_pairs_) prefetch_into_l2(number ^ 1, issued);
    }
    l2_streams_.observe(number, [&](u64 next) { prefetch_into_l2(next, issued); });
    return answer;
}

Cache::Line CoreCaches::from_uncore(u64 number, Cycle issued, bool write) {
    Cycle unlimited = 0;
    Cycle& buffer = l2_misses_.empty() ? unlimited : l2_misses_.best_for(issued);
    const Cache::Line line =
        uncore_.fetch(*this, number, l3_link_.take(std::max(issued, buffer)), write);
    buffer = line.arrives;
    fill_l2(number, line, issued);
    return line;
}

void CoreCaches::fill_l2(u64 number, const Cache::Line& line, Cycle now) {
    const Cache::Victim victim = l2_.fill(number, line);
    if (Cache::valid(victim) && (victim.dirty || uncore_.keeps_victims()))
        uncore_.accept(victim, now);
}

void CoreCaches::prefetch_into_l2(u64 number, Cycle issued) {
    if (l2_.peek(number)) return;
    from_uncore(number, issued, false);
    ++l2_prefetches_;
}

Cycle CoreCaches::write_around(PhysAddr address, Cycle issued) {
    uncore_.flush(address.line(), issued);
    if (std::ranges::find(combining_, address.line()) != combining_.end()) return issued;
    std::shift_right(combining_.begin(), combining_.end(), 1);
    combining_[0] = address.line();
    return uncore_.write_to_dram(issued);
}

std::optional<Cache::Line> CoreCaches::snoop(u64 number, bool invalidate) {
    std::optional<Cache::Line> held;
    for (Cache* cache : {&l1i_, &l2_, &l1d_}) {
        Cache::Line* line = cache->peek(number);
        if (!line) continue;
        const bool dirty = line->dirty || (held && held->dirty);
        held = *line;
        held->dirty = dirty;
        line->exclusive = false;
        if (invalidate) cache->evict(number);
    }
    return held;
}

void CoreCaches::serialize(const Archive& archive) {
    l1i_.serialize(archive.child("l1i"));
    l1d_.serialize(archive.child("l1d"));
    l2_.serialize(archive.child("l2"));
    fill_buffers_.serialize(archive, "fill_buffers");
    instruction_misses_.serialize(archive, "instruction_misses");
    l2_misses_.serialize(archive, "l2_misses");
    data_link_.serialize(archive, "data_link");
    code_link_.serialize(archive, "code_link");
    l3_link_.serialize(archive, "l3_link");
    l1_streams_.serialize(archive, "l1_streams");
    l2_streams_.serialize(archive, "l2_streams");
    archive.field("combining", combining_);
}

} // namespace wp
