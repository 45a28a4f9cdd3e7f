#include "cpu/load_store_unit.hh"

namespace wp {

namespace {

// ENTER makes the most, apart from strings, which wait for room as they go.
constexpr u64 most_stores_of_an_instruction = 40;

u32 vector_load_ports(const Params& params) {
    const u32 both = params.count("core.vector_load_ports") & params.count("core.load_ports");
    return both ? both : params.count("core.load_ports");
}

} // namespace

LoadStoreUnit::LoadStoreUnit(const Params& params, Core& core, Translator& translator,
                             const x86::SystemState& system, const x86::IntegerRegisters& registers,
                             unsigned thread, const StatGroup& stats)
    : capacity_{params.count("core.store_queue_entries"),
                (params.count("core.store_queue_entries") + 1) / 2},
      load_ports_{params.count("core.load_ports"), vector_load_ports(params)},
      address_ports_(params.count("core.store_address_ports")),
      unindexed_ports_(params.count("core.unindexed_ports")),
      store_ports_(params.count("core.store_ports")), thread_(thread),
      renamed_stores_(params.count("core.renamed_stores")),
      forward_cycles_(params["core.forward_cycles"]),
      vector_forward_cycles_(params["core.vector_forward_cycles"]),
      blocked_cycles_(params["core.blocked_forward_cycles"]),
      page_alias_cycles_(params["core.page_alias_cycles"]),
      forward_ports_(params.count("core.forward_ports")),
      split_load_cycles_(params["core.split_load_cycles"]),
      split_store_cycles_(params["core.split_store_cycles"]),
      odd_split_store_cycles_(params["core.odd_split_store_cycles"]),
      page_split_store_cycles_(params["core.page_split_store_cycles"]),
      store_wait_cycles_(params["core.store_wait_cycles"]),
      waits_only_from_match_(params.flag("core.waits_only_from_match")),
      fetches_early_(params.flag("core.stores_fetch_early")),
      store_boundary_(params["core.store_boundary_bytes"]),
      commit_step_(share_of_cycle(params["core.store_commit_width"])),
      device_cycles_(params["dram.latency"]), flush_hit_cycles_(params["core.flush_hit_cycles"]),
      prefetches_across_pages_(params.flag("prefetch.crosses_pages")), core_(core),
      translator_(translator), system_(system), registers_(registers),
      stores_(std::bit_ceil(2 * (capacity_[0] + most_stores_of_an_instruction))),
      more_replaced_(stores_.size()), mask_(static_cast<u32>(stores_.size() - 1)), aliases_(params),
      pairs_(params.count("core.renamed_pairs")), stats_(stats) {}

// Of the stores that are still in the queue at `cycle`.
inline LoadStoreUnit::Match LoadStoreUnit::youngest_overlapping(const Effect& effect, Cycle cycle) {
    const auto oldest = static_cast<i32>(capacity_[0]);
    Match match;
    i32 age = oldest + 1;
    for (u64 number = first_word(effect); number <= last_word(effect); ++number)
        if (word(number).queued_until > cycle)
            age = std::min(age, static_cast<i32>(at_.next - word(number).youngest));
    for (age = std::max(age, 1); age <= oldest; ++age) {
        Store& store = stores_[(at_.next - static_cast<u32>(age)) & mask_];
        if (store.committed <= cycle) break;
        if (!store.overlaps(effect.physical, effect.bytes, page_mask) || store.passed) continue;
        if (store.overlaps(effect.physical, effect.bytes)) return {&store, match.aliased_until};
        match.aliased_until = std::max(match.aliased_until, store.committed);
    }
    return match;
}

// Rename follows the stack by itself, and learns a few other pairs of a store and a load.
inline bool LoadStoreUnit::renames(const Request& request, const Store& older, bool learns) {
    const u32 age = (at_.next - static_cast<u32>(&older - stores_.data())) & mask_;
    if (age > renamed_stores_ || system_.store_bypass_disabled()) return false;
    const Effect& load = request.effect;
    const bool possible = request.step.flags & Step::Renames && !older.floats &&
                          older.physical == load.physical && load.bytes >= 4 &&
                          load.bytes <= older.bytes && older.bytes <= 8;
    const bool tracked = request.step.base != Step::Base::Other &&
                         older.base != Step::Base::Other &&
                         (request.step.base == Step::Base::Stack ||
                          load.address - registers_[x86::Rsp] + page_size < 2 * page_size);
    if (tracked) return possible;
    if (!possible) return false;
    // Rename knows only the last time that the store ran.
    const auto has_its_pc = [&](u32 back) {
        return stores_[(at_.next - back) & mask_].pc == older.pc;
    };
    for (u32 back = 1; back < age; ++back)
        if (has_its_pc(back)) return false;
    u32 back = age + 1;
    while (back <= renamed_stores_ && !has_its_pc(back)) ++back;
    return pairs_.expects(request.pc, at_.next - age,
                          back <= renamed_stores_ ? std::optional{at_.next - back} : std::nullopt,
                          learns);
}

// When the addresses of this store and of all younger ones are known.
Cycle LoadStoreUnit::known_from(const Store& older) const {
    Cycle known = older.address_known;
    for (u32 number = at_.next - 1; &stores_[number & mask_] != &older; --number)
        known = std::max(known, stores_[number & mask_].address_known);
    return known;
}

template <bool Transient, bool Shared>
LoadStoreUnit::Loaded LoadStoreUnit::load_among_stores(const Request& request, Cycle start,
                                                       Cycle squash) {
    const Effect& effect = request.effect;
    const auto [older, aliased_until] = youngest_overlapping(effect, request.earliest);
    const bool renamed = older && renames(request, *older, !Transient);
    if (start + 1 < at_.addresses_known && !renamed) {
        const bool aliased = older && older->address_known > start + 1;
        const bool disabled =
            system_.store_bypass_disabled() || aliases_.kind == AliasPredictor::Kind::Never;
        if (disabled || aliases_.holds_back(request.pc, aliased, !Transient)) {
            const Cycle known = older && waits_only_from_match_ && !disabled ? known_from(*older)
                                                                             : at_.addresses_known;
            if (known > start + 1) start = known + store_wait_cycles_;
        } else if (aliased && aliases_.kind == AliasPredictor::Kind::Predicted &&
                   older->bytes <= Effect::most_bytes && older->target == Effect::Target::Memory) {
            return {.passed = start < squash ? older : nullptr};
        }
    }
    if (older) start = std::max(start, older->address_known - 1);

    // The queue compares offsets first, and the load goes round again once the pages differ.
    if (start < aliased_until && !renamed) start += page_alias_cycles_;
    if (forward_ports_ && older && !(request.step.flags & Step::Modifies) &&
        start < std::min(squash, older->committed) && !std::exchange(older->served, true))
        start = book<Shared>(core_.ports, start, forward_ports_, thread_);

    const Loaded load = issue_load<Transient, Shared>(request, start, squash);
    const Cycle translated = load.done;
    if (renamed) {
        ++renamed_;
        return {load.issued, std::max(request.earliest, older->data_ready),
                translated + core_.caches.l1d_latency()};
    }
    if (!older || (Transient && translated >= squash))
        return read_cache<Transient>(request, load.issued, translated, squash);

    const u64 offset = effect.physical.value() - older->physical.value();
    const bool contained = offset < older->bytes && offset + effect.bytes <= older->bytes;
    if (!contained && older->committed + blocked_cycles_ > translated) {
        ++blocked_;
        return read_cache<Transient>(request, load.issued, older->committed + blocked_cycles_,
                                     squash);
    }
    if (older->committed <= translated)
        return read_cache<Transient>(request, load.issued, translated, squash);
    ++forwarded_;
    const bool floats = older->floats || request.step.flags & Step::Floats;
    const Cycle value =
        std::max(translated + core_.caches.l1d_latency() + request.step.load_delay,
                 older->data_ready + forward_cycles_ + (floats ? vector_forward_cycles_ : 0));
    return {load.issued, value, value};
}

#define WP_INSTANCE(transient, shared)                                                             \
    template LoadStoreUnit::Loaded LoadStoreUnit::load_among_stores<transient, shared>(            \
        const Request&, Cycle, Cycle);
WP_INSTANCE(false, false)
WP_INSTANCE(false, true)
WP_INSTANCE(true, false)
WP_INSTANCE(true, true)

Cycle LoadStoreUnit::read_unusually(const Effect& effect, Cycle translated, Cycle squash) {
    CoreCaches& caches = core_.caches;
    if (effect.target == Effect::Target::Device) return translated + device_cycles_;
    // A load that is going to fault asks nothing of the L2.
    if (effect.target == Effect::Target::Forbidden)
        return caches.in_l1d(effect.physical, translated) ? translated + caches.l1d_latency()
                                                          : never;

    ++split_;
    core_.ports.take(translated, load_ports_[0]);
    const Cycle first = caches.load(effect.physical, translated, squash).ready;
    const Cycle second =
        caches.load(effect.physical + (effect.bytes - 1U), translated, squash).ready;
    return std::max(first, second) + split_load_cycles_;
}

void LoadStoreUnit::prefetch_strides(const Effect& effect, VirtAddr pc, Cycle now) {
    core_.strides.observe(pc, effect.address, [&](VirtAddr next) {
        if ((next ^ effect.address) < page_size)
            return core_.caches.prefetch(effect.physical + (next - effect.address), now);
        if (const auto physical =
                prefetches_across_pages_ ? translator_.readable(next) : std::nullopt)
            core_.caches.prefetch(*physical, translator_.data(next, now, never - 1));
    });
}

// How long after the store before it a store can be written.
inline Fine LoadStoreUnit::commit_time(const Store& store, const Store& before) {
    if (store.bytes > Effect::most_bytes) return fine(1);
    if (store.continues) [[unlikely]] {
        ++split_;
        return fine(1 + page_split_store_cycles_);
    }
    if (crosses(store.physical, store.bytes, store_boundary_)) [[unlikely]] {
        ++split_;
        return fine(1 + std::max(split_store_cycles_,
                                 store.physical.value() % 4 ? odd_split_store_cycles_ : 0));
    }
    return (store.physical.value() ^ before.physical.value()) < store_boundary_ ? commit_step_
                                                                                : fine(1);
}

void LoadStoreUnit::commit_next(Cycle retired, bool around_caches) {
    const Store& before = stores_[(uncommitted_ - 1) & mask_];
    Store& store = stores_[uncommitted_++ & mask_];
    Cycle owned = retired;
    if (store.target != Effect::Target::Memory) [[unlikely]] {
        owned += device_cycles_;
    } else if (around_caches) [[unlikely]] {
        const Cycle sent = core_.caches.write_around(store.physical, retired);
        posted_ = std::max(posted_, sent + device_cycles_);
        owned = std::max(owned, less_by(sent, device_cycles_));
    } else {
        const Cycle asked = fetches_early_ ? store.address_known - 1 + store.translation : retired;
        owned = std::max(owned, core_.caches.own(store.physical, asked));
        if (crosses(store.physical, store.bytes, line_size)) [[unlikely]]
            owned = std::max(owned, core_.caches.own(store.physical + (store.bytes - 1U), asked));
    }
    committed_ = std::max(committed_ + commit_time(store, before), fine(owned + 1));
    store.committed = rounded_up(committed_);
    // A younger store of the same instruction commits next, and before any load looks.
    for (u64 number = first_word(store); number <= last_word(store); ++number)
        word(number).queued_until = store.committed;
}

Cycle LoadStoreUnit::hint(const Request& request, const FormTiming* flush, Cycle squash) {
    const Effect& effect = request.effect;
    const Loaded load = squash < never
                            ? issue_load<true, false>(request, request.address_ready, squash)
                            : issue_load<false, false>(request, request.address_ready, squash);
    const Cycle translated = load.done;
    if (translated >= squash) return never;
    if (effect.target != Effect::Target::Memory) return translated;
    if (!flush) {
        core_.caches.load_ahead(effect.physical, translated, squash);
    } else if (squash >= never) {
        const Cycle extra = core_.caches.flush(effect.physical, translated) ? flush_hit_cycles_ : 0;
        posted_ = std::max(drained() + whole(flush->interval), translated + flush->latency + extra);
    }
    return translated;
}

bool LoadStoreUnit::written_since(const Store& store, PhysAddr byte) const {
    for (u32 number = at_.next - 1;; --number) {
        const Store& younger = stores_[number & mask_];
        if (&younger == &store) return false;
        if (!younger.passed && younger.overlaps(byte, 1)) return true;
    }
}

void LoadStoreUnit::serialize(const Archive& archive) {
    archive.field("position", at_);
    archive.field("committed", committed_);
    archive.field("posted", posted_);
    archive.field("stores", stores_);
    archive.newer_field("more_replaced", more_replaced_);
    archive.field("words", words_);
    aliases_.serialize(archive.child("aliases"));
    pairs_.serialize(archive.child("pairs"));
    uncommitted_ = at_.next;
    for (Store& store : stores_) store.passed = false;
    at_.passed = 0;
}

} // namespace wp
