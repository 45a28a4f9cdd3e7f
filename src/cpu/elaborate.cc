// The timing of instructions that are more than one micro-op between their loads and their stores.

#include "cpu/pipeline.hh"

namespace wp {

using x86::Role;

template <bool Transient, bool Shared> class Pipeline::Elaborate {
public:
    Elaborate(Pipeline& pipeline, Flight& flight, const x86::Insn& insn, const x86::Dataflow& flow,
              Cycle squash)
        : pipeline_(pipeline), window_(pipeline.window_), memory_(pipeline.memory), flight_(flight),
          step_(flight.step), timing_(*step_.timing), insn_(insn), flow_(flow), squash_(squash),
          reads_(timing_.reads(flow)), writes_(flow.writes),
          began_(flight.seat.renamed - step_.rename_time) {}

    void run() {
        // It waits for all older work, and that includes whatever started the wrong path.
        if (Transient && x86::stops_speculation(flow_.role)) {
            window_.hold(fine(never));
            return give_up();
        }
        read_notes();
        read_registers();
        if (flow_.role == Role::Streams && insn_.repeat) {
            stream();
        } else {
            load();
            if (flight_.passed) return;
            execute();
            order();
            store();
        }
        write_registers();
    }

private:
    static constexpr u64 pointers = x86::implicit::rsi | x86::implicit::rdi;

    template <class Visit> void for_each_effect(const Visit& visit) const {
        for (const Effect* effect = first_; effect->insn == step_.remaining; ++effect)
            visit(*effect);
    }

    void give_up() {
        flight_.ready = flight_.issued = flight_.result = flight_.done = never;
        for_each_effect([&](const Effect&) { ++flight_.effect; });
    }

    void read_notes() {
        for_each_effect([&](const Effect& effect) {
            ++flight_.effect;
            if (effect.kind == Effect::Registers) {
                reads_ |= effect.address;
                writes_ |= effect.physical.value();
            } else if (effect.kind == Effect::Exchange) {
                const unsigned one = std::countr_zero(effect.address),
                               other = std::bit_width(effect.address) - 1;
                const Cycle held = window_.ready(one);
                window_.write(one, window_.ready(other));
                window_.write(other, held);
            } else if (effect.kind == Effect::Quotient && timing_.slowest > timing_.latency) {
                const u64 most =
                    8 * std::max<u64>(insn_.memory_bytes ? insn_.memory_bytes : insn_.width, 1);
                longer_ = (timing_.slowest - timing_.latency + 1) *
                          (std::clamp<u64>(effect.address, 1, most) - 1) / most;
            }
        });
    }

    void read_registers() {
        all_ready_ = flight_.ready = flight_.earliest();
        for_each_value(reads_, [&](unsigned value) {
            const Cycle ready = window_.ready(value);
            all_ready_ = std::max(all_ready_, ready);
            const Cycle slack =
                ready < never ? timing_.latency - timing_.latency_in(timing_.from, flow_, value)
                              : 0;
            flight_.ready = std::max(flight_.ready, less_by(ready, slack));
        });
    }

    // Those of a string instruction.
    Cycle pointers_ready() const {
        Cycle ready = flight_.earliest();
        for_each_value(reads_ & pointers,
                       [&](unsigned value) { ready = std::max(ready, window_.ready(value)); });
        return ready;
    }

    Cycle address_ready(const Step::Sources& sources) const {
        if (flow_.role == Role::Streams) return pointers_ready();
        const bool named = flow_.memory && flow_.role != Role::ComputesAddress;
        return window_.ready(sources, named ? flight_.earliest() : all_ready_);
    }

    // What changes the system's state is never replayed, so its loads pass no store.
    bool loads_in_order() const {
        return flow_.role >= Role::Streams && flow_.role != Role::Atomic;
    }

    void load() {
        const Cycle start = std::max(address_ready(step_.load_address),
                                     loads_in_order() ? less_by(memory_.addresses_known(), 1) : 0);
        for_each_effect([&](const Effect& effect) {
            if (effect.kind == Effect::Load && !flight_.passed)
                pipeline_.load<Transient, Shared>(flight_, effect, start, squash_);
            if (effect.kind == Effect::Hint) hint(effect, start);
        });
    }

    void hint(Effect effect, Cycle start) {
        if (flight_.guarded && start < squash_) {
            const Shadows::Ruling ruling = pipeline_.shadows.rule(effect, flight_.pc, start);
            start = ruling.start;
            if (Transient && ruling.quiet) effect.target = Effect::Target::Forbidden;
        }
        const bool flushes = flow_.role == Role::Flushes;
        const Cycle done = memory_.hint({effect, step_, flight_.pc, flight_.earliest(), start},
                                        flushes ? &timing_ : nullptr, squash_);
        flight_.ready = done;
        flight_.read_at = start;
        if (flushes && !Transient && effect.target == Effect::Target::Memory &&
            pipeline_.noise_.refetches(done))
            pipeline_.core_.caches.load(effect.physical, done);
    }

    void execute() {
        Cycle first = flight_.ready, last = 0;
        if (timing_.busy && first < squash_)
            first = pipeline_.core_.dividers[flow_.floats].take(
                first, timing_.busy + fine(longer_) / 2, squash_);
        const Cycle start = first;
        for (std::size_t n = 0; n < timing_.ports.size(); ++n) {
            const u32 ports = n ? timing_.ports[n] : flight_.seat.ports;
            last = std::max(last, window_.issue<Transient, Shared>(ports, start, squash_));
            if (n == 0) flight_.issued = first = last;
        }
        if (Transient && first >= squash_ && (timing_.latency || timing_.busy)) first = never;
        flight_.issued = std::max(flight_.issued, flight_.earliest());
        const Cycle latency = flow_.role == Role::Flushes ? 0 : timing_.latency + longer_;
        flight_.result = std::max(first + latency, last + (latency != 0));
        if (flow_.role != Role::Flushes && timing_.interval)
            window_.hold(began_ + timing_.interval);
    }

    // When it has been renamed, and all before it are done.
    Cycle oldest() const { return std::max(whole(began_), less_by(window_.retired(), 1)); }

    // Younger instructions wait at rename, while the front end runs on.
    void fence(Cycle until) {
        flight_.result = std::max(until, oldest()) + timing_.latency;
        window_.hold(fine(flight_.result));
        pipeline_.charge(Stall::Serialising, timing_.latency);
    }

    void drain(Cycle until, Stall cause) {
        window_.hold(fine(until));
        pipeline_.drain(less_by(timing_.latency, whole(step_.rename_time)));
        pipeline_.charge(cause, timing_.latency);
        flight_.result = pipeline_.now();
        ends_ = true;
    }

    void read_time(Cycle start) {
        flight_.result = start + timing_.latency;
        const Cycle noise = pipeline_.noise_.delays_timer(start) ? pipeline_.dram_cycles_ : 0;
        window_.hold(fine(start + noise) + timing_.interval);
    }

    // It takes effect when it is the oldest, and all older stores have reached the cache. Some
    // cores let its result and younger loads go ahead of that.
    void lock() {
        const Cycle owned = less_by(flight_.ready, pipeline_.core_.caches.l1d_latency());
        const Cycle start = std::max(oldest(), memory_.drained());
        if (!Transient) pipeline_.charge(Stall::Serialising, timing_.latency);
        if (pipeline_.speculative_locks_ && pipeline_.early_locked_results_) {
            flight_.result = flight_.ready + 1;
            flight_.done = std::max(flight_.done, start + timing_.latency);
            return;
        }
        flight_.result = Transient ? never : std::max(owned, start) + timing_.latency;
        if (!pipeline_.speculative_locks_) memory_.hold_loads(flight_.result);
    }

    void order() {
        const Cycle ready = flight_.ready - 1;
        switch (flow_.role) {
        case Role::ChangesMode: window_.hold(fine(std::min(flight_.result, never))); break;
        case Role::ReadsTime: read_time(whole(began_)); break;
        case Role::ReadsTimeInOrder: read_time(oldest()); break;
        case Role::Atomic: lock(); break;
        case Role::FencesStores: flight_.result = std::max(flight_.result, memory_.posted()); break;
        case Role::FencesLoads: fence(0); break;
        case Role::FencesMemory: fence(memory_.drained()); break;
        case Role::Enters:
        case Role::Drains: drain(ready, Stall::Serialising); break;
        case Role::UsesMsr: drain(ready, Stall::Msr); break;
        case Role::Serialises: drain(std::max(ready, memory_.drained()), Stall::Serialising); break;
        default: break;
        }
        flight_.done = ends_ ? flight_.result - 1 : std::max(flight_.done, flight_.result);
    }

    void store() {
        for_each_effect([&](const Effect& effect) {
            if (effect.kind == Effect::Store)
                pipeline_.store<Transient, Shared>(flight_, effect,
                                                   address_ready(step_.store_address), squash_);
        });
        if (!Transient && flow_.role == Role::BypassesCaches)
            memory_.commit(std::max(window_.retired(), flight_.done + 1), true);
    }

    // One piece of a REP string, a line at a time. There is a piece for each page, and the first
    // pays the start-up.
    void stream() {
        const Cycle start = std::max({all_ready_ - 1 - whole(step_.rename_time), whole(began_),
                                      memory_.addresses_known()}) +
                            (pipeline_.unfinished_string_ == flight_.pc ? 0 : timing_.latency);
        if (!Transient)
            pipeline_.unfinished_string_ = pipeline_.cpu_.regs.rip <= flight_.pc ? flight_.pc : 0;
        Cycle reading = start, writing = start;
        std::array<Cycle, 2 * page_size / line_size> arrivals{}; // of the lines read so far
        std::size_t lines_read = 0, lines_written = 0;
        flight_.result = flight_.ready = flight_.issued = start;
        for (const Effect* next = first_;
             next != flight_.effect && std::max(reading, writing) < squash_;) {
            Effect line = *next++;
            for (; next != flight_.effect && next->kind == line.kind &&
                   next->physical == line.physical + line.bytes &&
                   (next->physical + (next->bytes - 1U)).line() ==
                       (line.physical + (line.bytes > 8 ? 15 : 0)).line();
                 ++next) {
                if (line.bytes + next->bytes <= Effect::most_bytes)
                    std::memcpy(line.replaced + line.bytes, next->replaced, next->bytes);
                line.bytes += next->bytes;
            }
            if (line.kind == Effect::Load) {
                pipeline_.load<Transient, Shared>(
                    flight_, line, std::max(reading, memory_.addresses_known()), squash_);
                arrivals[std::min(lines_read++, arrivals.size() - 1)] = flight_.ready;
                reading += pipeline_.string_line_cycles_;
                continue;
            }
            if (lines_read)
                flight_.result =
                    arrivals[std::min({++lines_written, lines_read - 1, arrivals.size() - 1})];
            writing = std::max(writing, memory_.room(Shared));
            if (writing >= squash_) break;
            pipeline_.store<Transient, Shared>(flight_, line, writing, squash_);
            if (!Transient) memory_.commit(std::max(window_.retired(), flight_.done));
            writing += pipeline_.string_line_cycles_;
        }
        const Cycle last = std::max(reading, writing);
        window_.hold(fine(last < squash_ ? last : never));
        flight_.result =
            std::max(last, writes_ & x86::implicit::flags || !lines_written ? flight_.ready : 0);
        flight_.done = std::max(flight_.done, flight_.result);
        flight_.issued = start < squash_ ? start : never;
    }

    void write_registers() {
        if (flow_.role == Role::Streams && !insn_.repeat) {
            const Cycle moved = pointers_ready() + 1;
            for_each_value(writes_ & pointers,
                           [&](unsigned value) { window_.write(value, moved); });
            writes_ &= ~pointers;
        }
        for_each_value(writes_, [&](unsigned value) {
            const Cycle own = flight_.result + timing_.latency_in(timing_.to, flow_, value);
            window_.write(value, flight_.result < never ? less_by(own, timing_.latency) : never);
        });
    }

    Pipeline& pipeline_;
    Window& window_;
    LoadStoreUnit& memory_;
    Flight& flight_;
    const Effect* const first_ = flight_.effect;
    const Step& step_;
    const FormTiming& timing_;
    const x86::Insn& insn_;
    const x86::Dataflow& flow_;
    const Cycle squash_;
    u64 reads_;
    u64 writes_;
    const Fine began_;    // when its first micro-op was renamed
    Cycle all_ready_ = 0; // its registers
    Cycle longer_ = 0;    // than its latency, for these operands
    bool ends_ = false;   // it has drained the pipeline
};

template <bool Transient, bool Shared>
void Pipeline::run_elaborate(Flight& flight, const x86::Block& block, unsigned index,
                             Cycle squash) {
    Elaborate<Transient, Shared>{*this, flight, block.insns()[index], block.flows()[index], squash}
        .run();
}

template void Pipeline::run_elaborate<false, false>(Flight&, const x86::Block&, unsigned, Cycle);
template void Pipeline::run_elaborate<false, true>(Flight&, const x86::Block&, unsigned, Cycle);
template void Pipeline::run_elaborate<true, false>(Flight&, const x86::Block&, unsigned, Cycle);
template void Pipeline::run_elaborate<true, true>(Flight&, const x86::Block&, unsigned, Cycle);

} // namespace wp
