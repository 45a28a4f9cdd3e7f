#pragma once

#include <string>

#include "dev/io_apic.hh"

namespace wp {

// A 16550A on COM1 that sends at once, whatever its baud rate.
class Uart {
public:
    static constexpr u16 base = 0x3f8;
    static constexpr unsigned irq = 4;

    // The bits of the modem status register that say that a line has changed.
    enum class Line : u8 { DataSetReady = 2, Ring = 4 };

    explicit Uart(IoApic& io_apic) : io_apic_(io_apic) {}

    u8 read(unsigned offset);
    void write(unsigned offset, u8 value);

    void receive(const std::string& text);
    // Drops a line for a moment, which wakes a process that waits for it and sends no data.
    void pulse(Line line);
    std::string take_output() { return std::exchange(output_, {}); }
    void serialize(const Archive& archive);

private:
    struct State {
        u8 divisor[2] = {};
        u8 enabled = 0;
        u8 line_control = 0;
        u8 modem_control = 0;
        u8 scratch = 0;
        bool fifo = false;
        bool sent = false; // an interrupt for "transmitter empty" is waiting
        bool asserted = false;

        auto bools() const { return std::tie(fifo, sent, asserted); }
    };

    bool divisor_latched() const { return state_.line_control & 0x80; }
    u8 cause() const;
    void update();

    IoApic& io_apic_;
    State state_;
    u8 changed_lines_ = 0;
    std::string input_;
    std::string output_;
};

} // namespace wp
