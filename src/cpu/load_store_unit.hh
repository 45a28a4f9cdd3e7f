#pragma once

#include "arch/x86/effects.hh"
#include "cpu/alias_predictor.hh"
#include "cpu/translator.hh"
#include "cpu/uops/step.hh"

namespace wp {

// One thread's loads and stores. Its store queue knows each store's physical bytes, and what they
// held before. Renaming, forwarding, blocked forwarding and bypass all go by that.
class LoadStoreUnit {
public:
    using Effect = x86::Effect;

    // All that a wrong path moves forward, and that a squash puts back.
    struct Mark {
        Cycle addresses_known = 0; // of all stores so far
        Cycle loads_from = 0;
        u32 next = 0; // stores are numbered as they come
        u32 passed = 0;
    };

    struct Store {
        PhysAddr physical;
        Cycle address_known = 0;
        Cycle data_ready = 0;
        Cycle committed = 0;  // to the cache
        u8 replaced[16] = {}; // see replaced_byte()
        u32 pc = 0;           // its low bits
        u16 translation = 0;  // its cycles
        Step::Base base = Step::Base::Other;
        u8 bytes = 0;
        Effect::Target target = Effect::Target::Memory;
        bool floats = false;
        bool continues = false; // see Effect
        bool passed = false;    // the running wrong path goes on as if it had not happened
        bool served = false;    // a load has taken its data

        auto bools() const { return std::tie(floats, continues, passed, served); }

        bool overlaps(PhysAddr start, u64 count, u64 compared_bits = ~u64{0}) const {
            return ((start.value() - physical.value() + count - 1) & compared_bits) <
                   bytes + count - 1;
        }
    };

    // All that matters here of an instruction.
    struct Traits {
        Traits(const Step& step)
            : flags(step.flags), base(step.base), load_delay(step.load_delay) {}

        u16 flags;
        Step::Base base;
        u8 load_delay;
    };

    // An access that an instruction at `pc`, which may issue from `earliest`, makes.
    struct Request {
        const Effect& effect;
        Traits step;
        VirtAddr pc;
        Cycle earliest;
        Cycle address_ready;
    };

    struct Loaded {
        Cycle issued = never;
        Cycle value = never; // when it can be used
        Cycle done = never;  // when it is known to be right
        // A store to the same bytes, whose address was not known yet. The load has to be replayed.
        Store* passed = nullptr;
    };

    struct Stored {
        Cycle issued;
        Cycle done;
    };

    LoadStoreUnit(const Params& params, Core& core, Translator& translator,
                  const x86::SystemState& system, const x86::IntegerRegisters& registers,
                  unsigned thread, const StatGroup& stats);

    static Tlb::Use use_of(Effect::Kind kind) {
        return kind == Effect::Load ? Tlb::Use::Load : Tlb::Use::StoreOrFetch;
    }

    // When the queue can take another store.
    Cycle room(bool shared) const {
        return stores_[(at_.next - capacity_[shared]) & mask_].committed;
    }

    template <bool Transient, bool Shared>
    [[gnu::always_inline]] Loaded load(const Request& request, Cycle squash) {
        const Effect& effect = request.effect;
        const Cycle start = std::max(request.address_ready, at_.loads_from);
        const Cycle queued = last_word(effect) - first_word(effect) > 1
                                 ? never
                                 : std::max(word(first_word(effect)).queued_until,
                                            word(last_word(effect)).queued_until);
        if (queued <= request.earliest && start + 1 >= at_.addresses_known)
            return load_from_cache<Transient, Shared>(request, start, squash);
        // Copies, so that the originals can live in registers.
        const Loaded loaded = load_among_stores<Transient, Shared>(Request{request}, start, squash);
        return {loaded.issued, loaded.value, loaded.done, loaded.passed};
    }

