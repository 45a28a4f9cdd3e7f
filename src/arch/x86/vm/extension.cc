#include "arch/x86/vm/extension.hh"

#include "arch/x86/interrupts.hh"
#include "arch/x86/vm/svm.hh"
#include "arch/x86/vm/vmx.hh"

namespace wp::x86 {

std::unique_ptr<Extension> Extension::make(Cpu& cpu) {
    if (cpu.identity.has_svm) return std::make_unique<Svm>(cpu);
    if (cpu.identity.has_vmx) return std::make_unique<Vmx>(cpu);
    return nullptr;
}

Extension::Due Extension::due(bool nmi, bool interrupt) const {
    const SystemState& system = cpu_.system;
    if (system.guest.injection.kind != Event::None) return Due::Injection;
    if (system.holds_events) return Due::Nothing;
    if (nmi && admits_nmi()) return Due::Nmi;
    if (interrupt && admits_interrupts() && !system.interrupt_shadow) return Due::Interrupt;
    return open_window();
}

bool Extension::take(Due due) {
    if (due == Due::Injection) return deliver(cpu_, std::exchange(cpu_.system.guest.injection, {}));
    const Exit exit{due == Due::Nmi         ? Exit::Nmi
                    : due == Due::Interrupt ? Exit::Interrupt
                    : due == Due::NmiWindow ? Exit::NmiWindow
                                            : Exit::InterruptWindow};
    if (exits_for(exit)) {
        leave(exit);
        return true;
    }
    if (due == Due::Nmi) {
        cpu_.board.acknowledge_nmi();
        cpu_.system.nmi_blocked = true;
    }
    return deliver_interrupt(cpu_, due == Due::Nmi         ? static_cast<u8>(Vector::Nmi)
                                   : due == Due::Interrupt ? cpu_.board.acknowledge_interrupt()
                                                           : take_virtual_interrupt());
}

} // namespace wp::x86
