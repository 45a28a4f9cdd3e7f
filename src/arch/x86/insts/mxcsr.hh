#pragma once

// Arithmetic under the guest's MXCSR. It runs with every exception masked; what the guest has
// unmasked is raised here, before the destination changes.

#include "arch/x86/insts/context.hh"
#include "arch/x86/soft_float.hh"

namespace wp::x86 {

// Runs `compute` under a control word, and returns the exceptions flagged afterwards.
template <class Compute> u32 on_host(Cpu& cpu, u32 control, const Compute& compute) {
    if (cpu.host_mxcsr != control) host::set_sse_control(control);
    compute();
    cpu.host_mxcsr = host::sse_control();
    return cpu.host_mxcsr & mxcsr::raised;
}

// `compute` takes a control word and returns the exceptions. `rounding` overrides the guest's mode
// if it is not negative.
template <class Compute>
void under_mxcsr(General& x, const Compute& compute, int rounding = -1, u32 ignored = 0) {
    u32& guest = x.regs.mxcsr;
    const u32 unmasked = ~guest >> 7 & mxcsr::raised;
    u32 control = guest | mxcsr::masks;
    if (rounding >= 0) control = (control & ~mxcsr::rounding) | static_cast<u32>(rounding) << 13;
    if (unmasked) control &= ~mxcsr::raised;
    // Unmasked, underflow means any tiny result, which is just what flushing to zero flags.
    if (unmasked & mxcsr::underflow) control |= mxcsr::flush_to_zero;

    u32 raised = compute(control) & ~ignored;
    if (raised & unmasked & mxcsr::before_computing) raised &= mxcsr::before_computing;
    // Hardware may also flag an inexact result then; only a signal handler could tell.
    if (raised & unmasked & (mxcsr::overflow | mxcsr::underflow)) raised &= ~mxcsr::inexact;
    guest |= raised;
    if (x.insn.uses_mmx()) x.cpu.x87.enter_mmx();
    if (raised & unmasked)
        x.cpu.raise(x.cpu.system.cr4 & cr4::osxmmexcpt ? Vector::SimdError : Vector::InvalidOpcode);
}

// The same for what the host's SSE unit computes. It returns the result.
template <class Compute>
auto checked(General& x, const Compute& compute, int rounding = -1, u32 ignored = 0) {
    decltype(compute()) result{};
    under_mxcsr(
        x, [&](u32 control) { return on_host(x.cpu, control, [&] { result = compute(); }); },
        rounding, ignored);
    return result;
}

} // namespace wp::x86
