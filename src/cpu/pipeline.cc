#include "cpu/pipeline.hh"

namespace wp {

Pipeline::Pipeline(const Params& params, Core& core, Lowering& lowering, const Ram& ram,
                   const x86::Cpu& cpu, const pred::Domain& domain, const Witness& witness,
                   Recorder& recorder, const StatGroup& stats)
    : stalls(stats), translator(params, core, ram, cpu.system, stalls, stats),
      front_end(params, core, translator, domain.thread, stats),
      memory(params, core, translator, cpu.system, cpu.regs, domain.thread, stats),
      window_(params, core, domain.thread), core_(core), lowering_(lowering), cpu_(cpu),
      domain_(domain), witness_(witness), recorder_(recorder), noise_(params),
      string_line_cycles_(params["core.string_line_cycles"]), dram_cycles_(params["dram.latency"]),
      speculative_locks_(params.flag("core.speculative_locks")) {}

// At most one micro-op, between the loads and the stores.
template <bool Transient, bool Shared>
[[gnu::always_inline]] inline void Pipeline::run_plain(Flight& flight, Cycle squash) {
    const Step& step = flight.step;
    const Cycle earliest = flight.earliest();
    flight.ready = window_.ready(step.sources, earliest);
    const auto execute = [&]() __attribute__((always_inline)) {
        flight.result = flight.ready;
        if (flight.seat.ports)
            flight.result = flight.issued =
                window_.issue<Transient, Shared>(flight.seat.ports, flight.ready, squash);
        flight.result += step.latency;
        flight.done = std::max(flight.done, flight.result);
    };
    if (!flight.has_effect()) {
        execute();
    } else {
        for (; flight.has_effect() && flight.effect->kind == Effect::Load; ++flight.effect) {
            load<Transient, Shared>(flight, *flight.effect,
                                    window_.ready(step.load_address, earliest), squash);
            if (flight.passed) [[unlikely]]
                return;
        }
        execute();
        for (; flight.has_effect(); ++flight.effect)
            if (flight.effect->kind == Effect::Store)
                store<Transient, Shared>(flight, *flight.effect,
                                         window_.ready(step.store_address, earliest), squash);
    }
#pragma GCC unroll 4
    for (const u8 target : step.targets) window_.write(target, flight.result);
}

template <bool Transient, bool Shared>
Pipeline::Progress Pipeline::run(Stretch& stretch, Cycle squash) {
    if (!Transient) squash = never;
    const FrontEnd::Code code = stretch.code;
    const Step* const steps = lowering_.steps(code.block);
    const unsigned end = stretch.end, count = code.block.count;
    const bool recording = recorder_.on();
    const Effect* effect = stretch.effects;
    Progress progress;

    unsigned index = stretch.first;
    for (; index < end; ++index) {
        const Step& step = steps[index];
        const Fine fetched = front_end.deliver(step, code, window_.renamed(), squash);
        const Fine arrives =
            step.flags & Step::Stores ? std::max(fetched, fine(memory.room(Shared))) : fetched;
        Flight flight{step, code.page + step.end, static_cast<u8>(count - index),
                      window_.admit<Shared>(step, arrives, squash), effect};
        if (Transient && flight.earliest() >= squash) {
            progress.full =
                whole(std::max(fetched, window_.renamed() + step.rename_time)) + 1 < squash;
            break;
        }

        const u64 fills = recording ? core_.caches.data_fills() : 0;
        if (step.flags & Step::Elaborate) [[unlikely]] {
            Flight copy = flight; // so that `flight` itself can live in registers
            run_elaborate<Transient, Shared>(copy, code.block, index, squash);
            new (&flight) Flight(copy);
        } else {
            run_plain<Transient, Shared>(flight, squash);
        }
        if (flight.passed) [[unlikely]] {
            progress.passed = flight.passed;
            break;
        }
        const Cycle retired =
            window_.leave<Transient>(step, flight.seat, flight.issued, flight.done);
        if (recording) [[unlikely]]
            record(code, index, Flight{flight}, effect, Transient ? 0 : retired,
                   core_.caches.data_fills() != fills);
        if (!Transient) memory.commit(retired);
        if (Transient && flight.watched) progress.watched_read = flight.pc + 1 - step.length;
        progress.completed = flight.result;
        effect = flight.effect;
    }
    stretch.first = index;
    stretch.effects = effect;
    return progress;
}

Pipeline::Progress Pipeline::commit(Stretch& stretch) {
    return core_.shared() ? run<false, true>(stretch, never) : run<false, false>(stretch, never);
}

Pipeline::Progress Pipeline::speculate(Stretch& stretch, Cycle squash) {
    return core_.shared() ? run<true, true>(stretch, squash) : run<true, false>(stretch, squash);
}

void Pipeline::warm(const Stretch& stretch, Cycle now) {
    const Step* const steps = lowering_.steps(stretch.code.block);
    for (unsigned index = stretch.first; index < stretch.end; ++index) {
        if ((stretch.code.page + steps[index].end) >> line_bits == front_end.line()) continue;
        front_end.redirect(now);
        front_end.deliver(steps[index], stretch.code, 0, never);
    }
    for (const Effect* effect = stretch.effects; effect->insn != 0; ++effect)
        memory.touch(*effect, now);
}

bool Pipeline::poison(FrontEnd::Code code, unsigned index, Cycle squash) {
    const Step& step = lowering_.steps(code.block)[index];
    const Fine arrives = front_end.deliver(step, code, window_.renamed(), squash);
    const Window::Seat seat = core_.shared() ? window_.admit<true>(step, arrives, squash)
                                             : window_.admit<false>(step, arrives, squash);
    const Cycle earliest = whole(seat.renamed) + 1;
    if (earliest >= squash) return false;
    if (recorder_.on()) record(code, index, seat.renamed).flags |= Event::Faulted;
    const x86::Dataflow& flow = code.block.flows()[index];
    u64 writes =
        flow.writes | (flow.role == x86::Role::UsesFloatStack ? x86::implicit::float_stack : 0);
    for (; writes != 0; writes &= writes - 1) window_.write(std::countr_zero(writes), never);
    window_.leave<true>(step, seat, earliest, never);
    return true;
}

void Pipeline::fetch_only(FrontEnd::Code code, unsigned first, Cycle squash) {
    const Step* const steps = lowering_.steps(code.block);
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
}

} // namespace wp
