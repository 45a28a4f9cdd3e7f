// Controlling the x87 and SSE units, and saving and restoring the former.

#include "arch/x86/insts/handlers.hh"
#include "arch/x86/insts/x87_image.hh"
#include "arch/x86/soft_float.hh"

namespace wp::x86 {

namespace {

void initialise(General& x) {
    x.require_x87();
    X87State fresh;
    std::copy_n(x.cpu.x87.physical, 8, fresh.physical);
    x.cpu.x87 = fresh;
}

// With a 16-bit operand size, each of the environment's doublewords shrinks to its low word.
unsigned saved_by_shrinking(const General& x) {
    return x.insn.width == 2 ? x87_environment_bytes / 2 : 0;
}

// FNSTENV, and with `Registers` FNSAVE.
template <bool Registers> void store_environment(General& x) {
    x.require_x87();
    host::X87Image image = to_image(x.cpu.x87);
    const unsigned skipped = saved_by_shrinking(x);
    for (std::size_t n = skipped / 2; n-- > 0;)
        store_bytes(image.bytes + skipped + 2 * n, load_bytes<u16>(image.bytes + 4 * n));
    x.cpu.mmu.write(x.address(), image.bytes + skipped,
                    (Registers ? sizeof image : x87_environment_bytes) - skipped);
    if (Registers)
        initialise(x);
    else
        x.cpu.x87.control |= 0x3f;
}

template <bool Registers> void load_environment(General& x) {
    x.wait_for_x87();
    host::X87Image image{};
    const unsigned skipped = saved_by_shrinking(x);
    x.cpu.mmu.read(x.address(), image.bytes + skipped,
                   (Registers ? sizeof image : x87_environment_bytes) - skipped);
    for (std::size_t n = 0; n < skipped / 2; ++n)
        store_bytes(image.bytes + 4 * n, u32{load_bytes<u16>(image.bytes + skipped + 2 * n)});
    from_image(x.cpu.x87, image, Registers);
}

void store_control(General& x) {
    x.require_x87();
    x.set(0, x.cpu.x87.control);
}

void load_control(General& x) {
    x.wait_for_x87();
    x.cpu.x87.set_control(get<u16>(x, 0));
}

void store_status(General& x) {
    x.require_x87();
    x.set(0, x.cpu.x87.status_word());
}

void clear_exceptions(General& x) {
    x.require_x87();
    x.cpu.x87.status &= 0x7f00;
}

void wait(General& x) {
    constexpr u64 both = cr0::mp | cr0::ts;
    if ((x.cpu.system.cr0 & both) == both) x.cpu.raise(Vector::DeviceNotAvailable);
    if (x.cpu.x87.error_pending()) x.cpu.raise(Vector::X87Error);
}

void leave_mmx(General& x) {
    x.wait_for_x87();
    x.cpu.x87.set_top(0);
    x.cpu.x87.in_use = 0;
}

void store_mxcsr(General& x) { x.set(0, x.regs.mxcsr); }

void load_mxcsr(General& x) {
    const u32 value = get<u32>(x, 0);
    x.cpu.require(!(value & ~mxcsr::defined));
    x.regs.mxcsr = value;
}

using namespace implicit;

constexpr Row rows[] = {
    {"fnstenv", plain<store_environment<false>>, "w", 0, float_unit},
    {"fnsave", plain<store_environment<true>>, "w", 0, float_unit},
    {"fldenv", plain<load_environment<false>>, "r", float_status, 0, trait::ChangesMode},
    {"frstor", plain<load_environment<true>>, "r", float_unit, 0, trait::ChangesMode},
    {"fninit", plain<initialise>, "", float_status},
    {"fnstcw", plain<store_control>, "w"},
    {"fldcw", plain<load_control>, "r", float_unit, float_unit},
    {"fnstsw", plain<store_status>, "w", 0, float_status},
    {"fnclex", plain<clear_exceptions>, ""},
    {"wait", plain<wait>, ""},
    {"emms", plain<leave_mmx>, ""},
    {"stmxcsr,vstmxcsr", plain_vector<store_mxcsr>, "w", 0, vectors},
    {"ldmxcsr,vldmxcsr", plain_vector<load_mxcsr>, "r", vectors, vectors},
};

} // namespace

std::span<const Row> float_state_rows() { return rows; }

} // namespace wp::x86
