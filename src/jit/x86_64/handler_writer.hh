#pragma once

#include "jit/x86_64/semantics.hh"

namespace wp::jit {

// Writes the code that runs a block under fast timing. Each stretch of ordinary instructions
// becomes one handler, so generated and compiled handlers chain to each other in the same way.
class HandlerWriter {
public:
    HandlerWriter(Assembler& assembler, Operations& operations, const x86::Cpu& cpu,
                  x86::Block& block);

    // A jump that ends at this offset of the code, to the block that begins with `to`.
    struct Chain {
        std::size_t jump;
        const x86::Insn* to;
    };

    // Its jumps within the page go through the other block's first instruction, until the caller
    // leads them straight to that one's code.
    std::vector<Chain> install();

private:
    unsigned write_stretch(unsigned first);
    void go_to_handler(unsigned index);
    void continue_from(unsigned index, i64 offset);
    void chain_to(const x86::Insn* first);
    void continue_at_rdx();
    void enter_rsi();

    Assembler& a;
    const x86::Cpu& cpu_;
    x86::Block& block_;
    const Base at_;
    Semantics semantics_;
    std::vector<Chain> chains_;
};

} // namespace wp::jit
