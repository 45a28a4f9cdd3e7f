// Stands in for the folder x86_64 where Xbyak is not to be had. All blocks are interpreted.

#include "jit/generator.hh"

namespace wp::jit {

std::unique_ptr<Generator> Generator::make(const Params& /*params*/, x86::CodeCache& /*code*/,
                                           Lowering& /*lowering*/, const Frame& /*frame*/) {
    return nullptr;
}

} // namespace wp::jit
