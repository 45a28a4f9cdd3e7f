#pragma once

#include "arch/x86/vm/extension.hh"
#include "arch/x86/vm/world.hh"

namespace wp::x86 {

// AMD's SVM, with nested paging, the next RIP, flushes by ASID and perhaps a guest's SPEC_CTRL.
class Svm final : public Extension {
public:
    // An exit's code is also the number of the bit that asks for it.
    enum Code : u8 {
        Invlpga = 0x7a,
        Vmrun = 0x80,
        Vmmcall,
        Vmload,
        Vmsave,
        Stgi,
        Clgi,
    };

    using Extension::Extension;

    // The instructions, with the address of a control block.
    void run(u64 address, VirtAddr next_rip);
    void load_extras(u64 address);
    void save_extras(u64 address);

    bool exits_for(const Exit& exit) const override { return code_for(exit).has_value(); }
    void leave(const Exit& exit, const Event* interrupted) override;
    bool admits_interrupts() const override;
    u64 control_as_read(unsigned number, u64 value) const override;
    std::optional<u64> control_as_written(unsigned number, u64 value) override;
    std::optional<u64> read_msr(u32 number) const override;
    bool write_msr(u32 number, u64 value) override;
    void reset() override { state_ = {}; }
    void serialize(const Archive& archive) override { archive.field("svm", state_); }

private:
    // The host's state stays in the CPU, as the manual allows, where nothing can overwrite it.
    struct State {
        World host{};
        u64 host_rax = 0;
        u64 host_save_area = 0;
        u64 block = 0;
        std::array<u32, 6> intercepts{};
        u64 port_map = 0;
        u64 msr_map = 0;
        u64 interrupt_control = 0;

        auto bools() const { return std::tie(host); }
    };

    Due open_window() const override;
    u8 take_virtual_interrupt() override;
    bool intercepts(unsigned code) const { return state_.intercepts[code / 32] >> code % 32 & 1; }
    std::optional<u64> code_for(const Exit& exit) const;
    bool guards_port(const Exit& exit) const;
    bool guards_msr(const Exit& exit) const;
    void report(const PhysicalView& block, const Exit& exit) const;
    void return_to_host();

    State state_;
};

} // namespace wp::x86
