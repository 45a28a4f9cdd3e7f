#pragma once

#include "arch/x86/cpu.hh"
#include "cpu/alias_predictor.hh"
#include "cpu/noise.hh"
#include "cpu/translator.hh"
#include "cpu/witness.hh"

namespace wp {

// The timing of one hardware thread. Nothing ticks: an instruction that has already executed gets
// its fetch, dispatch, issue, completion and retirement as maxima over what it waits for.
//
// The scheduler's capacity and register read ports are not modelled, so the core is somewhat too
// fast on code that fills its window.
class Pipeline {
public:
    using Addresses = x86::Cpu::Addresses;
    // Cycles with a binary fraction, so that a stage's width is one addition per instruction.
    using Fine = u64;
    static constexpr unsigned fraction_bits = 12;
    static constexpr Fine fine(Cycle cycle) { return cycle << fraction_bits; }
    static constexpr Cycle whole(Fine time) { return time >> fraction_bits; }

    // All that a wrong path moves forward, and that a squash puts back.
    struct Timeline {
        Fine fetch = 0;
        Fine dispatch = 0;
        u64 fetch_line = 0; // virtual line number
        u32 instructions = 0;
        u32 loads = 0;
        u32 stores = 0;
        u32 transient_stores = 0;
        Cycle store_addresses_known = 0;
        Cycle ready[x86::ValueCount] = {};
        Cycle predicted = 0;   // when the predictors, which run ahead, named the line being fetched
        bool decoding = false; // that line comes through the decoders
        bool was_decoding = false;
    };

    Pipeline(const Params& params, Core& core, const Ram& ram, const x86::Cpu& cpu,
             const pred::Domain& domain, const Witness& witness, Recorder& recorder,
             const StatGroup& stats);

    struct Progress {
        unsigned count;        // instructions that entered the window
        Cycle completed;       // of the last of them
        VirtAddr watched_read; // the address of one that read the witness's range, or 0
    };

    // A store whose address was not known yet when a load of the same bytes issued.
    struct Bypass {
        VirtAddr address = 0;
        u64 bytes = 0;
        Cycle discovered = 0;
        VirtAddr block = 0; // the store's, as StaleMemory names it
    };

    // Times committed instructions `first` to `end` of a block on `page`. It stops short at a load
    // that has passed a store, which bypass() then describes, and which has to be fetched again.
    Progress commit(const x86::Block& block, VirtAddr page, unsigned first, unsigned end);
    const Bypass& bypass() const { return bypass_; }

    // Only brings their lines into the caches and their pages into the TLBs.
    void warm(const x86::Block& block, VirtAddr page, unsigned count, Cycle now);

    // As commit(), for a wrong path that is squashed at `squash`.
    Progress speculate(const x86::Block& block, VirtAddr page, unsigned first, unsigned end,
                       Cycle squash);
    // An instruction that faulted on a wrong path: nothing that needs its result ever issues.
    void poison(const x86::Block& block, VirtAddr page, unsigned index);
    // The next load on a wrong path is the one that passed a store.
    void let_load_pass(bool passes) { passing_ = passes; }
    // Instructions that are fetched before the squash, but never enter the window.
    void fetch_only(const x86::Block& block, VirtAddr page, unsigned first, Cycle squash);
    void squash(const Timeline& checkpoint);

    // Fetch goes on somewhere else than at the next instruction.
    void take_branch(const pred::Branch& branch, bool from_decode);
    // The front end starts over after a branch that resolved at `cycle`.
    void redirect(Cycle cycle);
    // Lets all older work finish, then starts over after `cycles`.
    void drain(Cycle cycles);
    // Brings now() to the cycle at which this instruction will issue. Calling it twice is harmless.
    void prepare(const x86::Dataflow& flow);
    // Idles until at least `cycle`.
    void wait_until(Cycle cycle);

    Cycle now() const { return whole(timeline.dispatch); }
    Cycle fetch_cycle() const { return whole(timeline.fetch); }
    // When everything so far has retired.
    Cycle retired() const { return whole(retire_); }
    // The earliest that another instruction could enter the window.
    Cycle next_dispatch() const {
        return whole(std::max(timeline.dispatch, timeline.fetch + depth_));
    }
    void charge(Stall cause, Cycle cycles) { stalls.charge(cause, cpu_.system.user(), cycles); }
    // A wrong path has run into a fence.
    bool fenced() const { return now() >= never; }
    bool window_full(Cycle squash) const;
    void serialize(const Archive& archive);

