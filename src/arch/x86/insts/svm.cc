// The instructions of AMD's SVM.

#include "arch/x86/vm/svm.hh"

#include "arch/x86/insts/handlers.hh"

namespace wp::x86 {

namespace {

Svm& permitted(General& x, Svm::Code code) {
    const SystemState& system = x.cpu.system;
    if (!x.cpu.identity.has_svm || !(system.efer & efer::svme) || !(system.cr0 & cr0::pe))
        x.cpu.raise(Vector::InvalidOpcode);
    x.require_ring_0();
    x.cpu.intercept({Exit::Own, code});
    return static_cast<Svm&>(*x.cpu.extension);
}

u64 control_block(General& x) {
    const u64 address = x.regs[Rax] & x.address_mask();
    x.cpu.require(is_page_address(address));
    return address;
}

// A guest's own VMRUN is always intercepted.
void run(General& x) {
    Svm& svm = permitted(x, Svm::Vmrun);
    svm.run(control_block(x), x.next_rip());
}

void load(General& x) { permitted(x, Svm::Vmload).load_extras(control_block(x)); }
void save(General& x) { permitted(x, Svm::Vmsave).save_extras(control_block(x)); }

template <bool Set> void global_interrupts(General& x) {
    permitted(x, Set ? Svm::Stgi : Svm::Clgi);
    x.cpu.system.holds_events = !Set;
}

// It drops more than the one page, which the manual allows.
void invalidate(General& x) {
    permitted(x, Svm::Invlpga);
    x.cpu.forget_translations();
    if (const u16 asid = x.reg<u16>(Rcx))
        x.cpu.observer->guest_translations_invalidated(asid);
    else
        x.cpu.observer->page_invalidated(x.regs[Rax], x.cpu.system.pcid());
}

void call_host(General& x) {
    if (x.cpu.identity.has_svm) x.cpu.intercept({Exit::Own, Svm::Vmmcall});
    x.cpu.raise(Vector::InvalidOpcode);
}

using namespace implicit;
using namespace trait;

constexpr Row rows[] = {
    {"vmrun", plain<run, Then::Jumped>, "-", 0, rax, Privileged | Serialises},
    {"vmload", alone<load>, "-", 0, rax, Privileged | FencesLoads},
    {"vmsave", alone<save>, "-", 0, rax, Privileged | FencesLoads},
    {"stgi", alone<global_interrupts<true>>, "", 0, 0, Privileged | FencesLoads},
    {"clgi", alone<global_interrupts<false>>, "", 0, 0, Privileged | FencesLoads},
    {"invlpga", alone<invalidate>, "--", 0, rax | rcx, Privileged | Serialises},
    {"vmmcall", alone<call_host>, "", 0, 0, Alone | Drains},
};

} // namespace

std::span<const Row> svm_rows() { return rows; }

} // namespace wp::x86
