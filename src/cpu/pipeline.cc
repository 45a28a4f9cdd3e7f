#include "cpu/pipeline.hh"

#include <tuple>

namespace wp {

using x86::Dataflow;
using x86::Unit;

namespace {
constexpr u32 fetch_port = 1 << 15;

Pipeline::Fine share_of_cycle(u64 width) { return Pipeline::fine(1) / width; }
} // namespace

Pipeline::Pipeline(const Params& params, Core& core, const Ram& ram, const x86::Cpu& cpu,
                   const Witness& witness, const StatGroup& stats)
    : translator(params, core, ram, cpu.system, stats), core_(core), ram_(ram), cpu_(cpu),
      witness_(witness), fetch_step_(share_of_cycle(params["core.fetch_width"])),
      dispatch_step_(share_of_cycle(params["core.rename_width"])),
      retire_step_(share_of_cycle(params["core.retire_width"])),
      // The rest of the penalty is the cycle in which the branch issues and the one it executes in.
      depth_(fine(params["core.mispredict_cycles"] - 2)),
      fetch_lead_(depth_ + params["core.fetch_queue_entries"] * dispatch_step_),
      taken_branch_(fine(params["core.taken_branch_cycles"])),
      decode_redirect_(fine(params["btb.miss_cycles"])),
      rename_slots_(static_cast<u32>(low_bits(params.count("core.rename_width")))),
      load_ports_(params.count("core.load_ports")), store_ports_(params.count("core.store_ports")),
      forward_latency_(params["core.forward_cycles"]), device_latency_(params["dram.latency"]),
      string_line_cycles_(params["core.string_line_cycles"]),
      reorder_buffer_(params.count("core.rob_entries")),
      load_queue_(params.count("core.load_queue_entries")),
      store_queue_(params.count("core.store_queue_entries")) {
    for (std::size_t n = 0; n < units_.size(); ++n) {
        const std::string key = std::string{"units."} + x86::unit_keys[n];
        units_[n] = {params.count(key + ".latency"), params.count(key + ".ports"),
                     static_cast<u32>(params[key + ".uops"] * dispatch_step_),
                     params.count(key + ".occupancy")};
    }
}

// Fetch moves on to the line that holds the byte at page offset `end`. All code is fetched as if
// from the micro-op cache, so code that outgrows it runs too fast.
Pipeline::Fine Pipeline::enter_line(const x86::Block& block, VirtAddr page, unsigned end,
                                    Fine fetch, Cycle squash) {
    const VirtAddr address = page + end;
    const bool new_page = (timeline.fetch_line ^ address >> line_bits) >= page_size / line_size;
    timeline.fetch_line = address >> line_bits;
    Cycle time = whole(fetch);
    if (shared()) time = core_.front_end.take(time, fetch_port);
    if (new_page) {
        const Cycle translated = translator.translate(core_.itlb, address, time, squash).ready;
        if (translated < never || squash < never) time = translated;
    }
    if (time >= squash) return fine(never);
    const PhysAddr frame = end < page_size ? block.address : block.second_page;
    time = core_.caches.fetch(PhysAddr{frame.frame() * page_size + (end & page_mask)}, time);
    return std::max(fetch, fine(time));
}

template <bool Transient>
[[gnu::always_inline]] inline Cycle Pipeline::load(VirtAddr address, u64 bytes, Cycle earliest,
                                                   Cycle squash) {
    if (cpu_.system.spec_ctrl & x86::spec_ctrl::ssbd) [[unlikely]]
        earliest = std::max(earliest, timeline.store_addresses_known);
    if (Transient && earliest >= squash) return never;
    const Cycle issued = core_.ports.take(earliest, load_ports_);
    const auto [physical, translated] = translator.translate(core_.dtlb, address, issued, squash);
    if (Transient && translated >= squash) return never;
    if (translated >= never || !ram_.holds(physical)) [[unlikely]]
        return issued + device_latency_;
    if (Transient) read_watched_ |= witness_.watches(physical);

    // Only a store that starts in the same four bytes is seen, so some dependencies are missed.
    const Store& older = last_store_to(address);
    if (older.committed > issued && address - older.address < older.bytes) {
        const bool contained = address + bytes <= older.address + older.bytes;
        return std::max(translated, contained ? older.data_ready : older.committed) +
               forward_latency_;
    }
    return core_.caches.load(physical, translated, squash);
}

// A store asks for its line when it retires.
template <bool Transient>
[[gnu::always_inline]] inline void Pipeline::store(VirtAddr address, u64 bytes, Cycle address_ready,
                                                   Cycle data_ready, Cycle retired) {
    Store& record = last_store_to(address);
    timeline.store_addresses_known = std::max(timeline.store_addresses_known, address_ready + 1);
    if (Transient) {
        overwritten_stores_.emplace_back(&record, record);
        ++timeline.transient_stores;
        record = {address, bytes, std::max(address_ready, data_ready), never};
        store_queue_.occupy(timeline.stores++, fine(never));
        return;
    }
    const Cycle issued = core_.ports.take(address_ready, store_ports_);
    const auto [physical, translated] = translator.translate(core_.dtlb, address, issued, never);
    Cycle owned = retired;
    if (translated < never && ram_.holds(physical)) [[likely]]
        owned = core_.caches.own(physical, std::max(owned, translated));
    stores_done_ = std::max(stores_done_, owned + 1);
    record = {address, bytes, std::max(issued, data_ready), stores_done_};
    store_queue_.occupy(timeline.stores++, fine(stores_done_));
}

template <bool Transient, bool Shared>
Pipeline::Progress Pipeline::run(const x86::Block& block, VirtAddr page, unsigned first,
                                 unsigned end, Cycle squash) {
    if (!Transient) squash = never;
    Timeline& t = timeline;
    // Locals, because the compiler must assume that any store to a table changes the members.
    Fine fetch = t.fetch, dispatched = t.dispatch, retire = retire_;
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
        }
        const UnitTiming& unit = units_[static_cast<std::size_t>(flow->unit)];
        const u64 counts = u64{flow->fused} - 1;
        const u8 memory = flow->memory;
        fetch += fetch_step_ & counts;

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
        if (loads) {
            const bool named = memory & Dataflow::Loads;
            ready = std::max(ready, load<Transient>(named ? at->operand : at->stack,
                                                    named ? flow->memory_bytes : 8,
                                                    address_ready(named), squash));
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
        const Fine freed = Transient ? fine(never) : retire;
        reorder_buffer_.occupy(position, freed);
        position += counts & 1;
        if (loads) load_queue_.occupy(t.loads++, freed);
        // A call's return address is known at once, however late its target is.
        if (stores)
            store<Transient>(pushes ? at->stack : at->operand, pushes ? 8 : flow->memory_bytes,
                             store_address, flow->unit == Unit::Branch ? earliest : completed,
                             whole(retire));
    }
    std::tie(t.fetch, t.dispatch, retire_, t.instructions) =
        std::tuple{fetch, dispatched, retire, position};
    return {static_cast<unsigned>(flow - start), completed, watched_read};
}