    StallLedger stalls;
    Timeline timeline;
    Translator translator;

private:
    struct UnitTiming {
        u32 latency = 0;
        u32 ports = 0;
        u32 slots = 0; // the share of a cycle's dispatch width that it takes, as Fine
        u32 occupancy = 0;
    };

    // The times at which a queue's last entries are freed.
    class Queue {
    public:
        explicit Queue(unsigned entries)
            : capacity_(entries), freed_(2 * std::bit_ceil(entries)),
              mask_(static_cast<u32>(freed_.size() - 1)) {}

        Fine room_for(u32 position, bool halved) const {
            return freed_[(position - (halved ? (capacity_ + 1) / 2 : capacity_)) & mask_];
        }
        void occupy(u32 position, Fine until) { freed_[position & mask_] = until; }
        std::vector<Fine>& times() { return freed_; }

    private:
        u32 capacity_;
        std::vector<Fine> freed_; // twice the capacity, so a wrong path overwrites nothing live
        u32 mask_;
    };

    struct Store {
        VirtAddr address = 0;
        u64 bytes = 0;
        Cycle address_known = 0;
        Cycle data_ready = 0;
        Cycle committed = 0;
        VirtAddr block = 0;
    };

    template <bool Transient>
    Progress run_suitably(const x86::Block& block, VirtAddr page, unsigned first, unsigned end,
                          Cycle squash);
    Event& record(const x86::Block& block, VirtAddr page, unsigned index, Fine fetch,
                  Fine dispatch);
    template <bool Transient, bool Shared, bool Recorded>
    Progress run(const x86::Block& block, VirtAddr page, unsigned first, unsigned end,
                 Cycle squash);
    Fine enter_line(const x86::Block& block, VirtAddr page, unsigned end, Fine fetch, Cycle squash);
    template <bool Transient>
    Cycle load(VirtAddr pc, VirtAddr address, u64 bytes, Cycle earliest, Cycle squash);
    Cycle order_after_stores(VirtAddr pc, VirtAddr address, Cycle earliest, bool transient);
    template <bool Transient>
    void store(VirtAddr block, VirtAddr address, u64 bytes, Cycle address_ready, Cycle data_ready,
               Cycle retired);
    Cycle execute_special(const x86::Dataflow& flow, const Addresses& at, Cycle ready,
                          Cycle squash);
    Cycle touch(VirtAddr address, bool write, Cycle issued);
    Cycle stream(const x86::Dataflow& flow, const Addresses& at, Cycle start);
    Cycle fence(Cycle until, Cycle latency);
    Store& last_store_to(VirtAddr address) { return stores_[address / 4 % stores_.size()]; }
    Fine fetch_step() const { return timeline.decoding ? decode_step_ : fetch_step_; }
    bool shared() const { return core_.running_threads > 1; }

    Core& core_;
    const Ram& ram_;
    const x86::Cpu& cpu_;
    const pred::Domain& domain_;
    const Witness& witness_;
    Recorder& recorder_;
    std::array<UnitTiming, static_cast<std::size_t>(x86::Unit::Count)> units_;
    Fine fetch_step_;
    Fine decode_step_;
    Fine dispatch_step_;
    Fine retire_step_;
    Fine depth_;      // from fetch to dispatch
    Fine fetch_lead_; // how far fetch can run ahead of dispatch
    Cycle decode_redirect_;
    Cycle decode_start_;
    Cycle decode_bubble_;
    Cycle call_cycles_;
    Cycle lookahead_;
    u32 rename_slots_;
    u32 load_ports_;
    u32 store_ports_;
    Cycle forward_latency_;
    Cycle device_latency_;
    Cycle string_line_cycles_;

    Fine retire_ = 0;
    Cycle stores_done_ = 0; // flushes too
    Queue reorder_buffer_;
    Queue load_queue_;
    Queue store_queue_;
    std::array<Store, 256> stores_{};
    std::vector<std::pair<Store*, Store>> overwritten_stores_;
    AliasPredictor aliases_;
    Noise noise_;
    Bypass bypass_;
    bool bypassed_ = false;
    bool passing_ = false;
    PhysAddr last_loaded_;
    Cycle last_issued_ = 0;
    bool read_watched_ = false;
};

} // namespace wp
