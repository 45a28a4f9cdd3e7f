#include "arch/x86/decoder.hh"

#include <capstone/capstone.h>

#include <stdexcept>

#include "arch/x86/constant_field.hh"
#include "arch/x86/cpu.hh"
#include "arch/x86/form.hh"
#include "arch/x86/prefixes.hh"
#include "arch/x86/vex.hh"

namespace wp::x86 {

namespace {

struct Register {
    Kind kind = Kind::None;
    u8 number = 0; // as in Insn::reg
};

const std::array<Register, X86_REG_ENDING> registers = [] {
    std::array<Register, X86_REG_ENDING> table;
    const auto integer = [&](unsigned slot, std::initializer_list<unsigned> names) {
        for (const unsigned name : names) table[name] = {Kind::Reg, static_cast<u8>(slot * 8)};
    };
    const auto series = [&](Kind kind, unsigned first, u8 count) {
        for (u8 n = 0; n < count; ++n) table[first + n] = {kind, n};
    };
    integer(Rax, {X86_REG_RAX, X86_REG_EAX, X86_REG_AX, X86_REG_AL});
    integer(Rcx, {X86_REG_RCX, X86_REG_ECX, X86_REG_CX, X86_REG_CL});
    integer(Rdx, {X86_REG_RDX, X86_REG_EDX, X86_REG_DX, X86_REG_DL});
    integer(Rbx, {X86_REG_RBX, X86_REG_EBX, X86_REG_BX, X86_REG_BL});
    integer(Rsp, {X86_REG_RSP, X86_REG_ESP, X86_REG_SP, X86_REG_SPL});
    integer(Rbp, {X86_REG_RBP, X86_REG_EBP, X86_REG_BP, X86_REG_BPL});
    integer(Rsi, {X86_REG_RSI, X86_REG_ESI, X86_REG_SI, X86_REG_SIL});
    integer(Rdi, {X86_REG_RDI, X86_REG_EDI, X86_REG_DI, X86_REG_DIL});
    for (unsigned n = 0; n < 8; ++n)
        integer(R8 + n, {X86_REG_R8 + n, X86_REG_R8D + n, X86_REG_R8W + n, X86_REG_R8B + n});
    u8 slot = 0;
    for (const x86_reg high : {X86_REG_AH, X86_REG_CH, X86_REG_DH, X86_REG_BH})
        table[high] = {Kind::Reg, static_cast<u8>(8 * slot++ + 1)};
    slot = 0;
    for (const x86_reg segment :
         {X86_REG_ES, X86_REG_CS, X86_REG_SS, X86_REG_DS, X86_REG_FS, X86_REG_GS})
        table[segment] = {Kind::Segment, slot++};
    series(Kind::Xmm, X86_REG_XMM0, 16);
    series(Kind::Xmm, X86_REG_YMM0, 16);
    series(Kind::Mmx, X86_REG_MM0, 8);
    series(Kind::St, X86_REG_ST0, 8);
    series(Kind::Control, X86_REG_CR0, 16);
    series(Kind::Debug, X86_REG_DR0, 16);
    return table;
}();

u8 address_slot(x86_reg name) {
    return registers[name].kind == Kind::Reg ? registers[name].number / 8 : u8{Zero};
}

void lower_address(Shape& shape, const x86_op_mem& memory) {
    Insn& insn = shape.insn;
    insn.base = address_slot(memory.base);
    insn.index = address_slot(memory.index);
    insn.scale = static_cast<u8>(__builtin_ctz(static_cast<unsigned>(memory.scale) | 8));
    insn.disp = memory.disp;
    if (registers[memory.index].kind == Kind::Xmm) {
        shape.index_bytes = memory.index >= X86_REG_YMM0 ? sizeof(Wide) : sizeof(Vec);
        insn.imm = registers[memory.index].number;
    }
    if (memory.base == X86_REG_RIP || memory.base == X86_REG_EIP) {
        insn.base = CodePage;
        insn.disp += insn.length;
    }
}

Slot segment_of(const Shape& shape, const Prefixes& prefixes) {
    const bool on_stack = shape.insn.base == Rsp || shape.insn.base == Rbp;
    const SegmentId segment = prefixes.segment.value_or(on_stack ? Ss : Ds);
    return shape.long_mode && segment < Fs ? Zero : static_cast<Slot>(EsBase + unsigned{segment});
}

// With 64-bit addresses a segment base can stand in for a missing index or base.
void fold_segment(Shape& shape) {
    Insn& insn = shape.insn;
    if (insn.segment != Zero && insn.address_bytes == 8 &&
        (insn.base == Zero || insn.index == Zero)) {
        if (insn.base == Zero) {
            insn.base = insn.segment;
        } else {
            insn.index = insn.segment;
            insn.scale = 0;
        }
        insn.segment = Zero;
    }
    shape.simple_address = insn.segment == Zero && insn.address_bytes == 8;
}

// Returns false for an operand that the engine has no register for.
bool lower_operands(Shape& shape, const cs_x86& x86) {
    Insn& insn = shape.insn;
    bool has_immediate = false;
    for (unsigned n = std::min<unsigned>(x86.op_count, 3); n-- > 0;) {
        const cs_x86_op& operand = x86.operands[n];
        Kind kind = Kind::Imm;
        shape.bytes[n] = operand.size;
        if (operand.type == X86_OP_REG) {
            kind = registers[operand.reg].kind;
            insn.reg[n] = registers[operand.reg].number;
            if (kind == Kind::None) return false;
            if (kind == Kind::Reg) insn.width = operand.size & 15;
        } else if (operand.type == X86_OP_MEM) {
            kind = Kind::Mem;
            insn.memory_bytes = operand.size;
            lower_address(shape, operand.mem);
        } else {
            if (std::exchange(has_immediate, true)) insn.disp = insn.imm;
            insn.imm = operand.imm;
        }
        insn.kinds = (insn.kinds | static_cast<u32>(kind) << (4 * n)) & 0xfff;
    }
    if (x86.op_count == 4) {
        const cs_x86_op& operand = x86.operands[3];
        shape.fourth = operand.type == X86_OP_IMM ? Kind::Imm : Kind::Xmm;
        insn.imm = shape.fourth == Kind::Imm ? operand.imm : registers[operand.reg].number << 4;
    }
    return x86.op_count <= 4;
}

// The key of the table: the mnemonic without prefixes, told apart where Capstone does not.
std::string row_name(const cs_insn& parsed, const Shape& shape, std::span<const u8> from_opcode) {
    const u8 opcode = from_opcode[0];
    const u8 second = from_opcode.size() > 1 ? from_opcode[1] : 0;
    const std::string_view text = parsed.mnemonic;
    std::string name{text.substr(text.rfind(' ') + 1)};

    const bool is_string = (opcode >= 0xa4 && opcode <= 0xaf && (opcode & 0xfe) != 0xa8);
    if (is_string) return name.substr(0, 4);
    if (opcode == 0x0f && second == 0xc2) return "cmp." + name.substr(name.size() - 2);
    if (name.starts_with("vcmp")) return "vcmp." + name.substr(name.size() - 2);
    if (opcode == 0xff && (second >> 3 & 7) == 5) return "ljmp";
    if (opcode == 0xff && (second >> 3 & 7) == 3) return "lcall";
    if ((name == "jmp" || name == "call") && shape.kind(0) != Kind::Imm) return name + ".indirect";
    if (name == "imul" && shape.kind(1) == Kind::None) return "imul.wide";
    for (unsigned n = 0; n < 2; ++n) {
        if (shape.kind(n) == Kind::Segment) return name + (n == 0 ? ".sreg" : ".from_sreg");
        if (shape.kind(n) == Kind::Control) return n == 0 ? "mov.to_cr" : "mov.from_cr";
        if (shape.kind(n) == Kind::Debug) return n == 0 ? "mov.to_dr" : "mov.from_dr";
    }
    return name;
}

Shape empty_shape(const Prefixes& prefixes, CodeSize code_size) {
    Shape shape;
    shape.long_mode = code_size == CodeSize::Bits64;
    const bool narrow = (code_size == CodeSize::Bits16) != prefixes.operand_size;
    shape.insn.width = prefixes.rex_w() ? 8 : narrow ? 2 : 4;
    if (prefixes.vex) shape.insn.width = prefixes.vex_w ? 8 : 4;
    shape.stack_bytes = shape.long_mode && shape.insn.width == 4 ? 8 : shape.insn.width;
    if (shape.long_mode)
        shape.insn.address_bytes = prefixes.address_size ? 4 : 8;
    else
        shape.insn.address_bytes = (code_size == CodeSize::Bits16) != prefixes.address_size ? 2 : 4;
    shape.insn.repeat = static_cast<u32>(prefixes.repeat) & 3;
    return shape;
}

// Of a direct branch. Capstone wraps the target to an operand size that 64-bit mode ignores.
i64 displacement(std::span<const u8> insn, const Prefixes& prefixes) {
    const auto field = insn.subspan(prefixes.count + (insn[prefixes.count] == 0x0f ? 2 : 1));
    return field.size() == 1   ? load_bytes<i8>(field.data())
           : field.size() == 2 ? load_bytes<i16>(field.data())
                               : load_bytes<i32>(field.data());
}

// gem5's call of the simulator: an unused opcode, and then two bytes that name the function.
bool is_m5op(std::span<const u8> bytes) {
    return bytes.size() >= 4 && bytes[0] == 0x0f && bytes[1] == 0x04;
}

void raise_invalid(Cpu& cpu, const Insn* insn) {
    cpu.current = insn;
    cpu.raise(Vector::InvalidOpcode);
}

void raise_unimplemented(Cpu& cpu, const Insn* insn) {
    cpu.board.unimplemented(cpu.regs[CodePage] + insn->offset);
    raise_invalid(cpu, insn);
}

void raise_too_long(Cpu& cpu, const Insn* insn) {
    cpu.current = insn;
    cpu.raise(Vector::GeneralProtection);
}

Decoded refusal(u8 length, bool undefined) {
    Decoded decoded{.insn = {.run = undefined ? raise_unimplemented : raise_invalid,
                             .disp = 0,
                             .length = length},
                    .flow = {.role = Role::Drains}};
    decoded.alone = true;
    decoded.invalid = !undefined;
    decoded.undefined = undefined;
    return decoded;
}

// Moves an instruction from the start of its page.
void place(Decoded& decoded, u16 offset) {
    decoded.insn.offset = offset;
    if (decoded.insn.base == CodePage) decoded.insn.disp += offset;
    if (is_direct(decoded.branch)) decoded.insn.imm += offset;
}

// Makes the field 1 but for its sign, and returns what that took from it. Zero stays as it is.
i64 take_constant(u8* code, ConstantField field) {
    const u32 old = load_bytes<u32>(code + field.start);
    const auto magnitude = static_cast<u32>(low_bits(8U * field.size - 1));
    if ((old & magnitude) == 0) return 0;
    store_bytes(code + field.start, (old & ~magnitude) | 1);
    return (old & magnitude) - 1;
}

// Given REX.W, in the groups 0F AE and 0F C7, and before SHA's opcodes, Capstone skips a selecting
// prefix that makes no instruction.
bool has_doubtful_selector(const Stripped& stripped, const Prefixes& prefixes) {
    const std::size_t opcode = prefixes.count - stripped.dropped;
    if (!stripped.has_selector) return false;
    const u8 second = stripped.bytes[opcode + 1], third = stripped.bytes[opcode + 2];
    const bool sha = (second == 0x38 || second == 0x3a) && (third & 0xf8) == 0xc8;
    return prefixes.rex_w() || second == 0xae || second == 0xc7 || sha;
}

} // namespace

Decoded Decoder::finish(const Mnemonic* mnemonic, Shape& shape, const Prefixes& prefixes) {
    const bool locked = prefixes.lock;
    Insn& insn = shape.insn;
    // Capstone gives AVX-512 the mnemonics of AVX, so only the prefix tells them apart.
    if (!mnemonic || (mnemonic->is_avx() && !prefixes.vex)) return refusal(insn.length, true);
    const Row& row = *mnemonic->row;
    insn.variant = mnemonic->variant;

    Decoded decoded{
        .insn = {}, .flow = dataflow_of(*mnemonic, shape, locked), .mnemonic = mnemonic};
    const auto [form, is_new] =
        form_numbers_.try_emplace(form_name(*mnemonic, shape, locked), forms_.size());
    if (is_new) forms_.push_back(form->first);
    decoded.flow.form = form->second;
    insn.writes_memory = (decoded.flow.memory & Dataflow::Stores) != 0;
    if (locked && !(row.traits & trait::Lockable && insn.writes_memory))
        return refusal(insn.length, false);
    arrange_as_sse(*mnemonic, shape);
    insn.aligned = insn.vex ? insn.memory_bytes && row.traits & trait::Aligned
                            : insn.memory_bytes == 16 && !(row.traits & trait::Unaligned);
    if (row.operands == "wa") insn.segment = Zero; // LEA ignores segments
    if (row.role() != Role::Streams && insn.memory_bytes != 0 && !shape.index_bytes)
        fold_segment(shape);
    insn.run = row.bind(shape);
    if (!insn.run) return refusal(insn.length, true);
    decoded.insn = insn;
    decoded.branch = row.branch;
    decoded.alone = row.traits & (trait::Alone | trait::Privileged);
    return decoded;
}

Decoder::Decoder() {
    const cs_mode modes[] = {CS_MODE_16, CS_MODE_32, CS_MODE_64};
    for (unsigned n = 0; n < 3; ++n) {
        if (cs_open(CS_ARCH_X86, modes[n], &handles_[n]) != CS_ERR_OK)
            throw std::runtime_error("Capstone has no x86 support");
        cs_option(handles_[n], CS_OPT_DETAIL, CS_OPT_ON);
        scratch_[n] = cs_malloc(handles_[n]);
    }
}

Decoder::~Decoder() {
    for (unsigned n = 0; n < 3; ++n) {
        cs_free(scratch_[n], 1);
        cs_close(&handles_[n]);
    }
}

const cs_insn* Decoder::parse(std::span<const u8> bytes, u64 address, CodeSize code_size) {
    const auto mode = static_cast<std::size_t>(code_size);
    const u8* next = bytes.data();
    std::size_t size = std::min<std::size_t>(bytes.size(), max_insn_bytes);
    return cs_disasm_iter(handles_[mode], &next, &size, &address, scratch_[mode]) ? scratch_[mode]
                                                                                  : nullptr;
}

// Most instructions differ from an earlier one only in a constant, so they are recalled without it.
Decoded Decoder::decode(std::span<const u8> bytes, u16 offset, CodeSize code_size) {
    std::array<u8, max_insn_bytes> code;
    ConstantField field;
    i64 taken = 0;
    if (code_size == CodeSize::Bits64 && bytes.size() >= code.size()) {
        std::memcpy(code.data(), bytes.data(), code.size());
        field = constant_field(code.data());
        if (field.size != 0) taken = take_constant(code.data(), field);
        bytes = code;
    }
    Decoded decoded = recall(bytes, code_size);
    if (decoded.mnemonic) (field.is_displacement ? decoded.insn.disp : decoded.insn.imm) += taken;
    place(decoded, offset);
    return decoded;
}

Decoded Decoder::decode_afresh(std::span<const u8> bytes, u16 offset, CodeSize code_size) {
    Decoded decoded = lower(bytes, code_size).decoded;
    place(decoded, offset);
    return decoded;
}

Decoded Decoder::recall(std::span<const u8> bytes, CodeSize code_size) {
    if (const Decoded* known = memo_.find(bytes, code_size)) return *known;
    const auto [decoded, self_contained] = lower(bytes, code_size);
    if (self_contained) memo_.add(bytes.first(decoded.insn.length), code_size, decoded);
    return decoded;
}

Decoder::Lowered Decoder::lower(std::span<const u8> bytes, CodeSize code_size) {
    const Prefixes prefixes = prefixes_of(bytes, code_size == CodeSize::Bits64);
    Shape shape = empty_shape(prefixes, code_size);
    Insn& insn = shape.insn;

    if (is_m5op(bytes)) {
        insn.length = 4;
        insn.imm = load_bytes<u16>(&bytes[2]);
        return {finish(find_mnemonic("m5op"), shape, prefixes)};
    }

    const Stripped stripped = without_idle_prefixes(bytes, prefixes);
    const bool doubtful = has_doubtful_selector(stripped, prefixes);
    if (doubtful && has_invalid_selector(stripped, prefixes)) return {refusal(1, false)};
    const cs_insn* parsed = parse(stripped.view(), 0, code_size);
    if (!parsed || parsed->size + stripped.dropped <= prefixes.count || prefixes.contradictory()) {
        Decoded refused = refusal(1, false);
        // With zeros for the bytes that it has no room for, it would be an instruction.
        if (!parsed && bytes.size() >= max_insn_bytes && parse(stripped.bytes, 0, code_size))
            refused.insn.run = raise_too_long;
        return {refused};
    }
    insn.length = static_cast<u8>(parsed->size + stripped.dropped);
    if (!lower_operands(shape, parsed->detail->x86)) return {refusal(insn.length, true)};

    insn.segment = segment_of(shape, prefixes) & 31;
    const Mnemonic* mnemonic =
        find_mnemonic(row_name(*parsed, shape, bytes.subspan(prefixes.count)));
    if (mnemonic && is_direct(mnemonic->row->branch))
        insn.imm = insn.length + displacement(bytes.first(insn.length), prefixes);
    if (mnemonic && (bytes[prefixes.count] & 0xf8) == 0xd8)
        insn.imm = load_bytes<u16>(&bytes[prefixes.count]); // x87: the opcode and its ModRM
    if (mnemonic && mnemonic->name.ends_with("comisd") && insn.memory_bytes)
        insn.memory_bytes = 8; // not 16
    // Capstone folds a comparison's predicate into its mnemonic.
    if (mnemonic && mnemonic->row->names.starts_with("cmp.")) insn.imm = bytes[insn.length - 1U];
    Decoded decoded = finish(mnemonic, shape, prefixes);
    decoded.flow.length_changing =
        prefixes.operand_size && parsed->detail->x86.encoding.imm_size == 2;
    return {decoded, decoded.mnemonic != nullptr && !doubtful};
}

bool Decoder::has_invalid_selector(Stripped stripped, const Prefixes& prefixes) {
    const std::size_t opcode = prefixes.count - stripped.dropped;
    if (prefixes.rex) stripped.bytes[opcode - 1] &= ~u8{8};
    const auto from_selector = stripped.view().subspan(prefixes.address_size ? 1 : 0);
    const auto text = [&](std::span<const u8> bytes) {
        return disassemble(bytes, 0, CodeSize::Bits64);
    };
    return text(from_selector) == "(bad)" || text(from_selector) == text(from_selector.subspan(1));
}

std::string Decoder::disassemble(std::span<const u8> bytes, VirtAddr address, CodeSize code_size) {
    if (is_m5op(bytes)) return "m5op " + std::to_string(load_bytes<u16>(&bytes[2]));
    const cs_insn* parsed = parse(bytes, address, code_size);
    if (!parsed) return "(bad)";
    return std::string{parsed->mnemonic} + (parsed->op_str[0] ? " " : "") + parsed->op_str;
}

} // namespace wp::x86
