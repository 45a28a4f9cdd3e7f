// What VMX announces in its MSRs, which is what an entry accepts.

#include "arch/x86/vm/vmx.hh"

namespace wp::x86 {

using namespace vmcs;

namespace {

struct Offer {
    u32 required;
    u32 optional;
    u32 once_required = 0; // optional, but only the "true" MSR tells

    u64 msr(bool truly) const {
        return u64{required | optional | once_required} << 32 | required |
               (truly ? 0 : once_required);
    }
    bool allows(u32 controls) const { return (controls & ~(optional | once_required)) == required; }
};

constexpr Offer pin_offer{0x16, pin::interrupts | pin::nmis | pin::virtual_nmis};
constexpr Offer primary_offer = [] {
    using namespace primary;
    return Offer{0x04006172,
                 interrupt_window | tsc_offset | hlt | invlpg | mwait | rdpmc | rdtsc | cr8_load |
                     cr8_store | nmi_window | debug_registers | ports | port_bitmaps | msr_bitmaps |
                     monitor | primary::pause | primary::secondary,
                 cr3_load | cr3_store};
}();
constexpr Offer exit_offer = [] {
    using namespace on_exit;
    return Offer{0x36dfb, long_mode | acknowledge | save_pat | load_pat | save_efer | load_efer,
                 save_debug};
}();
constexpr Offer entry_offer{0x11fb, on_entry::long_mode | on_entry::load_pat | on_entry::load_efer,
                            on_entry::load_debug};
constexpr Offer offers[] = {pin_offer, primary_offer, exit_offer, entry_offer};

Offer secondary_offer(const Identity& identity) {
    using namespace secondary;
    const bool has_invpcid = identity.cpuid(7, 0, 0)[1] & bit(10);
    return {0, ept | rdtscp | vpid | wbinvd | unrestricted | (has_invpcid ? invpcid : 0) |
                   (identity.has_supervisor_state ? xsaves : 0)};
}

} // namespace

bool Vmx::are_offered(const Controls& controls) const {
    return pin_offer.allows(controls.pin) && primary_offer.allows(controls.primary) &&
           secondary_offer(cpu_.identity).allows(controls.secondary) &&
           exit_offer.allows(controls.exit) && entry_offer.allows(controls.entry);
}

bool Vmx::is_ept_pointer(u64 pointer) {
    constexpr u64 four_levels = 3 << 3, write_back = 6;
    const u64 format = pointer & page_mask;
    return (format == four_levels || format == (four_levels | write_back)) &&
           pointer >> physical_bits == 0;
}

std::optional<u64> Vmx::read_msr(u32 number) const {
    constexpr u64 write_back = u64{6} << 50, has_true_controls = bit(55);
    constexpr u64 stores_long_mode = bit(5), can_halt = bit(6);
    constexpr u64 four_levels = bit(6), memory_types = bit(8) | bit(14), large_pages = 3 << 16,
                  invept = bit(20) | 3 << 25, invvpid = bit(32) | u64{15} << 40;
    constexpr u32 controls = 0x481, true_controls = 0x48d;
    if (number - controls < std::size(offers)) return offers[number - controls].msr(false);
    if (number - true_controls < std::size(offers)) return offers[number - true_controls].msr(true);
    switch (number) {
    case 0x480: return revision | page_size << 32 | write_back | has_true_controls;
    case 0x485: return stores_long_mode | can_halt;
    case 0x486: return fixed_cr0;
    case 0x487: return low_bits(32);
    case 0x488: return cr4::vmxe;
    case 0x489: return cpu_.identity.cr4_bits;
    case 0x48a: return 22 << 1; // the highest index of a field
    case 0x48b: return secondary_offer(cpu_.identity).msr(true);
    case 0x48c: return four_levels | memory_types | large_pages | invept | invvpid;
    default: return std::nullopt;
    }
}

} // namespace wp::x86
