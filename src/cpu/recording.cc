// The pipeline's events, for those who trace it.

#include "cpu/pipeline.hh"

namespace wp {

using x86::Dataflow;
using x86::Role;

namespace {

// Appends so many Values. To a reader the x87 unit is one register.
u64 append(u64 packed, u64 values, unsigned count, u8 none) {
    if (values & x86::implicit::float_stack)
        values = (values & ~x86::implicit::float_stack) | x86::implicit::float_status;
    for (; count > 0; --count, values &= values - 1)
        packed = packed << Event::value_bits |
                 (values ? static_cast<u64>(std::countr_zero(values)) : none);
    return packed;
}

} // namespace

Event& Pipeline::record(FrontEnd::Code code, unsigned index, Fine renamed) {
    const x86::Block& block = code.block;
    const x86::Insn& insn = block.insns()[index];
    const Dataflow& flow = block.flows()[index];
    Event& event = recorder_.add(Event::Instruction, domain_, code.page + insn.offset,
                                 std::min(front_end.now(), whole(renamed)));
    event.code = cpu_.copy_instruction(block, index, event.text).value();
    event.set_detail(insn.length, index + 1 == block.count ? block.branch : x86::BranchKind::None);
    event.dispatch = whole(renamed);
    event.issue = event.complete = never;
    if (flow.loads()) {
        event.flags |= Event::Loads;
        event.address = cpu_.gate.fault.address; // unless the load has an effect
    }
    if (x86::reads_time(flow.role)) event.flags |= Event::ReadsTime;
    const u64 stack = flow.float_stack();
    event.registers = append(0, flow.writes | stack, Event::targets, x86::NoTarget);
    for (const u8 value : flow.address)
        event.registers = event.registers << Event::value_bits | value;
    event.registers = append(event.registers, flow.reads | stack,
                             Event::sources - std::size(flow.address), x86::NoSource);
    return event;
}

void Pipeline::record(FrontEnd::Code code, unsigned index, const Flight& flight,
                      const Effect* effects, Cycle retired, bool filled) {
    Event& event = record(code, index, flight.seat.renamed);
    const bool flushes = code.block.flows()[index].role == Role::Flushes;
    PhysAddr stored;
    for (const Effect* effect = flight.effect; effect-- != effects;) {
        if (effect->kind == Effect::Store) {
            event.flags |= Event::Stores;
            event.other = effect->address;
            stored = effect->physical;
        } else if (effect->kind <= Effect::Hint) {
            event.flags |= flushes ? Event::Flushes : Event::Loads;
            event.address = effect->address;
            event.physical =
                flight.ready < never || flight.watched || filled ? effect->physical.value() : 0;
        }
    }
    const bool watched = retired ? witness_.watches(PhysAddr{event.physical}) : flight.watched;
    event.flags |= (filled ? Event::Filled : 0) | (watched ? Event::Watched : 0);
    if (flight.guarded)
        event.flags |=
            (shadows.delay() ? Event::Held : 0) | (shadows.was_quiet() ? Event::Quiet : 0);
    const bool reads = event.flags & (Event::Loads | Event::Flushes);
    if (!reads) event.physical = stored.value();
    event.issue = std::min(reads           ? flight.read_at
                           : flight.issued ? flight.issued
                                           : flight.ready,
                           never);
    // A load's data may arrive after the squash, or come from rename before the load has issued.
    const Cycle loaded = flight.result < never ? flight.result : flight.ready;
    event.complete = std::min(reads ? loaded : std::max(flight.result, event.issue), never);
    event.retire = retired;
}

} // namespace wp
