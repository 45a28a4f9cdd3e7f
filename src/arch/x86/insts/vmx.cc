// The instructions of Intel's VMX.

#include "arch/x86/vm/vmx.hh"

#include "arch/x86/insts/handlers.hh"

namespace wp::x86 {

namespace {

using Error = Vmx::Error;

// `reg` is the operand that is always a register.
Vmx& permitted(General& x, Vmx::Code code, unsigned reg = 0) {
    const SystemState& system = x.cpu.system;
    if (!x.cpu.identity.has_vmx) x.cpu.raise(Vector::InvalidOpcode);
    Vmx& vmx = static_cast<Vmx&>(*x.cpu.extension);
    if (code == Vmx::Vmcall) x.cpu.intercept({Exit::Own, code});
    if (system.code_size != CodeSize::Bits64 ||
        !(code == Vmx::Vmxon ? system.cr4 & cr4::vmxe : vmx.is_on()))
        x.cpu.raise(Vector::InvalidOpcode);
    x.cpu.intercept(
        {.reason = Exit::Own, .number = code, .reg = static_cast<u8>(x.insn.reg[reg] / 8)});
    x.require_ring_0();
    return vmx;
}

// CF says that it failed with no structure to take the error, and ZF that it failed with one.
void conclude(General& x, Vmx& vmx, Error error) {
    const bool noted = error != Error::None && vmx.current() != Vmx::none;
    if (noted) vmx.structure().set(vmcs::InstructionError, static_cast<u8>(error));
    x.regs.flags.unpack(error == Error::None ? 0 : noted ? rflags::zf : rflags::cf);
}

void turn_on(General& x) {
    Vmx& vmx = permitted(x, Vmx::Vmxon);
    if (vmx.is_on()) return conclude(x, vmx, Error::OnAlready);
    x.cpu.require((x.cpu.system.cr0 & vmcs::fixed_cr0) == vmcs::fixed_cr0);
    const u64 address = get<u64>(x, 0);
    const bool sound =
        is_page_address(address) && vmcs::Structure{x.cpu, address}.has_our_revision();
    if (sound) vmx.root() = address;
    conclude(x, vmx, sound ? Error::None : Error::WrongRevision);
}

void turn_off(General& x) {
    Vmx& vmx = permitted(x, Vmx::Vmxoff);
    vmx.reset();
    conclude(x, vmx, Error::None);
}

void clear(General& x) {
    Vmx& vmx = permitted(x, Vmx::Vmclear);
    const u64 address = get<u64>(x, 0);
    if (!is_page_address(address)) return conclude(x, vmx, Error::ClearsBadAddress);
    if (address == vmx.root()) return conclude(x, vmx, Error::ClearsRoot);
    vmcs::Structure{x.cpu, address}.set_launched(false);
    if (address == vmx.current()) vmx.current() = Vmx::none;
    conclude(x, vmx, Error::None);
}

void load_pointer(General& x) {
    Vmx& vmx = permitted(x, Vmx::Vmptrld);
    const u64 address = get<u64>(x, 0);
    if (!is_page_address(address)) return conclude(x, vmx, Error::LoadsBadAddress);
    if (address == vmx.root()) return conclude(x, vmx, Error::LoadsRoot);
    if (!vmcs::Structure{x.cpu, address}.has_our_revision())
        return conclude(x, vmx, Error::WrongRevision);
    vmx.current() = address;
    conclude(x, vmx, Error::None);
}

void store_pointer(General& x) {
    Vmx& vmx = permitted(x, Vmx::Vmptrst);
    x.set(0, vmx.current());
    conclude(x, vmx, Error::None);
}

void read_field(General& x) {
    Vmx& vmx = permitted(x, Vmx::Vmread, 1);
    const u64 field = get<u64>(x, 1);
    if (vmx.current() == Vmx::none || !vmcs::Structure::exists(field))
        return conclude(x, vmx, Error::NoSuchField);
    x.set(0, vmx.structure()[field]);
    conclude(x, vmx, Error::None);
}

void write_field(General& x) {
    Vmx& vmx = permitted(x, Vmx::Vmwrite);
    const u64 field = get<u64>(x, 0), value = get<u64>(x, 1);
    if (vmx.current() == Vmx::none || !vmcs::Structure::exists(field))
        return conclude(x, vmx, Error::NoSuchField);
    if (vmcs::Structure::is_read_only(field)) return conclude(x, vmx, Error::ReadOnlyField);
    vmx.structure().set(field, value);
    conclude(x, vmx, Error::None);
}

template <bool Resumes> void enter(General& x) {
    Vmx& vmx = permitted(x, Resumes ? Vmx::Vmresume : Vmx::Vmlaunch);
    x.regs.rip = x.next_rip();
    const Error error = vmx.current() == Vmx::none ? Error::NotLaunched : vmx.enter(Resumes);
    if (error != Error::None) conclude(x, vmx, error);
}

void call_host(General& x) { conclude(x, permitted(x, Vmx::Vmcall), Error::CallInRoot); }

// These two drop more than they are asked to, which the manual allows.
void invalidate_ept(General& x) {
    Vmx& vmx = permitted(x, Vmx::Invept);
    const u64 type = get<u64>(x, 0), pointer = x.cpu.mmu.read<std::array<u64, 2>>(x.address())[0];
    const bool sound = type == 2 || (type == 1 && Vmx::is_ept_pointer(pointer));
    if (sound) x.cpu.observer->guest_translations_invalidated(0);
    conclude(x, vmx, sound ? Error::None : Error::BadInvalidation);
}

void invalidate_vpid(General& x) {
    Vmx& vmx = permitted(x, Vmx::Invvpid);
    const u64 type = get<u64>(x, 0);
    const auto [vpid, address] = x.cpu.mmu.read<std::array<u64, 2>>(x.address());
    const bool sound = type <= 3 && vpid >> 16 == 0 && (type == 2 || vpid != 0) &&
                       (type != 0 || canonical(address));
    if (sound)
        x.cpu.observer->guest_translations_invalidated(type == 2 ? 0 : static_cast<u16>(vpid));
    conclude(x, vmx, sound ? Error::None : Error::BadInvalidation);
}

using namespace implicit;
using namespace trait;

constexpr Row rows[] = {
    {"vmxon", alone<turn_on>, "r", flags, 0, Privileged | Serialises},
    {"vmxoff", alone<turn_off>, "", flags, 0, Privileged | Serialises},
    {"vmclear", alone<clear>, "r", flags, 0, Privileged | Serialises},
    {"vmptrld", alone<load_pointer>, "r", flags, 0, Privileged | Serialises},
    {"vmptrst", alone<store_pointer>, "w", flags, 0, Privileged | FencesLoads},
    {"vmread", alone<read_field>, "wr", flags, 0, Privileged | FencesLoads},
    {"vmwrite", alone<write_field>, "rr", flags, 0, Privileged | FencesLoads},
    {"vmlaunch", plain<enter<false>, Then::Jumped>, "", flags, 0, Privileged | Serialises},
    {"vmresume", plain<enter<true>, Then::Jumped>, "", flags, 0, Privileged | Serialises},
    {"vmcall", alone<call_host>, "", flags, 0, Alone | Drains},
    {"invept", alone<invalidate_ept>, "rr", flags, 0, Privileged | Serialises},
    {"invvpid", alone<invalidate_vpid>, "rr", flags, 0, Privileged | Serialises},
};

} // namespace

std::span<const Row> vmx_rows() { return rows; }

} // namespace wp::x86
