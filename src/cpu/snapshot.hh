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
            std::ranges::copy(floats_->xmm, cpu.regs.xmm);
            cpu.x87 = floats_->x87;
        }
        if (system_) {
            cpu.system = *system_;
            cpu.refresh_mode();
        }
    }

private:
    struct Floats {
        explicit Floats(const x86::Cpu& cpu) : xmm(std::to_array(cpu.regs.xmm)), x87(cpu.x87) {}

        std::array<x86::Vec, 16> xmm;
        x86::X87State x87;
    };

    x86::IntegerRegisters integers_;
    std::optional<Floats> floats_;
    std::optional<x86::SystemState> system_;
};

} // namespace wp
