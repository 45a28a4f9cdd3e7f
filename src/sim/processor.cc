#include "sim/processor.hh"

#include "sim/machine.hh"

namespace wp {

namespace {
constexpr u16 keyboard_command = 0x64, reset_control = 0xcf9;

bool within(PhysAddr address, u64 base) { return address.value() - base < page_size; }
} // namespace

Processor::Processor(const Params& params, Machine& machine, Core& core, u8 id,
                     const StatGroup& stats)
    : cpu(machine.ram, machine.code, machine.identity, *this, id),
      thread(params, cpu, machine.code, core, machine.lowering, machine.ram, machine.instruments,
             stats),
      apic(params, machine, id), machine_(machine) {}

Cycle Processor::next_time() const {
    if (awaiting_start_up) return never;
    if (!cpu.system.halted || takes_nmi()) return thread.now();
    if (!interrupts_enabled()) return never;
    return apic.has_interrupt() ? thread.now() : std::max(thread.now(), apic.wake_up());
}

Thread::Status Processor::advance(Thread::Bounds bounds) {
    using Status = Thread::Status;
    if (!thread.inside_block()) {
        apic.poll_timer(thread.now());
        std::optional<u8> vector;
        if (takes_nmi()) {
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
    return thread.run(bounds);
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
    return low_bits(8 * bytes);
}

void Processor::write_device(PhysAddr address, unsigned /*bytes*/, u64 value) {
    const auto offset = static_cast<u32>(address.offset());
    if (within(address, LocalApic::base)) apic.write(offset, static_cast<u32>(value), thread.now());
    if (within(address, IoApic::base)) machine_.io_apic.write(offset, static_cast<u32>(value));
    thread.call_attention();
}

std::optional<u64> Processor::read_msr(u32 number) { return apic.read_msr(number, thread.now()); }

bool Processor::write_msr(u32 number, u64 value) { return apic.write_msr(number, value); }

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
    archive.field("awaiting_start_up", awaiting_start_up);
    archive.field("nmi_pending", nmi_pending_);
}

} // namespace wp
