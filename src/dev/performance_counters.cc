#include "dev/performance_counters.hh"

#include <map>

namespace wp {

namespace {

constexpr u32 intel_counters = 0xc1, intel_selectors = 0x186, fixed_counters = 0x309,
              fixed_control = 0x38d, global_status = 0x38e, global_control = 0x38f,
              overflow_control = 0x390, amd_pairs = 0xc0010200;
constexpr u64 counts_user = bit(16), counts_kernel = bit(17), counts = bit(22);
// An edge, a threshold or its inverse makes another event of it.
constexpr u64 modifiers = bit(18) | bit(23) | 0xff000000;

constexpr const char *cycles = "numCycles", *instructions = "commitStats0.numInsts",
                     *branches = "branchPred.committed_0::",
                     *mispredictions = "branchPred.mispredicted_0::",
                     *data_misses = "dcache.overallMisses::",
                     *code_misses = "icache.overallMisses::";

// By unit mask and event number. docs/guest.md lists them.
const std::map<u64, const char*> intel_events = {{0x003c, cycles},
                                                 {0x00c0, instructions},
                                                 {0x00c4, branches},
                                                 {0x00c5, mispredictions},
                                                 {0x4f2e, "l3.overallAccesses::"},
                                                 {0x412e, "l3.overallMisses::"},
                                                 {0x0151, data_misses},
                                                 {0x0280, code_misses},
                                                 {0x0283, code_misses}};
const std::map<u64, const char*> amd_events = {{0x0076, cycles},
                                               {0x00c0, instructions},
                                               {0x00c2, branches},
                                               {0x00c3, mispredictions},
                                               {0xff60, "l2cache.overallAccesses::"},
                                               {0x077d, "l2cache.overallAccesses::"},
                                               {0x0964, "l2cache.overallMisses::"},
                                               {0x077e, "l2cache.overallMisses::"},
                                               {0xc860, data_misses},
                                               {0x0141, data_misses},
                                               {0x0081, code_misses}};

// Linux takes it for granted that a part with counters has these: the filters of some events, and
// the record of the last branches. Here they stay zero.
bool is_idle(u32 number) {
    constexpr std::pair<u32, u32> ranges[] = {{0x1a6, 0x1a7}, {0x1c8, 0x1c9}, {0x3f6, 0x3f7},
                                              {0x680, 0x69f}, {0x6c0, 0x6df}, {0xdc0, 0xddf}};
    return std::ranges::any_of(
        ranges, [number](auto range) { return range.first <= number && number <= range.second; });
}

unsigned general_counters(const x86::Identity& identity) {
    if (identity.amd) return identity.cpuid(0x80000001, 0, 0)[2] & bit(23) ? 6 : 0;
    return std::min(identity.cpuid(0xa, 0, 0)[0] >> 8 & 0xff, 6U);
}

} // namespace

PerformanceCounters::PerformanceCounters(const Params& params, const x86::Identity& identity,
                                         StatGroup stats)
    : amd_(identity.amd), general_(general_counters(identity)), stats_(std::move(stats)),
      tsc_(params["clock.core_hz"], params["clock.tsc_hz"]) {
    registers_.enabled = low_bits(general_);
}

u64 PerformanceCounters::total(const Source& source) const {
    return source.in_ticks ? tsc_.ticks_at(source.statistic.value()) : source.statistic.value();
}

void PerformanceCounters::begin(bool user, bool detailed) {
    user_ = user;
    detailed_ = detailed;
    for (Source& source : sources_) source.last = total(source);
}

void PerformanceCounters::settle() {
    for (unsigned n = 0; n < sources_.size(); ++n) {
        Source& source = sources_[n];
        const u64 before = std::exchange(source.last, total(source));
        if (!(user_ ? source.in_user : source.in_kernel)) continue;
        went_blind_ |= source.statistic.terms.empty() || (source.needs_detail && !detailed_);
        const u64 sum = registers_.values[n] + (source.last - before);
        if (sum >> bits) registers_.overflowed |= bit(n < most_general ? n : n - most_general + 32);
        registers_.values[n] = sum & low_bits(bits);
    }
}

void PerformanceCounters::connect() {
    const auto source = [&](const char* name, bool in_kernel, bool in_user) {
        return Source{name ? stats_.sum_of(name) : StatEntry{}, in_kernel, in_user,
                      name != cycles && name != instructions};
    };
    sources_ = {};
    for (unsigned n = 0; n < general_; ++n) {
        const u64 selector = registers_.selectors[n];
        if (!(selector & counts && registers_.enabled & bit(n))) continue;
        const auto& events = amd_ ? amd_events : intel_events;
        const auto found = events.find(selector & (0xffff | modifiers | u64{15} << 32));
        sources_[n] = source(found == events.end() ? nullptr : found->second,
                             selector & counts_kernel, selector & counts_user);
    }
    for (unsigned n = 0; n < fixed; ++n) {
        const u64 rings = registers_.fixed_control >> 4 * n;
        if (!(rings & 3 && registers_.enabled & bit(32 + n))) continue;
        sources_[most_general + n] = source(n == 0 ? instructions : cycles, rings & 1, rings & 2);
        sources_[most_general + n].in_ticks = n == 2;
    }
    active_ =
        std::ranges::any_of(sources_, [](const Source& s) { return s.in_kernel || s.in_user; });
    // Only the kernel can start a counter. The next step tells the timing.
    begin(false, true);
}

u64* PerformanceCounters::register_at(u32 number) {
    if (amd_) {
        const u32 n = (number - amd_pairs) / 2;
        if (n >= general_) return nullptr;
        return number % 2 ? &registers_.values[n] : &registers_.selectors[n];
    }
    if (!general_) return nullptr;
    if (number - intel_counters < general_) return &registers_.values[number - intel_counters];
    if (number - intel_selectors < general_) return &registers_.selectors[number - intel_selectors];
    if (number - fixed_counters < fixed)
        return &registers_.values[most_general + number - fixed_counters];
    return number == fixed_control    ? &registers_.fixed_control
           : number == global_control ? &registers_.enabled
                                      : nullptr;
}

std::optional<u64> PerformanceCounters::read_msr(u32 number) {
    if (const u64* value = register_at(number)) return settle(), *value;
    if (amd_ || !general_) return std::nullopt;
    if (number == global_status) return settle(), registers_.overflowed;
    return number == overflow_control || is_idle(number) ? std::optional<u64>{0} : std::nullopt;
}

bool PerformanceCounters::write_msr(u32 number, u64 value) {
    u64* const target = register_at(number);
    if (!target) {
        if (amd_ || !general_) return false;
        if (number == overflow_control) registers_.overflowed &= ~value;
        return number == overflow_control || is_idle(number);
    }
    settle();
    const bool is_count = target <= &registers_.values.back();
    if (number - intel_counters < general_) value = static_cast<u64>(static_cast<i32>(value));
    *target = is_count ? value & low_bits(bits) : value;
    if (is_count) return true;
    connect();
    return true;
}

std::optional<u64> PerformanceCounters::read(u32 index) {
    const u32 fixed_index = index - (1U << 30);
    settle();
    if (index < general_) return registers_.values[index];
    if (!amd_ && general_ && fixed_index < fixed)
        return registers_.values[most_general + fixed_index];
    return std::nullopt;
}

void PerformanceCounters::serialize(const Archive& archive) {
    archive.newer_field("performance_counters", registers_);
    if (archive.restoring()) connect();
}

} // namespace wp
