// What makes a guest exit, and how that is reported.

#include "arch/x86/vm/svm.hh"
#include "arch/x86/vm/vmcb.hh"

namespace wp::x86 {

using namespace vmcb;

namespace {

constexpr u64 selective_cr0 = 0x65, nested_page_fault = 0x400;

// Nothing for what no bit can intercept.
std::optional<u32> intercept_bit(const Exit& exit) {
    switch (exit.reason) {
    case Exit::ReadControl: return exit.number;
    case Exit::Smsw: return 0x00;
    case Exit::WriteControl: return 0x10 + exit.number;
    case Exit::Clts: return 0x10;
    case Exit::ReadDebug: return 0x20 + exit.number;
    case Exit::WriteDebug: return 0x30 + exit.number;
    case Exit::Exception: return 0x40 + exit.number;
    case Exit::Int3: return 0x43;
    case Exit::Interrupt: return 0x60;
    case Exit::Nmi: return 0x61;
    case Exit::InterruptWindow: return 0x64;
    case Exit::ReadTable: return 0x66 + exit.number;
    case Exit::WriteTable: return 0x6a + exit.number;
    case Exit::Rdtsc: return 0x6e;
    case Exit::Rdpmc: return 0x6f;
    case Exit::Pushf: return 0x70;
    case Exit::Popf: return 0x71;
    case Exit::Cpuid: return 0x72;
    case Exit::Iret: return 0x74;
    case Exit::Int: return 0x75;
    case Exit::Invd: return 0x76;
    case Exit::Pause: return 0x77;
    case Exit::Hlt: return 0x78;
    case Exit::Invlpg: return 0x79;
    case Exit::Port: return 0x7b;
    case Exit::ReadMsr:
    case Exit::WriteMsr: return 0x7c;
    case Exit::Shutdown: return 0x7f;
    case Exit::Own: return exit.number;
    case Exit::Rdtscp: return 0x87;
    case Exit::Int1: return 0x88;
    case Exit::Wbinvd: return 0x89;
    case Exit::Xsetbv: return 0x8d;
    case Exit::Invpcid: return 0xa2;
    default: return std::nullopt;
    }
}

u64 port_information(const Exit& exit) {
    return (exit.value & Exit::In) | (exit.value & (Exit::String | Exit::Repeats)) << 1 |
           u64{exit.reg} << 4 | u64{exit.address_bytes} << 6 | u64{exit.number} << 16;
}

u64 nested_error_code(u32 fault) {
    using namespace nested_fault;
    constexpr u64 by_user = 4;
    return (fault & present ? 1 : 0) | (fault & write) | by_user | (fault & malformed ? 8 : 0) |
           (fault & fetch ? 16 : 0) | bit(fault & in_table ? 33 : 32);
}

} // namespace

std::optional<u64> Svm::code_for(const Exit& exit) const {
    if (exit.reason == Exit::NestedFault) return nested_page_fault;
    const std::optional<u32> code = intercept_bit(exit);
    if (!code) return std::nullopt;
    if (!intercepts(*code)) {
        const bool changes_mode = exit.reason == Exit::WriteControl && exit.number == 0 &&
                                  (exit.value ^ cpu_.system.cr0) & ~(cr0::ts | cr0::mp);
        if (changes_mode && intercepts(selective_cr0)) return selective_cr0;
        return std::nullopt;
    }
    const bool of_msr = exit.reason == Exit::ReadMsr || exit.reason == Exit::WriteMsr;
    if (exit.reason == Exit::Port ? !guards_port(exit) : of_msr && !guards_msr(exit))
        return std::nullopt;
    return code;
}

bool Svm::guards_port(const Exit& exit) const {
    const auto bits = PhysicalView{cpu_, state_.port_map}.get<u16>(exit.number / 8);
    return bits >> exit.number % 8 & low_bits(exit.reg);
}

bool Svm::guards_msr(const Exit& exit) const {
    constexpr u32 ranges[] = {0, 0xc0000000, 0xc0010000}, in_a_range = 0x2000;
    for (u64 range = 0; range < std::size(ranges); ++range)
        if (const u32 number = exit.number - ranges[range]; number < in_a_range)
            return PhysicalView{cpu_, state_.msr_map}.test(2 * (range * in_a_range + number) +
                                                           (exit.reason == Exit::WriteMsr));
    return true;
}

void Svm::report(const PhysicalView& block, const Exit& exit) const {
    u64 first = 0, second = 0;
    switch (exit.reason) {
    case Exit::Exception:
        first = exit.value;
        second = exit.address;
        break;
    case Exit::NestedFault:
        first = nested_error_code(exit.number);
        second = exit.value;
        break;
    case Exit::Port:
        first = port_information(exit);
        second = cpu_.regs.rip - cpu_.regs[CsBase] + exit.length;
        break;
    case Exit::WriteMsr: first = 1; break;
    case Exit::Invpcid:
        first = exit.address;
        second = exit.value;
        break;
    default: break;
    }
    block.put(ExitCode, code_for(exit).value_or(intercept_bit(exit).value_or(0)));
    block.put(ExitInfo1, first);
    block.put(ExitInfo2, second);
}

bool Svm::admits_interrupts() const {
    const bool by_host = state_.interrupt_control & virtual_masking;
    return (by_host ? state_.host.rflags : cpu_.regs.control_flags) & rflags::interrupt;
}

Extension::Due Svm::open_window() const {
    const u64 control = state_.interrupt_control;
    const bool urgent =
        control & ignores_priority || (control >> 16 & 15) > (control & task_priority);
    return control & requested && urgent && takes_interrupts() ? Due::InterruptWindow
                                                               : Due::Nothing;
}

u8 Svm::take_virtual_interrupt() {
    state_.interrupt_control &= ~requested;
    return static_cast<u8>(state_.interrupt_control >> 32);
}

u64 Svm::control_as_read(unsigned number, u64 value) const {
    const bool virtual_priority = number == 8 && state_.interrupt_control & virtual_masking;
    return virtual_priority ? state_.interrupt_control & task_priority : value;
}

std::optional<u64> Svm::control_as_written(unsigned number, u64 value) {
    if (!cpu_.in_guest() || number != 8) return value;
    cpu_.require(value <= task_priority);
    state_.interrupt_control = (state_.interrupt_control & ~u64{0xff}) | value;
    return state_.interrupt_control & virtual_masking ? std::nullopt : std::optional{value};
}

} // namespace wp::x86
