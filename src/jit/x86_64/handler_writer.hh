#pragma once

#include "jit/x86_64/semantics.hh"

namespace wp::jit {

// Writes the code that runs blocks under fast timing. Each stretch of ordinary instructions
// becomes one handler, so generated and compiled handlers chain to each other in the same way.
class HandlerWriter {
public:
    HandlerWriter(Assembler& assembler, Operations& operations, const x86::Cpu& cpu);

    void install(x86::Block& block);
    // Leads jumps within a page straight to the code that has been installed for their targets.
    void link();
    const u8* code_of(const x86::Block& block) const { return residence_.body_of(block); }

private:
    void write(x86::Block& block, Semantics& semantics);
    void write_end(const x86::Block& block, If taken);
    void go_to(const x86::Block& from, i64 offset, std::optional<If> condition = {});

    Assembler& a;
    Operations& operations_;
    const x86::Cpu& cpu_;
    const Base at_;
    Residence residence_;
    std::unordered_multimap<u64, std::size_t> unlinked_; // jumps, by their target's address
    std::vector<u64> linkable_;                          // targets that may have got code
};

} // namespace wp::jit