    template <bool Transient, bool Shared>
    [[gnu::always_inline]] Stored store(const Request& request, Cycle data_ready, Cycle squash) {
        const Effect& effect = request.effect;
        const auto issue = [&](Cycle ready, u32 ports) {
            if (Transient && ready >= squash) return never;
            return ports ? book<Shared>(core_.ports, ready, ports, thread_) : ready;
        };
        const Cycle issued = issue(request.address_ready, address_ports(request.step));
        const Cycle translated =
            Transient && issued >= squash
                ? never
                : translator_.data(effect.address, issued, squash, Tlb::Use::StoreOrFetch);
        const Cycle written = issue(data_ready, store_ports_);
        if (Transient && fetches_early_ && translated < squash &&
            effect.target == Effect::Target::Memory)
            core_.caches.load(effect.physical, translated, squash);
        // The oldest wins a port, so no load passes a store that only waits for one.
        const Cycle known = (issued < never ? request.address_ready : never) + 1;
        at_.addresses_known = std::max(at_.addresses_known, known);

        Store& store = stores_[at_.next & mask_];
        store.physical = effect.physical;
        store.address_known = known;
        store.data_ready = data_ready;
        store.committed = never;
        std::memcpy(store.replaced, effect.replaced, sizeof store.replaced);
        if (effect.bytes > sizeof store.replaced)
            std::memcpy(&more_replaced_[at_.next & mask_], effect.replaced + sizeof store.replaced,
                        sizeof(MoreReplaced));
        store.translation = static_cast<u16>(std::min<Cycle>(translated + 1 - known, 0xffff));
        store.pc = static_cast<u32>(request.pc);
        store.base = request.step.base;
        store.bytes = effect.bytes;
        store.target = effect.target;
        store.floats = request.step.flags & Step::Floats;
        store.continues = effect.continues;
        store.served = false;
        for (u64 number = first_word(effect); number <= last_word(effect); ++number) {
            word(number).youngest = at_.next;
            word(number).queued_until = std::max(word(number).queued_until, squash);
        }
        ++at_.next;
        return {std::max(issued, written), std::max(translated, written) + 1};
    }

    // The stores so far have retired, and go to the cache in order.
    [[gnu::always_inline]] void commit(Cycle retired, bool around_caches = false) {
        while (uncommitted_ != at_.next) commit_next(retired, around_caches);
    }

    // A software prefetch or a flush. Returns when it has its translation, or `never`.
    Cycle hint(const Request& request, const FormTiming* flush, Cycle squash);
    // When all stores and flushes so far are done.
    Cycle drained() const { return std::max(rounded_up(committed_), posted_); }
    // When flushes and non-temporal stores are.
    Cycle posted() const { return posted_; }
    Cycle addresses_known() const { return at_.addresses_known; }
    void hold_loads(Cycle until) { at_.loads_from = std::max(at_.loads_from, until); }
    // An access outside the queues, such as to an exception's frame. Returns how late it is.
    [[gnu::always_inline]] Cycle touch(const Effect& effect, Cycle issued) {
        if (effect.kind > Effect::Store || effect.target != Effect::Target::Memory) return 0;
        const Cycle translated =
            translator_.data(effect.address, issued, never, use_of(effect.kind));
        if (effect.kind == Effect::Load)
            return core_.caches.load(effect.physical, translated).ready -
                   core_.caches.l1d_latency() - issued;
        core_.caches.own(effect.physical, translated);
        return translated - issued;
    }
    // The same for the effects up to the log's seal.
    void warm(const Effect* effect, Cycle now) {
        for (; effect->insn != 0; ++effect) touch(*effect, now);
    }

    // Until the next rollback, loads go on as if `store` had not happened. `restore` is to put
    // back each byte of it that no younger store has written since.
    template <class Restore> void pass(Store& store, const Restore& restore) {
        store.passed = true;
        passed_.push_back(&store);
        ++at_.passed;
        for (unsigned n = 0; n < store.bytes; ++n)
            if (!written_since(store, store.physical + n))
                restore(store.physical + n, replaced_byte(store, n));
    }
    // The load at `pc` has passed a store, and has been replayed.
    void distrust(VirtAddr pc) { aliases_.distrust(pc); }
    void disturb(u64 seed, unsigned percent) { aliases_.forget_some(seed, percent); }

    const Mark& mark() const { return at_; }
    void rollback(const Mark& mark) {
        for (; passed_.size() > mark.passed; passed_.pop_back()) passed_.back()->passed = false;
        at_ = mark;
    }
    void serialize(const Archive& archive);

private:
    friend class jit::WindowCode;
    friend class jit::Runner;
    friend class jit::AccessCode;

    struct Match {
        Store* older = nullptr;
        Cycle aliased_until = 0; // a younger one has the same offset in another page
    };
    // The stores to all words that have the same offset in a page.
    struct Word {
        Cycle queued_until = 0; // none is in the queue from then on
        u32 youngest = 0;       // it may have been squashed, but is never too old a one
    };

    // Few stores are so wide, so this is kept out of the way of the others.
    using MoreReplaced = std::array<u8, Effect::most_bytes - sizeof(Store::replaced)>;

    u8 replaced_byte(const Store& store, unsigned n) const {
        return n < sizeof store.replaced
                   ? store.replaced[n]
                   : more_replaced_[&store - stores_.data()][n - sizeof store.replaced];
    }
    // Where loads and stores get their addresses from the same units, one address serves both.
    u32 address_ports(Traits step) const {
        if (step.flags & Step::Modifies && address_ports_ == load_ports_[0]) return 0;
        return address_ports_ & ~(step.flags & Step::Indexed ? unindexed_ports_ : 0);
    }
    Word& word(u64 number) { return words_[number % words_.size()]; }
    static u64 first_word(const auto& access) { return access.physical.value() / 8; }
    static u64 last_word(const auto& access) {
        return (access.physical.value() + access.bytes - 1) / 8;
    }
    static bool crosses(PhysAddr start, u64 bytes, u64 boundary) {
        return (start.value() & (boundary - 1)) + bytes > boundary;
    }

