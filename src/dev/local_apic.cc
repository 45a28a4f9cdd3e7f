#include "dev/local_apic.hh"

#include <bit>

#include "arch/x86/system_registers.hh"

namespace wp {

namespace {

enum Register : u16 {
    Id = 0x20,
    Version = 0x30,
    TaskPriority = 0x80,
    ProcessorPriority = 0xa0,
    EndOfInterrupt = 0xb0,
    LogicalId = 0xd0,
    Format = 0xe0,
    Spurious = 0xf0,
    InService = 0x100,
    Requested = 0x200,
    CommandLow = 0x300,
    CommandHigh = 0x310,
    LocalVectors = 0x320,
    InitialCount = 0x380,
    CurrentCount = 0x390,
    Divide = 0x3e0,
};

// Vectors below 16 are illegal, so 0 can stand for none.
u8 highest(const std::array<u32, 8>& vectors) {
    for (unsigned word = 8; word-- > 0;)
        if (vectors[word]) return static_cast<u8>(word * 32 + std::bit_width(vectors[word]) - 1);
    return 0;
}

} // namespace

LocalApic::LocalApic(const Params& params, InterruptBus& bus, u8 id)
    : bus_(bus), id_(id), tsc_(params["clock.core_hz"], params["clock.tsc_hz"]),
      crystal_(params["clock.core_hz"], params["clock.crystal_hz"]) {}

u32 LocalApic::read(u32 offset, Cycle now) const {
    if (offset % 16 != 0) return 0;
    if (offset - InService < 0x80) return state_.in_service[(offset - InService) / 16];
    if (offset - Requested < 0x80) return state_.requested[(offset - Requested) / 16];
    if (offset - LocalVectors < 16U * Count)
        return state_.local_vectors[(offset - LocalVectors) / 16];
    switch (offset) {
    case Id: return u32{id_} << 24;
    case Version: return (Count - 1U) << 16 | 0x15;
    case TaskPriority: return state_.task_priority;
    case ProcessorPriority: return processor_priority();
    case LogicalId: return state_.logical_id;
    case Format: return state_.format;
    case Spurious: return state_.spurious;
    case CommandLow: return static_cast<u32>(state_.command);
    case CommandHigh: return static_cast<u32>(state_.command >> 32);
    case InitialCount: return state_.initial_count;
    case CurrentCount:
        if (timer_mode() == TimerMode::TscDeadline || state_.timer_deadline == never) return 0;
        return static_cast<u32>(
            crystal_.ticks_at(state_.timer_deadline - std::min(now, state_.timer_deadline)) /
            divisor());
    case Divide: return state_.divide;
    default: return 0;
    }
}

void LocalApic::write(u32 offset, u32 value, Cycle now) {
    if (offset % 16 == 0 && offset - LocalVectors < 16U * Count) {
        const bool had_deadline = timer_mode() == TimerMode::TscDeadline;
        state_.local_vectors[(offset - LocalVectors) / 16] = value & 0x7a7ff;
        if (had_deadline != (timer_mode() == TimerMode::TscDeadline)) {
            state_.timer_deadline = never;
            state_.tsc_deadline = state_.initial_count = 0;
        }
    }
    switch (offset) {
    case TaskPriority: state_.task_priority = value & 0xff; break;
    case EndOfInterrupt: {
        const u8 vector = highest(state_.in_service);
        state_.in_service[vector / 32] &= ~(1U << vector % 32);
        break;
    }
    case LogicalId: state_.logical_id = value & 0xff000000; break;
    case Format: state_.format = value | 0x0fffffff; break;
    case Spurious: state_.spurious = value & 0x3ff; break;
    case CommandLow:
        state_.command = (state_.command & ~low_bits(32)) | (value & 0xccfff);
        bus_.send({state_.command});
        break;
    case CommandHigh: state_.command = (state_.command & low_bits(32)) | u64{value} << 32; break;
    case InitialCount:
        if (timer_mode() == TimerMode::TscDeadline) break;
        state_.initial_count = value;
        state_.timer_deadline = value == 0 ? never : std::min(never, now + period());
        break;
    case Divide: state_.divide = value & 0xb; break;
    default: break;
    }
    update();
}

std::optional<u64> LocalApic::read_msr(u32 number, Cycle now) const {
    constexpr u64 enabled = bit(11), bootstrap = bit(8);
    switch (number) {
    case x86::msr::tsc: return tsc_.ticks_at(now);
    case x86::msr::apic_base: return base | enabled | (id_ == 0 ? bootstrap : 0);
    case x86::msr::tsc_deadline: return state_.tsc_deadline;
    case x86::msr::task_priority: return state_.task_priority;
    default: return std::nullopt;
    }
}

bool LocalApic::write_msr(u32 number, u64 value) {
    switch (number) {
    case x86::msr::apic_base: return (value & ~page_mask) == base && !(value & bit(10));
    case x86::msr::task_priority: write(TaskPriority, static_cast<u32>(value), 0); return true;
    case x86::msr::tsc_deadline:
        if (timer_mode() != TimerMode::TscDeadline) return true;
        state_.tsc_deadline = value;
        state_.timer_deadline = value == 0 ? never : tsc_.cycle_of(value);
        return true;
    default: return false;
    }
}

// Logical destinations follow the flat model, which is what Linux picks for up to eight CPUs.
bool LocalApic::addressed_by(InterruptMessage message) const {
    return message.logical() ? (message.destination() & state_.logical_id >> 24) != 0
                             : message.destination() == id_ || message.destination() == 0xff;
}

void LocalApic::request(u8 vector) {
    if (vector >= 16) state_.requested[vector / 32] |= 1U << vector % 32;
    update();
}

u8 LocalApic::acknowledge() {
    const u8 vector = deliverable_;
    state_.requested[vector / 32] &= ~(1U << vector % 32);
    state_.in_service[vector / 32] |= 1U << vector % 32;
    update();
    return vector;
}

u32 LocalApic::processor_priority() const {
    return std::max<u32>(state_.task_priority, highest(state_.in_service) & 0xf0U);
}

void LocalApic::expire(Cycle now) {
    const Cycle step = period();
    const bool repeats = timer_mode() == TimerMode::Periodic && step != 0;
    state_.timer_deadline =
        repeats ? std::min(never, now + step - (now - state_.timer_deadline) % step) : never;
    state_.tsc_deadline = 0;
    if (!(state_.local_vectors[Timer] & masked))
        request(static_cast<u8>(state_.local_vectors[Timer]));
}

void LocalApic::update() {
    const u8 vector = highest(state_.requested);
    const bool enabled = state_.spurious & 0x100;
    deliverable_ = enabled && u32{vector} >> 4 > processor_priority() >> 4 ? vector : 0;
}

void LocalApic::serialize(const Archive& archive) {
    archive.field("state", state_);
    update();
}

} // namespace wp
