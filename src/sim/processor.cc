#include "sim/processor.hh"

#include "sim/machine.hh"

namespace wp {

using Due = x86::Extension::Due;

namespace {
constexpr u16 keyboard_command = 0x64, reset_control = 0xcf9;
constexpr Cycle held_cycles = 256; // between two tries of a system call that the host holds back

bool within(PhysAddr address, u64 base) { return address.value() - base < page_size; }
bool in_m5_window(PhysAddr address) {
    return address.value() - Processor::m5_window < Processor::m5_window_bytes;
}
} // namespace

Processor::Processor(const Params& params, Machine& machine, Core& core, u8 id,
                     const StatGroup& stats)
    : cpu(machine.ram, machine.code, machine.identity, *this, id),
      thread(params, cpu, machine.code, core, machine.lowering, machine.ram, machine.instruments,
             stats),
      apic(params, machine, id), counters(params, machine.identity, stats), machine_(machine) {
    thread.gate = &machine.call_gate;
    thread.missing_paths = &machine.missing_paths;
}

Cycle Processor::next_time() const {
    if (awaiting_start_up) return never;
    if (!cpu.system.halted || takes_nmi() || due_in_guest() != Due::Nothing) return thread.now();
    if (!interrupts_enabled() && !quiescent()) return never;
    const Cycle wakes = std::min(apic.wake_up(), quiescent() ? quiescence_.until : never);
    return apic.has_interrupt() ? thread.now() : std::max(thread.now(), wakes);
}

Thread::Status Processor::advance(Thread::Bounds bounds) {
    if (counters.active()) counters.begin(cpu.system.user(), thread.detailed());
    const Thread::Status status = step(bounds);
    if (counters.active()) counters.settle();
    return status;
}

Thread::Status Processor::step(Thread::Bounds bounds) {
    using Status = Thread::Status;
    if (!thread.inside_block()) {
        apic.poll_timer(thread.now());
        if (quiescent() &&
            (apic.has_interrupt() || takes_nmi() || thread.now() >= quiescence_.until)) {
            quiescence_ = {.length = thread.now() - quiescence_.began};
            cpu.system.halted = false;
        }
        std::optional<u8> vector;
        if (cpu.in_guest()) [[unlikely]] {
            if (const Due due = due_in_guest(); due != Due::Nothing) {
                thread.set_running(true);
                return thread.take_in_guest(due) ? Status::Ran : Status::TripleFault;
            }
        } else if (takes_nmi()) {
            nmi_pending_ = false;
            cpu.system.nmi_blocked = true;
            vector = static_cast<u8>(x86::Vector::Nmi);
        } else if (apic.has_interrupt() && interrupts_enabled() && !cpu.system.interrupt_shadow) {
            vector = apic.acknowledge();
        }
        if (vector) {
            thread.set_running(true);
            return thread.take_interrupt(*vector) ? Status::Ran : Status::TripleFault;
        }
        if (asleep()) {
            thread.set_running(false);
            return Status::Yielded;
        }
        bounds.until = std::min(bounds.until, thread.warm_noise());
    }
    thread.set_running(true);
    bounds.until = std::min(bounds.until, apic.timer_deadline());
    return run(bounds);
}

Thread::Status Processor::run(const Thread::Bounds& bounds) {
    const bool retries = mapped_call_.waiting;
    const Thread::Status status = thread.run(bounds);
    if (retries) [[unlikely]] {
        mapped_call_ = {};
        cpu.system.halted |= quiescence_.until != 0;
    } else if (mapped_call_.waiting) [[unlikely]] {
        cpu.system.interrupt_shadow = true;
    } else if (status == Thread::Status::Held) [[unlikely]] {
        const u64 number = cpu.regs[x86::Rax];
        if (!machine_.call_gate.reported[number]) machine_.request_stop({StopReason::Held, number});
        machine_.call_gate.reported.set(number);
        thread.wait_until(thread.now() + held_cycles);
    }
    return status;
}

u64 Processor::call_through_window(PhysAddr address) {
    if (mapped_call_.waiting) return mapped_call_.result;
    mapped_call_.waiting = 1;
    hypercall(static_cast<u16>((address.value() - m5_window) >> 8));
    cpu.raise(x86::Vector::Retry);
}

void Processor::answer(u64 result) {
    (mapped_call_.waiting ? mapped_call_.result : cpu.regs[x86::Rax]) = result;
}

void Processor::quiesce(Cycle cycles) {
    if (cycles == 0) return;
    quiescence_.began = thread.now();
    quiescence_.until = std::min(never, thread.now() + std::min(cycles, never));
    cpu.system.halted = !mapped_call_.waiting;
}

void Processor::end_quiescence(Cycle when) {
    if (quiescent()) quiescence_.until = std::min(quiescence_.until, when);
}

void Processor::receive(InterruptMessage message, Cycle sent) {
    if (asleep()) thread.wait_until(sent);
    switch (message.delivery()) {
    case InterruptMessage::Fixed:
    case InterruptMessage::LowestPriority: return apic.request(message.vector());
    case InterruptMessage::Nmi: nmi_pending_ = true; return;
    case InterruptMessage::Init:
        if (message.deasserts()) return;
        awaiting_start_up = true;
        quiescence_ = {};
        thread.set_running(false);
        return apic.reset();
    case InterruptMessage::StartUp:
        // A CPU that has sent itself an INIT is in the middle of an instruction, and stays stopped.
        if (!awaiting_start_up || &machine_.current() == this) return;
        awaiting_start_up = nmi_pending_ = false;
        return cpu.start_in_real_mode(message.vector());
    default: return;
    }
}

u32 Processor::read_port(u16 port, unsigned bytes) {
    if (port >= Uart::base && port < Uart::base + 8) return machine_.uart.read(port - Uart::base);
    if (port == Rtc::data_port) return machine_.rtc.read(thread.now());
    return static_cast<u32>(low_bits(8 * bytes));
}

void Processor::write_port(u16 port, unsigned /*bytes*/, u32 value) {
    const auto byte = static_cast<u8>(value);
    if (port >= Uart::base && port < Uart::base + 8) machine_.uart.write(port - Uart::base, byte);
    if (port == Rtc::index_port) machine_.rtc.select(byte);
    if ((port == keyboard_command && byte == 0xfe) || (port == reset_control && byte & 4))
        machine_.request_stop({StopReason::Reset});
}

u64 Processor::read_device(PhysAddr address, unsigned bytes) {
    const auto offset = static_cast<u32>(address.offset());
    if (within(address, LocalApic::base)) return apic.read(offset, thread.now());
    if (within(address, IoApic::base)) return machine_.io_apic.read(offset);
    if (in_m5_window(address)) return call_through_window(address);
    return low_bits(8 * bytes);
}

void Processor::write_device(PhysAddr address, unsigned /*bytes*/, u64 value) {
    const auto offset = static_cast<u32>(address.offset());
    if (within(address, LocalApic::base)) apic.write(offset, static_cast<u32>(value), thread.now());
    if (within(address, IoApic::base)) machine_.io_apic.write(offset, static_cast<u32>(value));
    if (in_m5_window(address)) call_through_window(address);
    thread.call_attention();
}

std::optional<u64> Processor::read_msr(u32 number) {
    const std::optional<u64> value = apic.read_msr(number, thread.now());
    return value ? value : counters.read_msr(number);
}

bool Processor::write_msr(u32 number, u64 value) {
    return apic.write_msr(number, value) || counters.write_msr(number, value);
}

u8 Processor::machine_number(u64 key) { return machine_.guests.number_of(key); }

void Processor::hypercall(u16 function) {
    machine_.request_stop({StopReason::Hypercall, function});
}

void Processor::unimplemented(VirtAddr rip) {
    machine_.request_stop({StopReason::Unimplemented, rip});
}

void Processor::serialize(const Archive& archive, bool timing) {
    cpu.serialize(archive);
    thread.serialize(archive, timing);
    apic.serialize(archive.child("apic"));
    counters.serialize(archive);
    archive.field("awaiting_start_up", awaiting_start_up);
    archive.field("nmi_pending", nmi_pending_);
    archive.newer_field("quiescence", quiescence_);
    archive.newer_field("mapped_call", mapped_call_);
}

} // namespace wp
