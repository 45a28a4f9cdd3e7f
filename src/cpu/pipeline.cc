#include "cpu/pipeline.hh"

namespace wp {

Pipeline::Pipeline(const Params& params, Core& core, Lowering& lowering, const Ram& ram,
                   const x86::Cpu& cpu, const pred::Domain& domain, const Witness& witness,
                   Recorder& recorder, const StatGroup& stats)
    : stalls(stats), translator(params, core, ram, cpu.system, stalls, stats),
      front_end(params, core, translator, domain.thread, stats),
      memory(params, core, translator, cpu.system, cpu.regs, domain.thread, stats),
      shadows(core, translator, domain, params.flag("core.stores_fetch_early")),
      window_(params, core, domain.thread), core_(core), lowering_(lowering), cpu_(cpu),
      domain_(domain), witness_(witness), recorder_(recorder), noise_(params),
      shortcuts_(params.flag("sim.shortcuts")),
      string_line_cycles_(params["core.string_line_cycles"]), dram_cycles_(params["dram.latency"]),
      speculative_locks_(params.flag("core.speculative_locks")),
      early_locked_results_(params.flag("core.early_locked_results")) {}

// At most one micro-op, between the loads and the stores.
template <bool Transient, bool Shared, Pipeline::Shape Known>
[[gnu::always_inline]] inline void Pipeline::run_plain(Flight& flight, Cycle squash) {
    constexpr bool any = Known == Shape::Other;
    const Step& step = flight.step;
    const Cycle earliest = flight.earliest();
    flight.ready = window_.ready(step.sources, earliest);
    while (Known == Shape::Loads ||
           (any && flight.has_effect() && flight.effect->kind == Effect::Load)) {
        load<Transient, Shared>(flight, *flight.effect++,
                                window_.ready(step.load_address, earliest), squash);
        if (flight.passed) [[unlikely]]
            return;
        if (!any) break;
    }
    flight.result = flight.ready;
    if (flight.seat.ports)
        flight.result = flight.issued =
            window_.issue<Transient, Shared>(flight.seat.ports, flight.ready, squash);
    flight.result += step.latency;
    flight.done = std::max(flight.done, flight.result);
    while (Known == Shape::Stores || (any && flight.has_effect())) {
        if (const Effect& effect = *flight.effect++; !any || effect.kind == Effect::Store)
            store<Transient, Shared>(flight, effect, window_.ready(step.store_address, earliest),
                                     squash);
        if (!any) break;
    }
#pragma GCC unroll 4
    for (const u8 target : step.targets) window_.write(target, flight.result);
}

// Times one instruction. False if it has not entered the window, or has to be fetched again. With
// Shape::Other this suits every instruction; the other shapes give the same times sooner.
template <bool Transient, bool Shared, Pipeline::Shape Known>
[[gnu::always_inline]] inline bool Pipeline::time(const Step& step, const Effect*& effect,
                                                  FrontEnd::Code code, Cycle squash) {
    constexpr bool any = Known == Shape::Other;
    const bool fused = Known == Shape::Fused || (any && step.shape == Shape::Fused);
    const bool stores = Known == Shape::Stores || (any && step.flags & Step::Stores);
    const Fine fetched = front_end.deliver(step, code, window_.renamed(), squash);
    const Fine arrives = stores ? std::max(fetched, fine(memory.room(Shared))) : fetched;
    Flight flight{step, code.page + step.end,
                  fused ? Window::Seat{std::max(window_.renamed(), arrives), 0, 0}
                        : window_.admit<Shared>(step, arrives, squash),
                  effect};
    if (Transient && flight.earliest() >= squash) {
        progress_.full = would_fit(step, squash);
        return false;
    }

    const unsigned index = code.block.count - step.remaining;
    const u64 fills = any ? core_.caches.data_fills() : 0;
    flight.guarded = any && core_.predictor.guards_accesses();
    if (any && flight.guarded) [[unlikely]]
        shadows.begin(code.block.flows()[index], memory.addresses_known());
    if (any && step.flags & Step::Elaborate)
        run_elaborate<Transient, Shared>(flight, code.block, index, squash);
    else
        run_plain<Transient, Shared, Known>(flight, squash);
    if (flight.passed) [[unlikely]] {
        progress_.passed = flight.passed;
        return false;
    }
    if (any && flight.guarded) [[unlikely]]
        end_guarded(flight, code.block, index, Transient);
    if (fused)
        window_.hold(flight.seat.renamed);
    else
        window_.leave<Transient>(step, flight.seat, flight.issued, flight.done);
    if (!Transient && !fused) extra_uops_ += step.extra_uops();
    if (any && recorder_.on())
        record(code, index, flight, effect,
               Transient ? 0 : std::max(retired(), flight.done + fused),
               core_.caches.data_fills() != fills);
    if (!Transient && (any || stores)) memory.commit(retired());
    if (Transient && flight.watched) progress_.watched_read = flight.pc + 1 - step.length;
    progress_.completed = flight.result;
    effect = flight.effect;
    return true;
}

// Returns the effect after the instruction's, or null.
template <bool Transient, bool Shared>
[[gnu::noinline]] const x86::Effect* Pipeline::time_any(const Step& step, const Effect* effect,
                                                        FrontEnd::Code code, Cycle squash) {
    if (!Transient) squash = never;
    return time<Transient, Shared, Shape::Other>(step, effect, code, squash) ? effect : nullptr;
}

template <bool Transient, bool Shared> void Pipeline::run(Stretch& stretch, Cycle squash) {
    if (!Transient) squash = never;
    const FrontEnd::Code code{stretch.code.block, stretch.code.page};
    const Step* const steps = lowering_.steps(code.block);
    const Step* step = steps + stretch.first;
    const Step* const end = steps + stretch.end;
    const Effect* effect = stretch.effects;
    const bool quickly = shortcuts_ && !recorder_.on() && !core_.predictor.guards_accesses();
    progress_.completed = never;
    progress_.passed = nullptr;
    if (Transient) progress_.watched_read = 0, progress_.full = false;

    if (step != end) front_end.approach(*step, code);
    for (; step != end; ++step) {
        const Shape shape = quickly ? step->shape : Shape::Other;
        const auto has = [&](unsigned n) { return effect[n].insn == step->remaining; };
        if (shape == Shape::Computes && !has(0)) {
            if (!time<Transient, Shared, Shape::Computes>(*step, effect, code, squash)) break;
        } else if (shape == Shape::Loads && has(0) && !has(1)) {
            if (!time<Transient, Shared, Shape::Loads>(*step, effect, code, squash)) break;
        } else if (shape == Shape::Fused) {
            if (!time<Transient, Shared, Shape::Fused>(*step, effect, code, squash)) break;
        } else if (shape == Shape::Stores && has(0) && !has(1)) {
            if (!time<Transient, Shared, Shape::Stores>(*step, effect, code, squash)) break;
        } else if (const Effect* next = time_any<Transient, Shared>(*step, effect, code, squash)) {
            effect = next;
        } else {
            break;
        }
    }
    stretch.first = static_cast<unsigned>(step - steps);
    stretch.effects = effect;
}

template const x86::Effect* Pipeline::time_any<false, false>(const Step&, const Effect*,
                                                             FrontEnd::Code, Cycle);
template const x86::Effect* Pipeline::time_any<true, false>(const Step&, const Effect*,
                                                            FrontEnd::Code, Cycle);
template void Pipeline::run<false, false>(Stretch&, Cycle);
template void Pipeline::run<false, true>(Stretch&, Cycle);
template void Pipeline::run<true, false>(Stretch&, Cycle);
template void Pipeline::run<true, true>(Stretch&, Cycle);

void Pipeline::warm(const Stretch& stretch, Cycle now) {
    const Step* const steps = lowering_.steps(stretch.code.block);
    for (unsigned index = stretch.first; index < stretch.end; ++index) {
        const Step& step = steps[index];
        const VirtAddr address = stretch.code.page + step.end;
        if (address >> line_bits == front_end.line()) continue;
        const PhysAddr physical = stretch.code.physical(step);
        front_end.warm(address, physical, physical + (1 - u64{step.length}), now);
    }
    memory.warm(stretch.effects, now);
}

bool Pipeline::poison(FrontEnd::Code code, unsigned index, Cycle squash) {
    const Step& step = lowering_.steps(code.block)[index];
    front_end.approach(step, code);
    const Fine arrives = front_end.deliver(step, code, window_.renamed(), squash);
    const Window::Seat seat = core_.shared() ? window_.admit<true>(step, arrives, squash)
                                             : window_.admit<false>(step, arrives, squash);
    const Cycle earliest = whole(seat.renamed) + 1;
    if (earliest >= squash) return false;
    if (recorder_.on()) record(code, index, seat.renamed).flags |= Event::Faulted;
    const x86::Dataflow& flow = code.block.flows()[index];
    for_each_value(flow.writes | flow.float_stack(),
                   [&](unsigned value) { window_.write(value, never); });
    window_.leave<true>(step, seat, earliest, never);
    return true;
}

void Pipeline::fetch_only(FrontEnd::Code code, unsigned first, Cycle squash) {
    const Step* const steps = lowering_.steps(code.block);
    if (first < code.block.count) front_end.approach(steps[first], code);
    for (unsigned index = first; index < code.block.count && front_end.now() < squash; ++index) {
        const VirtAddr end = code.page + steps[index].end;
        if (recorder_.on() && end >> line_bits != front_end.line())
            recorder_.add(Event::Fetch, domain_, end, front_end.now());
        front_end.deliver(steps[index], code, 0, squash);
    }
}

// The latency that a profile gives such an instruction includes the refill of the front end.
void Pipeline::drain(Cycle cycles) {
    window_.drain(cycles);
    front_end.refill_by(window_.renamed());
}

void Pipeline::deliver(Cycle cycles, std::span<const Effect> effects) {
    const Cycle start = std::max(now(), retired());
    Cycle late = 0;
    for (const Effect& effect : effects) late += memory.touch(effect, start + late);
    drain(cycles + late);
}

void Pipeline::prepare(const x86::Dataflow& flow) {
    window_.hold(front_end.arrival());
    if (x86::stops_speculation(flow.role)) window_.hold(fine(less_by(retired(), 1)));
}

void Pipeline::wait_until(Cycle cycle) {
    if (cycle > now()) drain(less_by(cycle, std::max(retired(), now())));
}

void Pipeline::serialize(const Archive& archive) {
    translator.serialize(archive.child("translator"));
    front_end.serialize(archive.child("front_end"));
    window_.serialize(archive.child("window"));
    memory.serialize(archive.child("memory"));
    archive.field("unfinished_string", unfinished_string_);
}

} // namespace wp
