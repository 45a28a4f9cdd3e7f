#pragma once

#include <map>
#include <random>

#include "arch/x86/decoder.hh"
#include "isa_compare/state.hh"

namespace wp::test {

struct Case {
    Code code;
    x86::Decoded decoded;
    State state;

    VirtAddr operand_address() const {
        const auto held = [&](u8 slot) {
            return slot < 16 ? state.integer[slot] : slot == x86::CodePage ? code_page : 0;
        };
        const x86::Insn& insn = decoded.insn;
        return held(insn.base) + (held(insn.index) << insn.scale) + static_cast<u64>(insn.disp);
    }
};

// Seeded random instructions, and states that make them do something interesting.
class Generator {
public:
    explicit Generator(u64 seed);

    bool can_encode(const x86::Mnemonic& mnemonic) const { return forms_.contains(&mnemonic); }
    void generate(const x86::Mnemonic& mnemonic, Case& into);

    x86::Decoder decoder;

private:
    // The bytes up to the ModRM, and one ModRM that gives the mnemonic.
    struct Form {
        Code prefixes;
        u8 rex;
        Code opcode;
        u8 modrm;
    };

    void discover(const Code& prefixes, u8 rex, const Code& opcode);
    Code encode(const Form& form);
    x86::Decoded decode(const Code& code);
    void randomise(State& state, const x86::Insn& insn);
    void write_header(State& state, u64 image);
    void choose_indices(State& state, unsigned number, bool of_64_bits);
    void aim(Case& test);
    u64 integer();
    u64 float_bits(unsigned exponent_bits, unsigned fraction_bits);
    x86::Vec vector();
    x86::Float80 extended();
    bool one_in(unsigned n) { return random_() % n == 0; }

    std::mt19937_64 random_;
    std::map<const x86::Mnemonic*, std::vector<Form>> forms_;
};

} // namespace wp::test
