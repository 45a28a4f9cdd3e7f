#pragma once

#include "jit/x86_64/timing_code.hh"

namespace wp::jit {

// Finds and logs the accesses of a routine's instructions. R8 points behind the log's last effect.
class ProbeCode : public TimingCode {
public:
    using TimingCode::TimingCode;

    // As Semantics::Surroundings::reach.
    void reach(const x86::Insn& insn, unsigned bytes, bool reads, bool writes);

private:
    struct Kind {
        u8 bytes;
        bool reads;
        bool writes;
    };
    // The part of an Effect from `insn` on.
    struct Header {
        u8 insn;
        x86::Effect::Kind kind;
        u8 bytes;
        x86::Effect::Target target;
    };

    void write_probe(const Kind& kind);
    void log(const RegExp& effect, unsigned replaced_bytes);
    static u64 walk(Frame& frame, VirtAddr address, Header header, x86::Access access);
};

} // namespace wp::jit
