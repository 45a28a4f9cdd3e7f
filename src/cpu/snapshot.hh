#pragma once

#include <optional>

#include "arch/x86/cpu.hh"

namespace wp {

// A CPU's registers, to go back to. The larger parts are copied only before a block that can
// change them.
class Snapshot {
public:
    explicit Snapshot(const x86::Cpu& cpu) : integers_(cpu.regs) {}

    [[gnu::always_inline]] void cover(const x86::Cpu& cpu, const x86::Block& block) {
        if (block.floats && !floats_) floats_.emplace(cpu);
        if (block.alone && !system_) system_.emplace(cpu.system);
    }

    x86::IntegerRegisters& integers() { return integers_; }

    void restore(x86::Cpu& cpu) const {
        static_cast<x86::IntegerRegisters&>(cpu.regs) = integers_;
        if (floats_) {
            static_cast<x86::VectorRegisters&>(cpu.regs) = floats_->vectors;
            cpu.x87 = floats_->x87;
        }
        if (system_) {
            cpu.system = *system_;
            cpu.refresh_mode();
        }
    }

private:
    struct Floats {
        explicit Floats(const x86::Cpu& cpu) : vectors(cpu.regs), x87(cpu.x87) {}

        x86::VectorRegisters vectors;
        x86::X87State x87;
    };

    x86::IntegerRegisters integers_;
    std::optional<Floats> floats_;
    std::optional<x86::SystemState> system_;
};

} // namespace wp
