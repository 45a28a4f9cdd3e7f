#include "arch/x86/identity.hh"

namespace wp::x86 {

namespace {
enum Register : u8 { Eax, Ebx, Ecx, Edx };
constexpr u32 state_leaf = 0xd;
} // namespace

Identity::Identity(CpuidTable table, u64 capabilities, u32 microcode_revision)
    : microcode(microcode_revision), table_(std::move(table)) {
    const auto has = [&](u32 leaf, Register where, unsigned n, u32 subleaf = 0) {
        return (cpuid(leaf, subleaf, 0)[where] >> n & 1) != 0;
    };
    constexpr u32 extended = 0x80000008;
    amd = cpuid(0, 0, 0)[Ebx] == load_bytes<u32>("AuthenticAMD");

    if (has(7, Edx, 26) || has(extended, Ebx, 14)) spec_ctrl_bits |= spec_ctrl::ibrs;
    if (has(7, Edx, 27) || has(extended, Ebx, 15)) spec_ctrl_bits |= spec_ctrl::stibp;
    if (has(7, Edx, 31) || has(extended, Ebx, 24)) spec_ctrl_bits |= spec_ctrl::ssbd;
    if (has(extended, Ebx, 28)) spec_ctrl_bits |= spec_ctrl::psfd;
    if (has(7, Edx, 1, 2)) spec_ctrl_bits |= spec_ctrl::ipred_dis_u | spec_ctrl::ipred_dis_s;
    if (has(7, Edx, 2, 2)) spec_ctrl_bits |= spec_ctrl::rrsba_dis_u | spec_ctrl::rrsba_dis_s;
    if (has(7, Edx, 4, 2)) spec_ctrl_bits |= spec_ctrl::bhi_dis_s;
    has_pred_cmd = has(7, Edx, 26) || has(extended, Ebx, 12);
    if (has(7, Edx, 29)) arch_capabilities = capabilities;

    has_svm = amd && has(0x80000001, Ecx, 2);
    has_vmx = !amd && has(1, Ecx, 5);
    has_guest_spec_ctrl = has_svm && has(0x8000000a, Edx, 20);

    efer_bits = efer::sce | efer::lme | efer::lma | efer::nxe | (has_svm ? efer::svme : 0) |
                (has(0x80000021, Eax, 8) ? efer::auto_ibrs : 0);
    cr4_bits = cr4::tsd | cr4::de | cr4::pse | cr4::pae | cr4::mce | cr4::pge | cr4::pce |
               cr4::osfxsr | cr4::osxmmexcpt | (has(1, Ecx, 17) ? cr4::pcide : 0) |
               (has(7, Ebx, 0) ? cr4::fsgsbase : 0) | (has(7, Ebx, 7) ? cr4::smep : 0) |
               (has(7, Ebx, 20) ? cr4::smap : 0) | (has(1, Ecx, 26) ? cr4::osxsave : 0) |
               (has_vmx ? cr4::vmxe : 0);
    xcr0_bits = xcr0::x87 | xcr0::sse | (has(1, Ecx, 28) ? xcr0::avx : 0);
    has_compact_state = has(state_leaf, Eax, 1, 1);
    tells_state_in_use = has(state_leaf, Eax, 2, 1);
    has_supervisor_state = has(state_leaf, Eax, 3, 1);
}

CpuidResult Identity::cpuid(u32 leaf, u32 subleaf, u32 apic_id) const {
    auto found = table_.find({leaf, subleaf});
    if (found == table_.end()) found = table_.find({leaf, any_subleaf});
    CpuidResult result = found == table_.end() ? CpuidResult{} : found->second;
    if (leaf == 1) result[Ebx] |= apic_id << 24;
    if (leaf == 0xb) {
        result[Ecx] |= subleaf & 0xff;
        result[Edx] = apic_id;
    }
    if (leaf == 0x8000001e && found != table_.end()) {
        const u32 threads = (result[Ebx] >> 8 & 0xff) + 1;
        result[Eax] = apic_id;
        result[Ebx] |= apic_id / threads;
    }
    return result;
}

CpuidResult Identity::cpuid(u32 leaf, u32 subleaf, u32 apic_id, const SystemState& system) const {
    CpuidResult result = cpuid(leaf, subleaf, apic_id);
    if (leaf == 1 && system.cr4 & cr4::osxsave) result[Ecx] |= bit(27);
    // The table has the size with every part enabled.
    if (leaf == state_leaf && subleaf <= 1 && result[Ebx] && xcr0_bits & ~system.xcr0 & xcr0::avx)
        result[Ebx] -= sizeof(VectorRegisters::upper);
    return result;
}

} // namespace wp::x86
