#pragma once

#include <memory>

#include "arch/x86/code_cache.hh"
#include "jit/routine.hh"

namespace wp::jit {

// Generates host code for one machine's hot blocks, and keeps it until the decoded blocks go.
class Generator : public x86::Accelerator {
public:
    // Runs routines from `frame.routine` on. Returns an Exit, and above it an instruction's index.
    using Entry = u32 (*)(const void* origin, Core* core);

    // Null if the machine is to have no generated code, or the host cannot. All threads are laid
    // out as the one with this frame is.
    static std::unique_ptr<Generator> make(const Params& params, x86::CodeCache& code,
                                           Lowering& lowering, const Frame& frame);

    // Counts a run of the block. Null until it has code.
    virtual const Routine* routine(const x86::Block& block, Pace pace, u32 approach) = 0;
    virtual std::size_t bytes_of_code() const = 0;
    // For a pace that has a routine.
    virtual Entry entry(Pace pace) const = 0;
};

} // namespace wp::jit
