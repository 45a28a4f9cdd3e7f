#pragma once

#include "arch/x86/cpu.hh"
#include "cpu/front_end.hh"
#include "cpu/load_store_unit.hh"
#include "cpu/noise.hh"
#include "cpu/shadows.hh"
#include "cpu/uops/lowering.hh"
#include "cpu/window.hh"
#include "cpu/witness.hh"

namespace wp {

// The timing of one hardware thread. Nothing ticks: an instruction that has already executed goes
// through the three parts once, and gets its times as maxima over what it waits for.
class Pipeline {
public:
    using Effect = x86::Effect;

    struct Mark {
        FrontEnd::Mark front_end;
        Window::Mark window;
        LoadStoreUnit::Mark memory;
    };

    // Instructions `first` to `end` of a block, which have executed and left these effects.
    struct Stretch {
        FrontEnd::Code code;
        unsigned first;
        unsigned end;
        const Effect* effects;
    };

    struct Progress {
        Cycle completed = never;                // of the last instruction that entered the window
        VirtAddr watched_read = 0;              // the address of one that read the witness's range
        LoadStoreUnit::Store* passed = nullptr; // by the next, which has to be fetched again
        bool full = false;                      // the next found no room
    };

    Pipeline(const Params& params, Core& core, Lowering& lowering, const Ram& ram,
             const x86::Cpu& cpu, const pred::Domain& domain, const Witness& witness,
             Recorder& recorder, const StatGroup& stats);

    // These time as much of a stretch as they can, and leave the rest in it.
    const Progress& commit(Stretch& stretch) {
        core_.shared() ? run<false, true>(stretch, never) : run<false, false>(stretch, never);
        return progress_;
    }
    const Progress& speculate(Stretch& stretch, Cycle squash) {
        core_.shared() ? run<true, true>(stretch, squash) : run<true, false>(stretch, squash);
        return progress_;
    }
    // Only brings their lines into the caches and their pages into the TLBs.
    void warm(const Stretch& stretch, Cycle now);

    // An instruction that faulted on a wrong path: nothing that needs its result ever issues.
    // False if it does not get into the window.
    bool poison(FrontEnd::Code code, unsigned index, Cycle squash);
    // Instructions that are fetched before the squash, but never enter the window.
    void fetch_only(FrontEnd::Code code, unsigned first, Cycle squash);

    Mark mark() const { return {front_end.mark(), window_.mark(), memory.mark()}; }
    void rollback(const Mark& mark) {
        front_end.rollback(mark.front_end);
        window_.rollback(mark.window);
        memory.rollback(mark.memory);
    }

    // Lets all older work finish, then starts over after `cycles`.
    void drain(Cycle cycles);
    // The same, for the delivery of an interrupt or an exception, which made these accesses.
    void deliver(Cycle cycles, std::span<const Effect> effects);
    // Brings now() to the cycle at which this instruction will issue. Calling it twice is harmless.
    void prepare(const x86::Dataflow& flow);
    // Idles until at least `cycle`.
    void wait_until(Cycle cycle);

    Cycle now() const { return whole(window_.renamed()); }
    Cycle retired() const { return window_.retired(); }
    // The earliest that another instruction could enter the window.
    Cycle next_dispatch() const { return whole(std::max(window_.renamed(), front_end.arrival())); }
    void charge(Stall cause, Cycle cycles) { stalls.charge(cause, cpu_.system.user(), cycles); }
    // The sum of Step::extra_uops() over what has been committed.
    const u64& extra_uops() const { return extra_uops_; }
    // A wrong path has run into a fence.
    bool fenced() const { return now() >= never; }
    void serialize(const Archive& archive);

    StallLedger stalls;
    Translator translator;
    FrontEnd front_end;
    LoadStoreUnit memory;
    Shadows shadows;

private:
    friend class jit::WindowCode;
    friend class jit::RoutineWriter;
    friend class jit::Runner;
    friend class jit::FetchCode;
    friend class jit::AccessCode;

    using Shape = Step::Shape;

    // One instruction on its way through.
    struct Flight {
        const Step& step;
        VirtAddr pc; // of its last byte
        Window::Seat seat;
        const Effect* effect; // the next that has not been timed
        Cycle ready = 0;      // when its operands are, those in memory included
        Cycle issued = 0;     // when it left its scheduler
        Cycle result = 0;
        Cycle done = 0;
        Cycle read_at = never; // when its last load issued
        bool watched = false;
        bool guarded = false; // a policy judges its accesses
        LoadStoreUnit::Store* passed = nullptr;

        Cycle earliest() const { return whole(seat.renamed) + 1; }
        bool has_effect() const { return effect->insn == step.remaining; }
    };

