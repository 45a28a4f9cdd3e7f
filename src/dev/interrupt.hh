#pragma once

#include "base/types.hh"

namespace wp {

// An interrupt on its way to local APICs, in the layout that the ICR and the IOAPIC share.
struct InterruptMessage {
    enum Delivery : u8 { Fixed = 0, LowestPriority = 1, Nmi = 4, Init = 5, StartUp = 6 };
    enum Shorthand : u8 { Addressed, Self, All, Others };

    u64 bits;

    u8 vector() const { return static_cast<u8>(bits); }
    Delivery delivery() const { return static_cast<Delivery>(bits >> 8 & 7); }
    bool logical() const { return bits & bit(11); }
    bool deasserts() const { return (bits >> 14 & 3) == 2; }
    Shorthand shorthand() const { return static_cast<Shorthand>(bits >> 18 & 3); }
    u8 destination() const { return static_cast<u8>(bits >> 56); }
};

class InterruptBus {
public:
    virtual ~InterruptBus() = default;
    virtual void send(InterruptMessage message) = 0;
};

} // namespace wp
