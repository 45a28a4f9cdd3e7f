#pragma once

#include <array>
#include <map>
#include <optional>

#include "arch/x86/state.hh"

namespace wp::x86 {

using CpuidResult = std::array<u32, 4>; // EAX, EBX, ECX, EDX
// By leaf and subleaf. A leaf that ignores the subleaf is listed under `any_subleaf`.
using CpuidTable = std::map<std::pair<u32, u32>, CpuidResult>;
inline constexpr u32 any_subleaf = ~u32{0};

// What a CPU says that it is. An MSR or a control bit exists exactly if CPUID announces it.
class Identity {
public:
    Identity(CpuidTable table, u64 arch_capabilities, u32 microcode_revision);

    CpuidResult cpuid(u32 leaf, u32 subleaf, u32 apic_id) const;
    // The same, with the fields that tell what the system has enabled.
    CpuidResult cpuid(u32 leaf, u32 subleaf, u32 apic_id, const SystemState& system) const;

    u32 microcode;
    bool amd = false;
    std::optional<u64> arch_capabilities;
    u64 spec_ctrl_bits = 0; // those that have an effect; none if the MSR is absent
    bool has_pred_cmd = false;
    u64 cr4_bits = 0;
    u64 efer_bits = 0;
    u64 xcr0_bits = 0;
    bool has_compact_state = false;    // XSAVEC
    bool tells_state_in_use = false;   // XGETBV 1
    bool has_supervisor_state = false; // XSAVES
    bool has_svm = false;
    bool has_vmx = false;
    bool has_guest_spec_ctrl = false; // an entry and an exit exchange SPEC_CTRL

private:
    CpuidTable table_;
};

} // namespace wp::x86