    template <bool Transient, bool Shared> void run(Stretch& stretch, Cycle squash);
    template <bool Transient, bool Shared, Shape Known>
    bool time(const Step& step, const Effect*& effect, FrontEnd::Code code, Cycle squash);
    template <bool Transient, bool Shared>
    const Effect* time_any(const Step& step, const Effect* effect, FrontEnd::Code code,
                           Cycle squash);
    template <bool Transient, bool Shared, Shape Known>
    void run_plain(Flight& flight, Cycle squash);
    template <bool Transient, bool Shared>
    void load(Flight& flight, const Effect& effect, Cycle address_ready, Cycle squash);
    template <bool Transient, bool Shared>
    void store(Flight& flight, const Effect& effect, Cycle address_ready, Cycle squash);
    template <bool Transient, bool Shared>
    void load_now(Flight& flight, const Effect& effect, Cycle address_ready, Cycle squash);
    template <bool Transient, bool Shared>
    void store_now(Flight& flight, const Effect& effect, Cycle address_ready, Cycle squash);

    // See guarded.cc.
    template <bool Transient, bool Shared>
    void access_guarded(Flight& flight, const Effect& effect, Cycle address_ready, Cycle squash);
    void end_guarded(Flight& flight, const x86::Block& block, unsigned index, bool transient);

    // A step that has been delivered would be in time for the squash, if the window had room.
    bool would_fit(const Step& step, Cycle squash) const {
        return whole(std::max(front_end.arrival(), window_.renamed() + step.rename_time)) + 1 <
               squash;
    }

    // See elaborate.cc.
    template <bool Transient, bool Shared> class Elaborate;
    template <bool Transient, bool Shared>
    void run_elaborate(Flight& flight, const x86::Block& block, unsigned index, Cycle squash);

    // See recording.cc.
    Event& record(FrontEnd::Code code, unsigned index, Fine renamed);
    void record(FrontEnd::Code code, unsigned index, const Flight& flight, const Effect* effects,
                Cycle retired, bool filled);

    Progress progress_;
    VirtAddr unfinished_string_ = 0; // a REP string that has more pieces to come
    Window window_;
    Core& core_;
    Lowering& lowering_;
    const x86::Cpu& cpu_;
    const pred::Domain& domain_;
    const Witness& witness_;
    Recorder& recorder_;
    const Noise noise_;
    const bool shortcuts_;
    const Cycle string_line_cycles_;
    const Cycle dram_cycles_;
    const bool speculative_locks_;
    const bool early_locked_results_;
    u64 extra_uops_ = 0;
};

template <bool Transient, bool Shared>
[[gnu::always_inline]] inline void Pipeline::load_now(Flight& flight, const Effect& effect,
                                                      Cycle address_ready, Cycle squash) {
    const LoadStoreUnit::Loaded loaded = memory.load<Transient, Shared>(
        {effect, flight.step, flight.pc, flight.earliest(), address_ready}, squash);
    flight.passed = loaded.passed;
    flight.issued = flight.read_at = loaded.issued;
    if (flight.step.flags & Step::WaitsForData)
        flight.issued = Transient && loaded.done >= squash ? never : loaded.done;
    flight.ready = std::max(flight.ready, loaded.value);
    flight.done = std::max(flight.done, loaded.done);
    if (Transient) flight.watched |= loaded.value < never && witness_.watches(effect.physical);
}

template <bool Transient, bool Shared>
[[gnu::always_inline]] inline void Pipeline::store_now(Flight& flight, const Effect& effect,
                                                       Cycle address_ready, Cycle squash) {
    const Cycle data = flight.step.flags & Step::Calls ? flight.earliest() : flight.result;
    const LoadStoreUnit::Stored stored = memory.store<Transient, Shared>(
        {effect, flight.step, flight.pc, flight.earliest(), address_ready}, data, squash);
    flight.issued = std::max(flight.issued, stored.issued);
    flight.done = std::max(flight.done, stored.done);
}

template <bool Transient, bool Shared>
[[gnu::always_inline]] inline void Pipeline::load(Flight& flight, const Effect& effect,
                                                  Cycle address_ready, Cycle squash) {
    flight.guarded ? access_guarded<Transient, Shared>(flight, effect, address_ready, squash)
                   : load_now<Transient, Shared>(flight, effect, address_ready, squash);
}

template <bool Transient, bool Shared>
[[gnu::always_inline]] inline void Pipeline::store(Flight& flight, const Effect& effect,
                                                   Cycle address_ready, Cycle squash) {
    flight.guarded ? access_guarded<Transient, Shared>(flight, effect, address_ready, squash)
                   : store_now<Transient, Shared>(flight, effect, address_ready, squash);
}

} // namespace wp
