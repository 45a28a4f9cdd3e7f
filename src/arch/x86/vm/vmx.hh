#pragma once

#include "arch/x86/vm/vmcs.hh"
#include "arch/x86/vm/world.hh"

namespace wp::x86 {

// Intel's VMX, with EPT, VPIDs, unrestricted guests, virtual NMIs and bitmaps. The host is 64-bit.
class Vmx final : public Extension {
public:
    // The exit reasons of its own instructions.
    enum Code : u8 {
        Vmcall = 18,
        Vmclear,
        Vmlaunch,
        Vmptrld,
        Vmptrst,
        Vmread,
        Vmresume,
        Vmwrite,
        Vmxoff,
        Vmxon,
        Invept = 50,
        Invvpid = 53,
    };
    // The manual's numbers for why an instruction fails.
    enum class Error : u8 {
        None = 0,
        CallInRoot = 1,
        ClearsBadAddress = 2,
        ClearsRoot = 3,
        LaunchedAlready = 4,
        NotLaunched = 5,
        BadControls = 7,
        BadHostState = 8,
        LoadsBadAddress = 9,
        LoadsRoot = 10,
        WrongRevision = 11,
        NoSuchField = 12,
        ReadOnlyField = 13,
        OnAlready = 15,
        BadInvalidation = 28,
    };
    static constexpr u64 none = ~u64{0};

    using Extension::Extension;

    bool is_on() const { return state_.root != none; }
    u64& root() { return state_.root; }
    u64& current() { return state_.current; }
    vmcs::Structure structure() const { return {cpu_, state_.current}; }
    static bool is_ept_pointer(u64 pointer);
    // With an error nothing has changed. Without one, the guest runs or an exit has happened.
    Error enter(bool resumes);

    bool exits_for(const Exit& exit) const override;
    void leave(const Exit& exit, const Event* interrupted) override;
    bool admits_interrupts() const override;
    u64 control_as_read(unsigned number, u64 value) const override;
    std::optional<u64> control_as_written(unsigned number, u64 value) override;
    std::optional<u64> read_msr(u32 number) const override;
    bool write_msr(u32 /*number*/, u64 /*value*/) override { return false; }
    void reset() override { state_ = {}; }
    void serialize(const Archive& archive) override { archive.field("vmx", state_); }

private:
    struct Controls {
        u32 pin = 0, primary = 0, secondary = 0, exit = 0, entry = 0;
    };
    // What an entry has checked stays in the CPU, where nothing can overwrite it.
    struct State {
        u64 root = none; // VMXON's region
        u64 current = none;
        Controls controls;
        World host{};

        auto bools() const { return std::tie(host); }
    };

    bool admits_nmi() const override;
    Due open_window() const override;
    // See vmx_capabilities.cc.
    bool are_offered(const Controls& controls) const;
    // See vmx.cc.
    bool has_sound_controls(const Controls& controls) const;
    bool is_sound_guest(const World& world) const;
    u32 load_msrs(vmcs::Field address, vmcs::Field count);
    bool store_msrs();
    void fail_entry(u32 reason, u64 qualification);
    void return_to_host(bool sound);
    // See vmx_exits.cc.
    bool exits_for_control(const Exit& exit) const;
    bool guards_port(const Exit& exit) const;
    bool guards_msr(const Exit& exit) const;
    void report(const Exit& exit, const Event* interrupted);

    State state_;
};

} // namespace wp::x86
