// What makes a guest exit, and how that is reported.

#include <bit>

#include "arch/x86/vm/vmx.hh"

namespace wp::x86 {

using namespace vmcs;

namespace {

u32 reason_for(const Exit& exit) {
    switch (exit.reason) {
    case Exit::Interrupt: return 1;
    case Exit::Shutdown: return 2;
    case Exit::InterruptWindow: return 7;
    case Exit::NmiWindow: return 8;
    case Exit::Cpuid: return 10;
    case Exit::Hlt: return 12;
    case Exit::Invd: return 13;
    case Exit::Invlpg: return 14;
    case Exit::Rdpmc: return 15;
    case Exit::Rdtsc: return 16;
    case Exit::ReadControl:
    case Exit::WriteControl:
    case Exit::Clts: return 28;
    case Exit::ReadDebug:
    case Exit::WriteDebug: return 29;
    case Exit::Port: return 30;
    case Exit::ReadMsr: return 31;
    case Exit::WriteMsr: return 32;
    case Exit::Pause: return 40;
    case Exit::NestedFault: return exit.number & nested_fault::malformed ? 49 : 48;
    case Exit::Rdtscp: return 51;
    case Exit::Wbinvd: return 54;
    case Exit::Xsetbv: return 55;
    case Exit::Invpcid: return 58;
    case Exit::Own: return exit.number;
    default: return 0; // an exception or an NMI
    }
}

u64 qualification_of(const Exit& exit, const SystemState& system) {
    constexpr u64 has_linear_address = bit(7), of_the_page = bit(8);
    const u64 moved = exit.number | u64{exit.reg} << 8;
    switch (exit.reason) {
    case Exit::Exception:
        return exit.number == static_cast<u8>(Vector::Debug) ? system.dr[6] & 0x600f : exit.address;
    case Exit::Invlpg: return exit.address;
    case Exit::WriteControl:
    case Exit::WriteDebug: return moved;
    case Exit::ReadControl:
    case Exit::ReadDebug: return moved | 1 << 4;
    case Exit::Clts: return 2 << 4;
    case Exit::Port: return (exit.reg - 1U) | exit.value << 3 | u64{exit.number} << 16;
    case Exit::NestedFault:
        return (exit.number & 0x3f) | has_linear_address |
               (exit.number & nested_fault::in_table ? 0 : of_the_page);
    case Exit::Invpcid:
    case Exit::Own: return static_cast<u64>(i64{exit.displacement});
    default: return 0;
    }
}

// How the instruction's operand in memory is addressed, and its register.
u32 operands_of(const Exit& exit) {
    const auto slot = [](u8 which, unsigned at) {
        return which <= R15 ? u32{which} << at : 16U << at;
    };
    return exit.scale | static_cast<u32>(std::countr_zero(exit.address_bytes / 2U) & 3) << 7 |
           u32{exit.segment} << 15 | slot(exit.index, 18) | slot(exit.base, 23) |
           u32{exit.reg} << 28;
}

void put_event(const Structure& fields, Field field, const Event* event) {
    const bool has_error = event && event->has_error_code;
    fields.set(field, event ? event->vector | u32{event->kind} << 8 | valid_event |
                                  (has_error ? has_error_code : 0)
                            : 0);
    if (has_error) fields.set(field + 2U, event->error_code);
}

} // namespace

bool Vmx::exits_for(const Exit& exit) const {
    const Controls& controls = state_.controls;
    const auto enabled = [&](u32 control) {
        if (!(controls.secondary & control)) cpu_.raise(Vector::InvalidOpcode);
        return true;
    };
    const auto in_bitmap = [&](u32 vector) {
        return (structure()[ExceptionBitmap] >> vector & 1) != 0;
    };
    switch (exit.reason) {
    case Exit::Exception:
        return in_bitmap(exit.number) ==
               (exit.number != static_cast<u8>(Vector::PageFault) ||
                (exit.value & structure()[PageFaultMask]) == structure()[PageFaultMatch]);
    case Exit::Int1: return in_bitmap(1);
    case Exit::Int3: return in_bitmap(3);
    case Exit::Interrupt: return controls.pin & pin::interrupts;
    case Exit::Nmi: return controls.pin & pin::nmis;
    case Exit::InterruptWindow:
    case Exit::NmiWindow:
    case Exit::Shutdown:
    case Exit::NestedFault:
    case Exit::Cpuid:
    case Exit::Invd:
    case Exit::Xsetbv:
    case Exit::Own: return true;
    case Exit::ReadControl:
    case Exit::WriteControl:
    case Exit::Clts: return exits_for_control(exit);
    case Exit::ReadDebug:
    case Exit::WriteDebug: return controls.primary & primary::debug_registers;
    case Exit::ReadMsr:
    case Exit::WriteMsr: return guards_msr(exit);
    case Exit::Port: return guards_port(exit);
    case Exit::Rdtsc: return controls.primary & primary::rdtsc;
    case Exit::Rdtscp: return enabled(secondary::rdtscp) && controls.primary & primary::rdtsc;
    case Exit::Rdpmc: return controls.primary & primary::rdpmc;
    case Exit::Wbinvd: return controls.secondary & secondary::wbinvd;
    case Exit::Pause: return controls.primary & primary::pause;
    case Exit::Hlt: return controls.primary & primary::hlt;
    case Exit::Invlpg: return controls.primary & primary::invlpg;
    case Exit::Invpcid: return enabled(secondary::invpcid) && controls.primary & primary::invlpg;
    case Exit::Xsaves: return !enabled(secondary::xsaves); // there is no supervisor state
    default: return false;
    }
}

bool Vmx::exits_for_control(const Exit& exit) const {
    const Structure fields = structure();
    if (exit.reason == Exit::Clts) return fields[Cr0Mask] & fields[Cr0Shadow] & cr0::ts;
    const bool writes = exit.reason == Exit::WriteControl;
    switch (exit.number) {
    case 0: return writes && (exit.value ^ fields[Cr0Shadow]) & fields[Cr0Mask];
    case 4: return writes && (exit.value ^ fields[Cr4Shadow]) & fields[Cr4Mask];
    case 3: return state_.controls.primary & (writes ? primary::cr3_load : primary::cr3_store);
    case 8: return state_.controls.primary & (writes ? primary::cr8_load : primary::cr8_store);
    default: return false;
    }
}

bool Vmx::guards_port(const Exit& exit) const {
    if (!(state_.controls.primary & primary::port_bitmaps))
        return state_.controls.primary & primary::ports;
    for (u32 port = exit.number; port < exit.number + exit.reg; ++port)
        if (port > 0xffff ||
            PhysicalView{cpu_, structure()[PortBitmaps + port / 0x8000 * 2]}.test(port % 0x8000))
            return true;
    return false;
}

bool Vmx::guards_msr(const Exit& exit) const {
    constexpr u32 high = 0xc0000000, in_a_range = 0x2000;
    const u32 range = exit.number >= high, number = exit.number - range * high;
    const u32 bitmap = range + (exit.reason == Exit::WriteMsr ? 2 : 0);
    return !(state_.controls.primary & primary::msr_bitmaps) || number >= in_a_range ||
           PhysicalView{cpu_, structure()[MsrBitmaps]}.test(bitmap * in_a_range + number);
}

void Vmx::report(const Exit& exit, const Event* interrupted) {
    const Structure fields = structure();
    Event cause;
    if (exit.reason == Exit::Exception) {
        cause = event_of({static_cast<Vector>(exit.number), static_cast<u32>(exit.value)});
    } else if (exit.reason == Exit::Int1 || exit.reason == Exit::Int3) {
        cause = exit.reason == Exit::Int1 ? Event{Event::DebugTrap, 1}
                                          : Event{Event::SoftwareException, 3};
    } else if (exit.reason == Exit::Nmi) {
        cpu_.board.acknowledge_nmi();
        cause = {Event::Nmi, static_cast<u8>(Vector::Nmi)};
    } else if (exit.reason == Exit::Interrupt && state_.controls.exit & on_exit::acknowledge) {
        cause = {Event::External, cpu_.board.acknowledge_interrupt()};
    }
    put_event(fields, ExitEvent, cause.kind == Event::None ? nullptr : &cause);
    put_event(fields, InterruptedEvent, interrupted);
    fields.set(ExitReason, reason_for(exit));
    fields.set(Qualification, qualification_of(exit, cpu_.system));
    fields.set(InstructionLength, interrupted ? interrupted->length : exit.length);
    fields.set(InstructionInformation, exit.length ? operands_of(exit) : 0);
    fields.set(LinearAddress, exit.address);
    if (exit.reason == Exit::NestedFault) fields.set(PhysicalAddress, exit.value);
}

bool Vmx::admits_interrupts() const {
    return state_.controls.pin & pin::interrupts || cpu_.regs.control_flags & rflags::interrupt;
}

// With virtual NMIs, the guest blocks only the injected ones, and a real one still makes it exit.
bool Vmx::admits_nmi() const {
    return state_.controls.pin & pin::virtual_nmis || !cpu_.system.nmi_blocked;
}

Extension::Due Vmx::open_window() const {
    const u32 wanted = state_.controls.primary;
    if (wanted & primary::nmi_window && !cpu_.system.nmi_blocked && !cpu_.system.interrupt_shadow)
        return Due::NmiWindow;
    return wanted & primary::interrupt_window && takes_interrupts() ? Due::InterruptWindow
                                                                    : Due::Nothing;
}

u64 Vmx::control_as_read(unsigned number, u64 value) const {
    if (number != 0 && number != 4) return value;
    const u64 hosts = structure()[number ? Cr4Mask : Cr0Mask];
    return (value & ~hosts) | (structure()[number ? Cr4Shadow : Cr0Shadow] & hosts);
}

std::optional<u64> Vmx::control_as_written(unsigned number, u64 value) {
    if (!is_on() || (number != 0 && number != 4)) return value;
    const u64 hosts = cpu_.in_guest() ? structure()[number ? Cr4Mask : Cr0Mask] : 0;
    value = (value & ~hosts) | ((number ? cpu_.system.cr4 : cpu_.system.cr0) & hosts);
    const bool unrestricted =
        cpu_.in_guest() && state_.controls.secondary & secondary::unrestricted;
    const u64 fixed = number ? cr4::vmxe : unrestricted ? cr0::ne : fixed_cr0;
    cpu_.require((value & fixed) == fixed);
    return value;
}

} // namespace wp::x86
