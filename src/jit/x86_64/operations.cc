#include "jit/x86_64/operations.hh"

#include <map>
#include <sstream>

namespace wp::jit {

namespace {

using enum Operation::Kind;

struct Known {
    Operation::Kind kind;
    bool narrow = false; // also with a first operand of 8 or 16 bits
};

// clang-format off
const std::map<std::string, Known> known = {
    {"add", {Add, true}}, {"or", {Or, true}}, {"adc", {AddWithCarry, true}},
    {"sbb", {SubtractWithBorrow, true}}, {"and", {And, true}}, {"sub", {Subtract, true}},
    {"xor", {Xor, true}}, {"cmp", {Compare, true}}, {"test", {Test, true}},
    {"inc", {Increment, true}}, {"dec", {Decrement, true}}, {"neg", {Negate, true}},
    {"not", {Not, true}}, {"imul", {Multiply}}, {"shl", {ShiftLeft}}, {"sal", {ShiftLeft}},
    {"shr", {ShiftRight}}, {"sar", {ShiftSigned}}, {"rol", {RotateLeft}}, {"ror", {RotateRight}},
    {"bt", {BitTest}}, {"mov", {Move, true}}, {"movabs", {Move, true}}, {"movzx", {ZeroExtend}},
    {"movsx", {SignExtend}}, {"movsxd", {SignExtend}}, {"lea", {LoadAddress}},
    {"xchg", {Exchange}}, {"bswap", {SwapBytes}}, {"cwde", {ExtendAccumulator}},
    {"cdqe", {ExtendAccumulator}}, {"cdq", {SpreadSign}}, {"cqo", {SpreadSign}},
    {"nop", {Nothing, true}}, {"endbr64", {Nothing}}, {"push", {Push}}, {"pop", {Pop}},
    {"leave", {Leave}}, {"movaps", {MoveVector}}, {"movapd", {MoveVector}},
    {"movdqa", {MoveVector}}, {"movups", {MoveVector}}, {"movupd", {MoveVector}},
    {"movdqu", {MoveVector}}, {"movd", {MoveLow}}, {"movq", {MoveLow}},
    {"movsd", {MoveDouble}}, {"bsf", {FirstBit}}, {"bsr", {LastBit}},
    {"tzcnt", {TrailingZeros}}, {"shlx", {PlainShiftLeft}}, {"shrx", {PlainShiftRight}},
    {"sarx", {PlainShiftSigned}}, {"vpbroadcastb", {BroadcastByte}}, {"vzeroupper", {ClearUpper}},
    {"pmovmskb", {GatherSigns}}, {"jmp", {Jump}}, {"jmp.indirect", {Jump}}, {"call", {Call}},
    {"call.indirect", {Call}}, {"ret", {Return}}};

const std::map<std::string, u8> vector_opcodes = {
    {"pxor", 0xef}, {"xorps", 0xef}, {"xorpd", 0xef}, {"pand", 0xdb}, {"andpd", 0xdb}, {"por", 0xeb},
    {"pandn", 0xdf}, {"pcmpeqb", 0x74}, {"pcmpeqd", 0x76}, {"pcmpgtb", 0x64}, {"pcmpgtd", 0x66},
    {"pminub", 0xda}, {"pmaxub", 0xde}, {"paddb", 0xfc}, {"paddw", 0xfd}, {"paddd", 0xfe},
    {"paddq", 0xd4}, {"psubb", 0xf8}, {"psubd", 0xfa}, {"psubq", 0xfb}, {"punpcklbw", 0x60},
    {"punpcklwd", 0x61}, {"punpckldq", 0x62}, {"punpcklqdq", 0x6c}, {"punpckhbw", 0x68},
    {"punpckhwd", 0x69}, {"punpckhdq", 0x6a}, {"punpckhqdq", 0x6d}, {"unpcklpd", 0x6c},
    {"unpckhpd", 0x6d}, {"pcmpeqw", 0x75}, {"pcmpgtw", 0x65}, {"psubw", 0xf9}, {"pmuludq", 0xf4},
    {"pmaddwd", 0xf5}, {"andps", 0xdb}, {"orps", 0xeb}, {"orpd", 0xeb}};
// clang-format on

Known look_up(const std::string& name) {
    if (const auto found = known.find(name); found != known.end()) return found->second;
    const x86::Mnemonic* mnemonic = x86::find_mnemonic(name);
    if (!mnemonic || !(mnemonic->row->traits & x86::trait::Conditional)) return {Other};
    return name[0] == 'j' ? Known{JumpIf} : name[0] == 's' ? Known{SetIf, true} : Known{MoveIf};
}

// A form's name is a mnemonic and its operands, such as `add r64,m64`.
Operation parse(const std::string& form) {
    std::istringstream words{form};
    std::string word;
    words >> word >> std::ws;
    if (const auto* mnemonic = x86::find_mnemonic(word); mnemonic && mnemonic->is_twin())
        word.erase(0, 1);
    const auto [kind, narrow] = look_up(word);
    Operation operation{kind};
    if (const auto found = vector_opcodes.find(word); found != vector_opcodes.end())
        operation = {.kind = CombineVectors, .opcode = found->second};
    for (unsigned n = 0; n < 2 && std::getline(words, word, ','); ++n) {
        if (word == "mm") return {};
        if (word[0] == 'r' || word[0] == 'm')
            operation.bytes[n] = static_cast<u8>(std::strtoul(&word[1], nullptr, 10) / 8);
    }
    return operation.bytes[0] % 4 == 0 || narrow ? operation : Operation{};
}

bool covers(const Operation& operation, const x86::Insn& insn) {
    using x86::Kind;
    const bool in_memory = insn.kind(0) == Kind::Mem || insn.kind(1) == Kind::Mem;
    if (operation.kind == Nothing) return true;
    if (in_memory && (insn.segment != x86::Zero || insn.address_bytes != 8)) return false;
    switch (operation.kind) {
    case ShiftLeft:
    case ShiftRight:
    case ShiftSigned:
    case RotateLeft:
    case RotateRight:
        return insn.kind(1) == Kind::Imm ? (insn.imm & (8 * operation.bytes[0] - 1)) != 0
                                         : !in_memory && insn.kind(1) == Kind::Reg;
    case BitTest: return !in_memory || insn.kind(1) == Kind::Imm;
    case MoveDouble: return in_memory;
    case Exchange: return !in_memory;
    case SignExtend: return operation.bytes[1] < operation.bytes[0];
    case Pop: return !in_memory;
    case Push:
    case Leave: return insn.width != 2;
    case MoveVector:
    case CombineVectors: return !in_memory || insn.memory_bytes == (insn.wide ? 32 : 16);
    case BroadcastByte: return !in_memory;
    case MoveLow: return operation.bytes[0] + operation.bytes[1] != 0;
    case Jump:
    case Call: return insn.kind(0) == Kind::Imm || operation.bytes[0] == 8;
    default: return true;
    }
}

} // namespace

Operation Operations::of(const x86::Block& block, unsigned index) {
    const u16 form = block.flows()[index].form;
    while (by_form_.size() <= form)
        by_form_.push_back(parse(decoder_.form(static_cast<u16>(by_form_.size()))));
    const x86::Insn& insn = block.insns()[index];
    Operation operation = by_form_[form];
    // With VEX, the form may name the operand in memory third, where parse() does not look.
    if (insn.vex && insn.kind(1) == x86::Kind::Mem) operation.bytes[1] = insn.memory_bytes;
    return covers(operation, insn) ? operation : Operation{};
}

} // namespace wp::jit
