#pragma once

#include <string>
#include <unordered_map>

#include "arch/x86/decode_memo.hh"
#include "arch/x86/prefixes.hh"
#include "arch/x86/table.hh"

struct cs_insn;

namespace wp::x86 {

struct Decoded {
    Insn insn;
    Dataflow flow;
    const Mnemonic* mnemonic = nullptr;
    BranchKind branch = BranchKind::None;
    bool alone = false;
    bool invalid = false;   // the bytes are no instruction, or too few
    bool undefined = false; // they are one, but the table lacks it
};

// Lowers Capstone's mnemonics and operands into our records. Nothing else includes Capstone.
class Decoder {
public:
    Decoder();
    Decoder(const Decoder&) = delete;
    Decoder& operator=(const Decoder&) = delete;
    ~Decoder();

    // `offset` is where the bytes lie in their page. What cannot run gets a handler that raises
    // #UD.
    Decoded decode(std::span<const u8> bytes, u16 offset, CodeSize code_size);
    // The same without the memo of recent instructions, as a reference for it.
    Decoded decode_afresh(std::span<const u8> bytes, u16 offset, CodeSize code_size);
    std::string disassemble(std::span<const u8> bytes, VirtAddr address, CodeSize code_size);
    // The name behind a Dataflow::form: see form.hh. It is empty for what cannot run.
    const std::string& form(u16 number) const { return forms_[number]; }

private:
    struct Lowered {
        Decoded decoded;
        bool self_contained = false; // no byte after the instruction had a say in it
    };

    // These two take the instruction to lie at the start of its page.
    Decoded recall(std::span<const u8> bytes, CodeSize code_size);
    Lowered lower(std::span<const u8> bytes, CodeSize code_size);
    Decoded finish(const Mnemonic* mnemonic, Shape& shape, const Prefixes& prefixes);
    const cs_insn* parse(std::span<const u8> bytes, u64 address, CodeSize code_size);
    bool has_invalid_selector(Stripped stripped, const Prefixes& prefixes);

    std::size_t handles_[3] = {};
    cs_insn* scratch_[3] = {};
    std::vector<std::string> forms_{""};
    std::unordered_map<std::string, u16> form_numbers_;
    DecodeMemo<Decoded> memo_;
};

// Derives reads and writes from a row. Capstone's own access data is too often wrong to use.
Dataflow dataflow_of(const Mnemonic& mnemonic, const Shape& shape, bool locked);

} // namespace wp::x86