    template <bool Transient, bool Shared>
    [[gnu::always_inline]] Loaded issue_load(const Request& request, Cycle start, Cycle squash) {
        if (Transient && start >= squash) return {};
        const Cycle issued = book<Shared>(
            core_.ports, start, load_ports_[(request.step.flags & Step::Floats) != 0], thread_);
        if (Transient && issued >= squash) return {};
        return {issued, never, translator_.data(request.effect.address, issued, squash)};
    }

    template <bool Transient, bool Shared>
    [[gnu::always_inline]] Loaded load_from_cache(const Request& request, Cycle start,
                                                  Cycle squash) {
        const Loaded load = issue_load<Transient, Shared>(request, start, squash);
        return read_cache<Transient>(request, load.issued, load.done, squash);
    }

    template <bool Transient>
    [[gnu::always_inline]] Loaded read_cache(const Request& request, Cycle issued, Cycle translated,
                                             Cycle squash) {
        const Effect& effect = request.effect;
        if (Transient && translated >= squash) return {issued};
        Cycle value = 0;
        if (effect.target != Effect::Target::Memory ||
            crosses(effect.physical, effect.bytes, line_size)) [[unlikely]] {
            value = read_unusually(effect, translated, squash) + request.step.load_delay;
        } else {
            const auto [ready, novel] = core_.caches.load(effect.physical, translated, squash);
            if (novel && ready < never) [[unlikely]]
                prefetch_strides(effect, request.pc, translated);
            value = ready + request.step.load_delay;
        }
        return {issued, value, value};
    }

    template <bool Transient, bool Shared>
    Loaded load_among_stores(const Request& request, Cycle start, Cycle squash);
    Match youngest_overlapping(const Effect& effect, Cycle cycle);
    bool renames(const Request& request, const Store& older, bool learns);
    Cycle known_from(const Store& older) const;
    Fine commit_time(const Store& store, const Store& before);
    bool written_since(const Store& store, PhysAddr byte) const;
    Cycle read_unusually(const Effect& effect, Cycle translated, Cycle squash);
    void prefetch_strides(const Effect& effect, VirtAddr pc, Cycle now);
    void commit_next(Cycle retired, bool around_caches);

    Mark at_;
    u32 uncommitted_ = 0;
    Fine committed_ = 0;                  // when the last store was
    Cycle posted_ = 0;                    // when all flushes and non-temporal stores are done
    const std::array<u32, 2> capacity_;   // alone, and beside a sibling
    const std::array<u32, 2> load_ports_; // for integers, and for vectors
    const u32 address_ports_;
    const u32 unindexed_ports_;
    const u32 store_ports_;
    const unsigned thread_;
    const u32 renamed_stores_;
    const Cycle forward_cycles_;
    const Cycle vector_forward_cycles_;
    const Cycle blocked_cycles_;
    const Cycle page_alias_cycles_;
    const u32 forward_ports_;
    const Cycle split_load_cycles_;
    const Cycle split_store_cycles_;
    const Cycle odd_split_store_cycles_;
    const Cycle page_split_store_cycles_;
    const Cycle store_wait_cycles_;
    const bool waits_only_from_match_;
    const bool fetches_early_;
    const u64 store_boundary_;
    const Fine commit_step_;
    const Cycle device_cycles_;
    const Cycle flush_hit_cycles_;
    const bool prefetches_across_pages_;
    Core& core_;
    Translator& translator_;
    const x86::SystemState& system_;
    const x86::IntegerRegisters& registers_;
    std::vector<Store> stores_; // so many that a wrong path overwrites nothing live
    std::vector<MoreReplaced> more_replaced_;
    const u32 mask_;
    std::array<Word, page_size / 8> words_{};
    std::vector<Store*> passed_;
    AliasPredictor aliases_;
    PairPredictor pairs_;
    StatGroup stats_;
    Counter renamed_{stats_, "lsq0.renamedLoads", "loads that took a store's register at rename"};
    Counter forwarded_{stats_, "lsq0.forwLoads", "loads that took their data from the store queue"};
    Counter blocked_{stats_, "lsq0.rescheduledLoads",
                     "loads that waited for a store that they overlap in part"};
    Counter split_{stats_, "lsq0.splitAccesses", "loads and stores across a boundary"};
};

} // namespace wp
