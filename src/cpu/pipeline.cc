#include "cpu/pipeline.hh"

#include <tuple>

#include "cpu/stale_memory.hh"

namespace wp {

using x86::Dataflow;
using x86::Unit;

namespace {
constexpr u32 fetch_port = 1 << 15;

Pipeline::Fine share_of_cycle(u64 width) { return Pipeline::fine(1) / width; }
} // namespace

Pipeline::Pipeline(const Params& params, Core& core, const Ram& ram, const x86::Cpu& cpu,
                   const pred::Domain& domain, const Witness& witness, Recorder& recorder,
                   const StatGroup& stats)
    : stalls(stats), translator(params, core, ram, cpu.system, stalls, stats), core_(core),
      ram_(ram), cpu_(cpu), domain_(domain), witness_(witness), recorder_(recorder),
      fetch_step_(share_of_cycle(params["core.fetch_width"])),
      decode_step_(std::max(fetch_step_, share_of_cycle(params["decode.width"]))),
      dispatch_step_(share_of_cycle(params["core.rename_width"])),
      retire_step_(share_of_cycle(params["core.retire_width"])),
      // The rest of the penalty is the cycle in which the branch issues and the one it executes in.
      depth_(fine(params["core.mispredict_cycles"] - 2)),
      fetch_lead_(depth_ + params["core.fetch_queue_entries"] * dispatch_step_),
      decode_redirect_(params["btb.miss_cycles"]), decode_start_(params["decode.start_cycles"]),
      decode_bubble_(params["decode.branch_cycles"]), call_cycles_(params["core.call_cycles"]),
      lookahead_(params["core.lookahead_cycles"]),
      rename_slots_(static_cast<u32>(low_bits(params.count("core.rename_width")))),
      load_ports_(params.count("core.load_ports")), store_ports_(params.count("core.store_ports")),
      forward_latency_(params["core.forward_cycles"]), device_latency_(params["dram.latency"]),
      string_line_cycles_(params["core.string_line_cycles"]),
      reorder_buffer_(params.count("core.rob_entries")),
      load_queue_(params.count("core.load_queue_entries")),
      store_queue_(params.count("core.store_queue_entries")), aliases_(params), noise_(params) {
    for (std::size_t n = 0; n < units_.size(); ++n) {
        const std::string key = std::string{"units."} + x86::unit_keys[n];
        units_[n] = {params.count(key + ".latency"), params.count(key + ".ports"),
                     static_cast<u32>(params[key + ".uops"] * dispatch_step_),
                     params.count(key + ".occupancy")};
    }
}

// Fetch moves on to the line that holds the byte at page offset `end`.
Pipeline::Fine Pipeline::enter_line(const x86::Block& block, VirtAddr page, unsigned end,
                                    Fine fetch, Cycle squash) {
    const VirtAddr address = page + end;
    const bool new_page = (timeline.fetch_line ^ address >> line_bits) >= page_size / line_size;
    timeline.fetch_line = address >> line_bits;
    Cycle time = whole(fetch);
    if (shared()) time = core_.front_end.take(time, fetch_port);
    // The line was asked for when the predictors named it.
    timeline.predicted =
        std::clamp(timeline.predicted + 1, time - std::min(time, lookahead_), time);
    Cycle asked = timeline.predicted;
    if (new_page) {
        const Cycle translated = translator.translate(core_.itlb, address, asked, squash).ready;
        if (translated < never || squash < never) asked = translated;
    }
    if (std::max(time, asked) >= squash) return fine(never);
    const PhysAddr frame = end < page_size ? block.address : block.second_page;
    const PhysAddr physical{frame.frame() * page_size + (end & page_mask)};
    time = std::max(time, core_.caches.fetch(physical, asked));

    timeline.decoding = core_.fetch_caches.needs_decoding(physical);
    const bool switches = timeline.decoding && !timeline.was_decoding;
    timeline.was_decoding = timeline.decoding;
    return std::max(fetch, fine(time)) + (switches ? fine(decode_start_) : 0);
}

// When a load may issue that is ready before the addresses of all older stores are.
Cycle Pipeline::order_after_stores(VirtAddr pc, VirtAddr address, Cycle earliest, bool transient) {
    const bool held = cpu_.system.store_bypass_disabled() || aliases_.holds_back(pc);
    if (!transient && aliases_.kind == AliasPredictor::Kind::Predicted) {
        const Store& older = last_store_to(address);
        const bool aliased =
            older.address_known > earliest + 1 && address - older.address < older.bytes;
        aliases_.train(pc, aliased);
        bypassed_ = aliased && !held;
        if (bypassed_) bypass_ = {older.address, older.bytes, older.address_known, older.block};
    }
    return held ? timeline.store_addresses_known : earliest;
}

template <bool Transient>
[[gnu::always_inline]] inline Cycle Pipeline::load(VirtAddr pc, VirtAddr address, u64 bytes,
                                                   Cycle earliest, Cycle squash) {
    const bool passes = Transient && std::exchange(passing_, false);
    if (earliest < timeline.store_addresses_known && !passes)
        earliest = order_after_stores(pc, address, earliest, Transient);
    if (Transient && earliest >= squash) return never;
    const Cycle issued = last_issued_ = core_.ports.take(earliest, load_ports_);
    const auto [physical, translated] = translator.translate(core_.dtlb, address, issued, squash);
    if (Transient && translated >= squash) return never;
    if (translated >= never || !ram_.holds(physical)) [[unlikely]]
        return issued + device_latency_;
    last_loaded_ = physical;
    if (Transient) read_watched_ |= witness_.watches(physical);

    // Only a store that starts in the same four bytes is seen, so some dependencies are missed.
    const Store& older = last_store_to(address);
    if (older.committed > issued && address - older.address < older.bytes && !passes) {
        const bool contained = address + bytes <= older.address + older.bytes;
        return std::max(translated, contained ? older.data_ready : older.committed) +
               forward_latency_;
    }
    return core_.caches.load(physical, translated, squash);
}

// A store asks for its line when it retires.
template <bool Transient>
[[gnu::always_inline]] inline void Pipeline::store(VirtAddr block, VirtAddr address, u64 bytes,
                                                   Cycle address_ready, Cycle data_ready,
                                                   Cycle retired) {
    Store& record = last_store_to(address);
    timeline.store_addresses_known = std::max(timeline.store_addresses_known, address_ready + 1);
    if (Transient) {
        overwritten_stores_.emplace_back(&record, record);
        ++timeline.transient_stores;
        record = {address, bytes, address_ready + 1, std::max(address_ready, data_ready),
                  never,   block};
        store_queue_.occupy(timeline.stores++, fine(never));
        return;
    }
    const Cycle issued = core_.ports.take(address_ready, store_ports_);
    const auto [physical, translated] = translator.translate(core_.dtlb, address, issued, never);
    Cycle owned = retired;
    if (translated < never && ram_.holds(physical)) [[likely]]
        owned = core_.caches.own(physical, std::max(owned, translated));
    stores_done_ = std::max(stores_done_, owned + 1);
    record = {address, bytes, address_ready + 1, std::max(issued, data_ready), stores_done_, block};
    store_queue_.occupy(timeline.stores++, fine(stores_done_));
}

template <bool Transient, bool Shared, bool Recorded>
Pipeline::Progress Pipeline::run(const x86::Block& block, VirtAddr page, unsigned first,
                                 unsigned end, Cycle squash) {
    if (!Transient) squash = never;
    Timeline& t = timeline;
    // Locals, because the compiler must assume that any store to a table changes the members.
    Fine fetch = t.fetch, dispatched = t.dispatch, retire = retire_;
    Fine step = fetch_step();
    u32 position = t.instructions;
    u64 line = t.fetch_line - (page >> line_bits);
    Cycle completed = never;
    VirtAddr watched_read = 0;

    const Dataflow* const start = block.flows() + first;
    const Dataflow* flow = start;
    const Addresses* at = &cpu_.addresses[block.count - first];
    for (const Dataflow* stop = block.flows() + end; flow != stop; ++flow, --at) {
        if (flow->end >> line_bits != line) {
            fetch = enter_line(block, page, flow->end, fetch, squash);
            line = flow->end >> line_bits;
            step = fetch_step();
        }
        const UnitTiming& unit = units_[static_cast<std::size_t>(flow->unit)];
        const u64 counts = u64{flow->fused} - 1;
        const u8 memory = flow->memory;
        fetch += step & counts;

        Fine dispatch = std::max(std::max(dispatched + (unit.slots & counts), fetch + depth_),
                                 reorder_buffer_.room_for(position, Shared));
        const bool loads = memory & (Dataflow::Loads | Dataflow::Pops);
        const bool stores = memory & (Dataflow::Stores | Dataflow::Pushes);
        if (loads) dispatch = std::max(dispatch, load_queue_.room_for(t.loads, Shared));
        if (stores) dispatch = std::max(dispatch, store_queue_.room_for(t.stores, Shared));
        if (Transient && whole(dispatch) + 1 >= squash) break;
        if (Shared && counts)
            dispatch =
                std::max(dispatch, fine(core_.front_end.take(whole(dispatch), rename_slots_)));
        dispatched = dispatch;

        const Cycle earliest = whole(dispatch) + 1;
        const auto later = [&](Cycle cycle, u8 value) {
            return std::max(cycle, Cycle{t.ready[value]});
        };
        const auto address_ready = [&](bool named) {
            return named ? later(later(earliest, flow->address[0]), flow->address[1])
                         : later(earliest, x86::Rsp);
        };
        Cycle ready = earliest;
#pragma GCC unroll 4
        for (const u8 source : flow->sources) ready = later(ready, source);
        const Cycle operands_ready = ready;
        const u64 fills = Recorded ? core_.caches.data_fills() : 0;
        if (Recorded) std::tie(last_loaded_, last_issued_) = std::pair{PhysAddr{}, never};
        if (loads) {
            const bool named = memory & Dataflow::Loads;
            ready =
                std::max(ready, load<Transient>(page + flow->end, named ? at->operand : at->stack,
                                                named ? flow->memory_bytes : 8,
                                                address_ready(named), squash));
            if (!Transient && bypassed_) [[unlikely]] {
                bypassed_ = false;
                break;
            }
            if (Transient && std::exchange(read_watched_, false))
                watched_read = page + block.insns()[flow - block.flows()].offset;
        }
        const bool pushes = memory & Dataflow::Pushes;
        const Cycle store_address = stores ? address_ready(!pushes) : 0;

        completed = never;
        if (flow->unit >= Unit::Divide) [[unlikely]] {
            std::tie(t.fetch, t.dispatch, retire_) = std::tuple{fetch, dispatched, retire};
            completed = execute_special(*flow, *at, ready, squash);
            std::tie(fetch, dispatched, retire) = std::tuple{t.fetch, t.dispatch, retire_};
        } else if (!Transient || ready < squash) {
            completed = (unit.ports ? core_.ports.take(ready, unit.ports) : ready) + unit.latency;
        }
#pragma GCC unroll 4
        for (const u8 target : flow->targets) t.ready[target] = completed;

        if (!Transient)
            retire = std::max(retire + (retire_step_ & counts),
                              fine(std::max(completed, store_address) + 1));
        const bool filled = Recorded && core_.caches.data_fills() != fills;
        const Fine freed = Transient ? fine(never) : retire;
        reorder_buffer_.occupy(position, freed);
        position += counts & 1;
        if (loads) load_queue_.occupy(t.loads++, freed);
        // A call's return address is known at once, however late its target is.
        if (stores)
            store<Transient>(StaleMemory::name(block, page), pushes ? at->stack : at->operand,
                             pushes ? 8 : flow->memory_bytes, store_address,
                             flow->unit == Unit::Branch ? earliest : completed, whole(retire));
        if (Recorded) {
            Event& event =
                record(block, page, static_cast<unsigned>(flow - block.flows()), fetch, dispatch);
            event.flags |= (filled ? Event::Filled : 0) |
                           (witness_.watches(last_loaded_) ? Event::Watched : 0);
            event.physical = last_loaded_.value();
            event.issue =
                event.flags & Event::Loads ? last_issued_ : std::max(operands_ready, store_address);
            if (event.issue >= squash) event.issue = never;
            // A load's data may arrive after the squash.
            event.complete =
                loads && completed >= never ? ready : std::max(completed, store_address);
            event.retire = Transient ? 0 : whole(retire);
        }
    }
    std::tie(t.fetch, t.dispatch, retire_, t.instructions) =
        std::tuple{fetch, dispatched, retire, position};
    return {static_cast<unsigned>(flow - start), completed, watched_read};
}

template <bool Transient>
[[gnu::always_inline]] inline Pipeline::Progress
Pipeline::run_suitably(const x86::Block& block, VirtAddr page, unsigned first, unsigned end,
                       Cycle squash) {
    if (recorder_.on()) [[unlikely]]
        return shared() ? run<Transient, true, true>(block, page, first, end, squash)
                        : run<Transient, false, true>(block, page, first, end, squash);
    return shared() ? run<Transient, true, false>(block, page, first, end, squash)
                    : run<Transient, false, false>(block, page, first, end, squash);
}

Pipeline::Progress Pipeline::commit(const x86::Block& block, VirtAddr page, unsigned first,
                                    unsigned end) {
    return run_suitably<false>(block, page, first, end, never);
}

Pipeline::Progress Pipeline::speculate(const x86::Block& block, VirtAddr page, unsigned first,
                                       unsigned end, Cycle squash) {
    return run_suitably<true>(block, page, first, end, squash);
}

Event& Pipeline::record(const x86::Block& block, VirtAddr page, unsigned index, Fine fetch,
                        Fine dispatch) {
    const x86::Insn& insn = block.insns()[index];
    const Dataflow& flow = block.flows()[index];
    const Addresses& at = cpu_.addresses[block.count - index];
    Event& event = recorder_.add(Event::Instruction, domain_, page + insn.offset, whole(fetch));
    event.code = cpu_.copy_instruction(block, index, event.text).value();
    event.detail =
        u64{insn.length} << 8 |
        static_cast<u64>(index + 1 == block.count ? block.branch : x86::BranchKind::None);
    event.dispatch = whole(dispatch);
    event.issue = event.complete = never;
    if (flow.memory & (Dataflow::Loads | Dataflow::Pops)) {
        event.flags |= Event::Loads;
        event.address = flow.memory & Dataflow::Loads ? at.operand : at.stack;
    }
    if (flow.unit == Unit::Prefetch || flow.unit == Unit::Flush) {
        event.flags |= flow.unit == Unit::Flush ? Event::Flushes : Event::Loads;
        event.address = at.operand;
    }
    if (flow.unit == Unit::ReadTsc || flow.unit == Unit::ReadTscOrdered)
        event.flags |= Event::ReadsTime;
    if (flow.memory & (Dataflow::Stores | Dataflow::Pushes)) {
        event.flags |= Event::Stores;
        event.other = flow.memory & Dataflow::Pushes ? at.stack : at.operand;
    }
    for (const u8 value : flow.targets) event.registers = event.registers << 6 | value;
    for (const u8 value : flow.address) event.registers = event.registers << 6 | value;
    for (const u8 value : flow.sources) event.registers = event.registers << 6 | value;
    return event;
}

// Younger instructions wait at dispatch, while the front end runs on.
Cycle Pipeline::fence(Cycle until, Cycle latency) {
    const Cycle completed = std::max(until, whole(retire_)) + latency;
    timeline.dispatch = std::max(timeline.dispatch, fine(completed));
    charge(Stall::Serialising, latency);
    return completed;
}

Cycle Pipeline::execute_special(const Dataflow& flow, const Addresses& at, Cycle ready,
                                Cycle squash) {
    const UnitTiming& unit = units_[static_cast<std::size_t>(flow.unit)];
    const bool transient = squash < never;
    if (transient && flow.unit >= Unit::LoadFence) {
        // It waits for all older work, and that includes the mispredicted branch.
        timeline.dispatch = fine(never);
        return never;
    }
    if (ready >= squash) return never;

    switch (flow.unit) {
    case Unit::Divide:
    case Unit::Divide64:
    case Unit::FloatDivide:
    case Unit::X87Function: {
        const Cycle issued = std::max(ready, core_.divider_free);
        if (issued >= squash) return never;
        core_.divider_free = std::min(issued + unit.occupancy, squash);
        return issued + unit.latency;
    }
    case Unit::Prefetch:
    case Unit::Flush: {
        const auto [address, issued] = translator.translate(core_.dtlb, at.operand, ready, squash);
        last_issued_ = ready;
        if (issued >= squash || !ram_.holds(address)) return ready;
        last_loaded_ = address;
        if (flow.unit == Unit::Prefetch) {
            core_.caches.load(address, issued, squash);
        } else if (!transient) {
            core_.caches.flush(address);
            if (noise_.refetches(issued)) core_.caches.load(address, issued);
            stores_done_ = std::max(stores_done_ + unit.occupancy, issued + unit.latency);
        }
        return issued;
    }
    case Unit::Atomic:
        // Hardware lets younger work that needs no memory go ahead, so this is a little slow.
        return transient ? never : fence(std::max(ready, stores_done_), unit.latency);
    case Unit::String: return stream(flow, at, ready + unit.latency);
    case Unit::ReadTsc:
    case Unit::ReadTscOrdered:
        if (noise_.delays_timer(ready)) timeline.dispatch += fine(device_latency_);
        [[fallthrough]];
    case Unit::SaveState:
    case Unit::Pause:
    case Unit::ControlFlag: timeline.dispatch += fine(unit.occupancy); return ready + unit.latency;
    case Unit::LoadFence:
    case Unit::SegmentBase: return fence(ready, unit.latency);
    case Unit::MemoryFence: return fence(std::max(ready, stores_done_), unit.latency);
    default:
        retire_ = std::max(retire_, fine(ready));
        drain(unit.latency);
        charge(flow.unit == Unit::Msr ? Stall::Msr : Stall::Serialising, unit.latency);
        return now();
    }
}

// An access outside the queues. Returns when its line is there.
Cycle Pipeline::touch(VirtAddr address, bool write, Cycle issued) {
    const auto [physical, translated] = translator.translate(core_.dtlb, address, issued, never);
    if (translated >= never || !ram_.holds(physical)) return issued;
    return write ? core_.caches.own(physical, translated) : core_.caches.load(physical, translated);
}

// One piece of a string instruction. Every piece pays the start-up, and there is one for each page.
Cycle Pipeline::stream(const Dataflow& flow, const Addresses& at, Cycle start) {
    const bool backward = cpu_.regs.control_flags & x86::rflags::df;
    Cycle completed = start;
    for (u64 done = 0; done < cpu_.string_bytes; done += line_size) {
        const u64 offset = backward ? -done : done;
        start += string_line_cycles_;
        if (flow.memory & Dataflow::Loads)
            completed = std::max(completed, touch(at.operand + offset, false, start));
        if (flow.memory & (Dataflow::Pushes | Dataflow::Pops))
            completed = std::max(completed,
                                 touch(at.stack + offset, flow.memory & Dataflow::Pushes, start));
    }
    timeline.dispatch = std::max(timeline.dispatch, fine(start));
    return completed;
}

void Pipeline::warm(const x86::Block& block, VirtAddr page, unsigned count, Cycle now) {
    for (unsigned n = 0; n < count; ++n) {
        const Dataflow& flow = block.flows()[n];
        const Addresses& at = cpu_.addresses[block.count - n];
        if ((page + flow.end) >> line_bits != timeline.fetch_line)
            enter_line(block, page, flow.end, fine(now), never);
        if (flow.unit == Unit::String)
            stream(flow, at, now);
        else if (flow.memory & (Dataflow::Loads | Dataflow::Stores))
            touch(at.operand, flow.memory & Dataflow::Stores, now);
        else if (flow.memory)
            touch(at.stack, flow.memory & Dataflow::Pushes, now);
    }
}

void Pipeline::poison(const x86::Block& block, VirtAddr page, unsigned index) {
    if (recorder_.on())
        record(block, page, index, timeline.fetch,
               std::max(timeline.dispatch, timeline.fetch + depth_))
            .flags |= Event::Faulted;
    for (const u8 target : block.flows()[index].targets) timeline.ready[target] = never;
    timeline.dispatch += dispatch_step_;
    reorder_buffer_.occupy(timeline.instructions++, fine(never));
}

void Pipeline::fetch_only(const x86::Block& block, VirtAddr page, unsigned first, Cycle squash) {
    const unsigned last = block.flows()[block.count - 1].end;
    for (unsigned end = block.flows()[first].end; end >> line_bits <= last >> line_bits;
         end += line_size)
        if ((page + end) >> line_bits != timeline.fetch_line && fetch_cycle() < squash) {
            if (recorder_.on()) recorder_.add(Event::Fetch, domain_, page + end, fetch_cycle());
            timeline.fetch = enter_line(block, page, end, timeline.fetch, squash);
        }
    timeline.fetch += (block.count - first) * fetch_step();
}

void Pipeline::squash(const Timeline& checkpoint) {
    for (; overwritten_stores_.size() > checkpoint.transient_stores; overwritten_stores_.pop_back())
        *overwritten_stores_.back().first = overwritten_stores_.back().second;
    timeline = checkpoint;
}

void Pipeline::take_branch(const pred::Branch& branch, bool from_decode) {
    // A full queue between fetch and rename holds fetch back.
    const Fine held = fenced() ? 0 : timeline.dispatch - std::min(timeline.dispatch, fetch_lead_);
    Cycle last = whole(std::max(timeline.fetch - 1, held));
    if (shared() && last < never) last = core_.front_end.take(last + 1, fetch_port) - 1;
    const Cycle cycles = core_.fetch_caches.taken_branch_cycles(branch.pc);
    // Whatever was just decoded is in the micro-op cache now, if the branch stays in its line.
    const Cycle least = std::max(timeline.decoding ? decode_bubble_ : 0,
                                 x86::is_call(branch.kind) ? call_cycles_ : 0);
    timeline.decoding &= !core_.fetch_caches.has_op_cache();
    timeline.fetch = fine(last + (from_decode ? decode_redirect_ : std::max(cycles, least)));
    if (from_decode) timeline.predicted = fetch_cycle();
}

void Pipeline::redirect(Cycle cycle) {
    timeline.fetch = fine(cycle);
    timeline.predicted = cycle;
    timeline.was_decoding = false;
}

// The latency that a profile gives such an instruction includes the refill of the front end.
void Pipeline::drain(Cycle cycles) {
    timeline.dispatch = retire_ = std::max(retire_, timeline.dispatch) + fine(cycles);
    timeline.fetch =
        std::max(timeline.fetch, timeline.dispatch - std::min(timeline.dispatch, depth_));
    timeline.predicted = fetch_cycle();
}

void Pipeline::prepare(const Dataflow& flow) {
    timeline.dispatch = std::max(
        {timeline.dispatch, timeline.fetch + depth_, flow.unit == Unit::ReadTsc ? 0 : retire_});
}

void Pipeline::wait_until(Cycle cycle) {
    if (cycle > now()) drain(cycle - std::min(cycle, std::max(whole(retire_), now())));
}

bool Pipeline::window_full(Cycle squash) const {
    const Fine room = std::max({reorder_buffer_.room_for(timeline.instructions, shared()),
                                load_queue_.room_for(timeline.loads, shared()),
                                store_queue_.room_for(timeline.stores, shared())});
    return whole(room) + 1 >= squash;
}

void Pipeline::serialize(const Archive& archive) {
    translator.serialize(archive.child("translator"));
    archive.newer_field("timeline", timeline);
    archive.field("retire", retire_);
    archive.field("stores_done", stores_done_);
    archive.field("reorder_buffer", reorder_buffer_.times());
    archive.field("load_queue", load_queue_.times());
    archive.field("store_queue", store_queue_.times());
    archive.newer_field("recent_stores", stores_);
    aliases_.serialize(archive);
}

} // namespace wp
