#include "dev/uart.hh"

namespace wp {

namespace {
enum Register : u8 { Data, Enable, Identify, LineControl, ModemControl, LineStatus, ModemStatus };
enum Cause : u8 { ModemChanged = 0, Nothing = 1, TransmitterEmpty = 2, DataReady = 4 };
constexpr u8 loopback = 0x10;
} // namespace

u8 Uart::cause() const {
    if (state_.enabled & 1 && !input_.empty()) return DataReady;
    if (state_.enabled & 2 && state_.sent) return TransmitterEmpty;
    return state_.enabled & 8 && changed_lines_ ? ModemChanged : Nothing;
}

void Uart::update() {
    const bool asserted = cause() != Nothing;
    if (!std::exchange(state_.asserted, asserted) && asserted) io_apic_.pulse(irq);
}

u8 Uart::read(unsigned offset) {
    if (offset <= Enable && divisor_latched()) return state_.divisor[offset];
    u8 value = 0;
    switch (offset) {
    case Data:
        if (!input_.empty()) value = static_cast<u8>(input_.front());
        input_.erase(0, 1);
        break;
    case Enable: return state_.enabled;
    case Identify:
        value = cause() | (state_.fifo ? 0xc0 : 0);
        if (cause() == TransmitterEmpty) state_.sent = false;
        break;
    case LineControl: return state_.line_control;
    case ModemControl: return state_.modem_control;
    case LineStatus: return input_.empty() ? 0x60 : 0x61;
    case ModemStatus: {
        const u8 lines = state_.modem_control;
        if (lines & loopback)
            return static_cast<u8>((lines & 0xc) << 4 | (lines & 1) << 5 | (lines & 2) << 3);
        value = 0xb0 | std::exchange(changed_lines_, 0);
        break;
    }
    default: return state_.scratch;
    }
    update();
    return value;
}

void Uart::write(unsigned offset, u8 value) {
    if (offset <= Enable && divisor_latched()) {
        state_.divisor[offset] = value;
        return;
    }
    switch (offset) {
    case Data:
        if (!(state_.modem_control & loopback)) output_ += static_cast<char>(value);
        state_.sent = true;
        break;
    case Enable:
        if (value & ~state_.enabled & 2) state_.sent = true;
        state_.enabled = value & 15;
        break;
    case Identify: state_.fifo = value & 1; break;
    case LineControl: state_.line_control = value; break;
    case ModemControl: state_.modem_control = value & 0x1f; break;
    case LineStatus:
    case ModemStatus: break;
    default: state_.scratch = value;
    }
    update();
}

void Uart::receive(const std::string& text) {
    input_ += text;
    update();
}

void Uart::pulse(Line line) {
    changed_lines_ |= static_cast<u8>(line);
    update();
}

void Uart::serialize(const Archive& archive) {
    archive.field("state", state_);
    archive.field("input", input_);
    archive.newer_field("changed_lines", changed_lines_);
}

} // namespace wp