Cycle Pipeline::commit(const x86::Block& block, VirtAddr page, unsigned count) {
    return (shared() ? run<false, true>(block, page, 0, count, never)
                     : run<false, false>(block, page, 0, count, never))
        .completed;
}

Pipeline::Progress Pipeline::speculate(const x86::Block& block, VirtAddr page, unsigned first,
                                       unsigned end, Cycle squash) {
    return shared() ? run<true, true>(block, page, first, end, squash)
                    : run<true, false>(block, page, first, end, squash);
}

// Younger instructions wait at dispatch, while the front end runs on.
Cycle Pipeline::fence(Cycle until, Cycle latency) {
    const Cycle completed = std::max(until, whole(retire_)) + latency;
    timeline.dispatch = std::max(timeline.dispatch, fine(completed));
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
        if (issued >= squash || !ram_.holds(address)) return ready;
        if (flow.unit == Unit::Prefetch) {
            core_.caches.load(address, issued, squash);
        } else if (!transient) {
            core_.caches.flush(address);
            stores_done_ = std::max(stores_done_ + unit.occupancy, issued + unit.latency);
        }
        return issued;
    }
    case Unit::Atomic:
        // Hardware lets younger work that needs no memory go ahead, so this is a little slow.
        return transient ? never : fence(std::max(ready, stores_done_), unit.latency);
    case Unit::String: return stream(flow, at, ready + unit.latency);
    case Unit::SaveState:
    case Unit::Pause:
    case Unit::ReadTsc:
    case Unit::ReadTscOrdered:
    case Unit::ControlFlag: timeline.dispatch += fine(unit.occupancy); return ready + unit.latency;
    case Unit::LoadFence:
    case Unit::SegmentBase: return fence(ready, unit.latency);
    case Unit::MemoryFence: return fence(std::max(ready, stores_done_), unit.latency);
    default:
        retire_ = std::max(retire_, fine(ready));
        drain(unit.latency);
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

void Pipeline::poison(const Dataflow& flow) {
    for (const u8 target : flow.targets) timeline.ready[target] = never;
    timeline.dispatch += dispatch_step_;
    reorder_buffer_.occupy(timeline.instructions++, fine(never));
}

void Pipeline::fetch_only(const x86::Block& block, VirtAddr page, unsigned first, Cycle squash) {
    const unsigned last = block.flows()[block.count - 1].end;
    for (unsigned end = block.flows()[first].end; end >> line_bits <= last >> line_bits;
         end += line_size)
        if ((page + end) >> line_bits != timeline.fetch_line && fetch_cycle() < squash)
            timeline.fetch = enter_line(block, page, end, timeline.fetch, squash);
    timeline.fetch += (block.count - first) * fetch_step_;
}

void Pipeline::squash(const Timeline& checkpoint) {
    for (; overwritten_stores_.size() > checkpoint.transient_stores; overwritten_stores_.pop_back())
        *overwritten_stores_.back().first = overwritten_stores_.back().second;
    timeline = checkpoint;
}

void Pipeline::take_branch(bool from_decode) {
    // A full queue between fetch and rename holds fetch back.
    const Fine held = fenced() ? 0 : timeline.dispatch - std::min(timeline.dispatch, fetch_lead_);
    Cycle last = whole(std::max(timeline.fetch - 1, held));
    if (shared() && last < never) last = core_.front_end.take(last + 1, fetch_port) - 1;
    timeline.fetch = fine(last) + (from_decode ? decode_redirect_ : taken_branch_);
}

void Pipeline::redirect(Cycle cycle) { timeline.fetch = fine(cycle); }

// The latency that a profile gives such an instruction includes the refill of the front end.
void Pipeline::drain(Cycle cycles) {
    timeline.dispatch = retire_ = std::max(retire_, timeline.dispatch) + fine(cycles);
    timeline.fetch =
        std::max(timeline.fetch, timeline.dispatch - std::min(timeline.dispatch, depth_));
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
    archive.field("timeline", timeline);
    archive.field("retire", retire_);
    archive.field("stores_done", stores_done_);
    archive.field("reorder_buffer", reorder_buffer_.times());
    archive.field("load_queue", load_queue_.times());
    archive.field("store_queue", store_queue_.times());
    archive.field("stores", stores_);
}

} // namespace wp
