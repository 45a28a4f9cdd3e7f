#pragma once

#include <array>

#include "base/archive.hh"
#include "dev/interrupt.hh"

namespace wp {

// An IOAPIC whose pins are all edge-triggered.
class IoApic {
public:
    static constexpr u64 base = 0xfec00000;

    explicit IoApic(InterruptBus& bus) : bus_(bus) { routes_.fill(masked); }

    u32 read(u32 offset) const {
        if (offset != window) return selected_;
        if (is_route()) return static_cast<u32>(routes_[pin()] >> half());
        return selected_ == 1 ? (pins - 1) << 16 | 0x11 : id_;
    }

    void write(u32 offset, u32 value) {
        if (offset == 0) selected_ = value & 0xff;
        if (offset != window) return;
        if (selected_ == 0) id_ = value & 0xff000000;
        if (is_route()) {
            u64& route = routes_[pin()];
            route = ((route & ~(low_bits(32) << half())) | u64{value} << half()) & writable;
        }
    }

    void pulse(unsigned line) {
        if (!(routes_[line] & masked)) bus_.send({routes_[line]});
    }

    void serialize(const Archive& archive) {
        archive.field("routes", routes_);
        archive.field("selected", selected_);
        archive.field("id", id_);
    }

private:
    static constexpr u32 pins = 24, window = 0x10, first_route = 0x10;
    static constexpr u64 masked = bit(16), writable = 0xff0000000001afff;

    bool is_route() const { return selected_ - first_route < 2 * pins; }
    unsigned pin() const { return (selected_ - first_route) / 2; }
    unsigned half() const { return selected_ % 2 * 32; }

    InterruptBus& bus_;
    std::array<u64, pins> routes_{};
    u32 selected_ = 0;
    u32 id_ = 0;
};

} // namespace wp
