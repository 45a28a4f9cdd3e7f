#pragma once

#include "arch/x86/cpu.hh"

namespace wp::x86 {

// Memory that the CPU reaches by its physical address. Outside RAM it is all ones.
class PhysicalView {
public:
    PhysicalView(Cpu& cpu, u64 base) : mmu_(cpu.mmu), base_(base) {}

    template <class T> T get(u64 offset) const {
        std::array<u8, sizeof(T)> bytes{};
        mmu_.read_committed(base_ + offset, bytes);
        return load_bytes<T>(bytes.data());
    }
    // Within one page.
    template <class T> void put(u64 offset, const T& value) const {
        mmu_.write_physical(base_ + offset, &value, sizeof value);
    }
    bool test(u64 number) const { return get<u8>(number / 8) >> number % 8 & 1; }

private:
    Mmu& mmu_;
    PhysAddr base_;
};

constexpr bool is_page_address(u64 address) {
    return !(address & page_mask) && address >> physical_bits == 0;
}

// A vendor's way of running virtual machines. SystemState::guest says whether one is running.
class Extension {
public:
    // What comes before a guest's next instruction.
    enum class Due : u8 { Nothing, Injection, Nmi, Interrupt, NmiWindow, InterruptWindow };

    explicit Extension(Cpu& cpu) : cpu_(cpu) {}
    virtual ~Extension() = default;
    // Null if the CPU announces none.
    static std::unique_ptr<Extension> make(Cpu& cpu);

    // These are for a running guest. An instruction that the host has disabled raises #UD here.
    virtual bool exits_for(const Exit& exit) const = 0;
    // `interrupted` is the event whose delivery met the exit.
    virtual void leave(const Exit& exit, const Event* interrupted = nullptr) = 0;
    // Whether an interrupt of the real APIC's would be taken, by the guest or by an exit.
    virtual bool admits_interrupts() const = 0;
    // Given what the real APIC has pending.
    Due due(bool nmi, bool interrupt) const;
    // False on a triple fault that the host does not intercept.
    bool take(Due due);
    virtual u64 control_as_read(unsigned number, u64 value) const = 0;

    // These are for the host too. Without a result, the real register stays as it is.
    virtual std::optional<u64> control_as_written(unsigned number, u64 value) = 0;
    virtual std::optional<u64> read_msr(u32 number) const = 0;
    virtual bool write_msr(u32 number, u64 value) = 0;
    virtual void reset() = 0;
    virtual void serialize(const Archive& archive) = 0;

protected:
    virtual bool admits_nmi() const { return !cpu_.system.nmi_blocked; }
    virtual Due open_window() const = 0;
    // The vector for an open window that causes no exit.
    virtual u8 take_virtual_interrupt() { return 0; }
    bool takes_interrupts() const {
        return cpu_.regs.control_flags & rflags::interrupt && !cpu_.system.interrupt_shadow;
    }

    Cpu& cpu_;
};

} // namespace wp::x86
