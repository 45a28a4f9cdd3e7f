#include "isa_compare/generator.hh"

namespace wp::test {

using namespace x86;

namespace {

bool is_prefix_or_escape(unsigned byte) {
    return byte >> 4 == 4 || (byte & 0xe7) == 0x26 || (byte & 0xfc) == 0x64 || byte == 0xf0 ||
           byte == 0xf2 || byte == 0xf3 || byte == 0x0f || byte == 0xc4 || byte == 0xc5 ||
           byte == 0x62;
}

void append(Code& to, const Code& more) { to.insert(to.end(), more.begin(), more.end()); }

} // namespace

// The forms come from trying every opcode, so the test shares no list with the engine.
Generator::Generator(u64 seed) : random_(seed) {
    const Code prefixes[] = {{}, {0x66}, {0xf2}, {0xf3}, {0x66, 0xf2}, {0x66, 0xf3}, {0x67}};
    const Code escapes[] = {{}, {0x0f}, {0x0f, 0x38}, {0x0f, 0x3a}};
    for (unsigned byte = 0; byte < 256; ++byte) {
        for (const Code& prefix : prefixes)
            for (Code opcode : escapes) {
                const bool escape = opcode.empty() ? is_prefix_or_escape(byte)
                                                   : opcode.size() == 1 && (byte & 0xfd) == 0x38;
                opcode.push_back(static_cast<u8>(byte));
                for (const u8 rex : {u8{0}, u8{0x48}})
                    if (!escape) discover(prefix, rex, opcode);
            }
        for (const u8 map : {u8{0xe1}, u8{0xe2}, u8{0xe3}})
            for (unsigned bits = 0; bits < 16; ++bits) // W, L and the implied prefix
                discover({}, 0,
                         {0xc4, map, static_cast<u8>((bits & 8) << 4 | 0x78 | (bits & 7)),
                          static_cast<u8>(byte)});
    }
}

void Generator::discover(const Code& prefixes, u8 rex, const Code& opcode) {
    const bool modrm_selects = (opcode.size() == 1 && opcode[0] >> 3 == 0x1b) ||
                               opcode == Code{0x0f, 0x01} || opcode == Code{0x0f, 0x1e};
    const unsigned memory = opcode[0] == 0xc4 ? 4 : 0; // a gather needs an index
    for (unsigned modrm = 0; modrm < 256; ++modrm) {
        if (modrm < 0xc0 ? (modrm & 0xc7) != memory : modrm % 8 != 0 && !modrm_selects) continue;
        Code code = prefixes;
        if (rex) code.push_back(rex);
        append(code, opcode);
        code.push_back(static_cast<u8>(modrm));
        code.resize(max_insn_bytes);
        if (const Mnemonic* mnemonic = decode(code).mnemonic)
            forms_[mnemonic].push_back({prefixes, rex, opcode, static_cast<u8>(modrm)});
    }
}

Decoded Generator::decode(const Code& code) {
    return decoder.decode(code, start & page_mask, CodeSize::Bits64);
}

Code Generator::encode(const Form& form) {
    const bool vex = form.opcode[0] == 0xc4;
    Code code;
    for (const u8 optional : {u8{0x65}, u8{0x3e}, u8{0x67}, u8{0xf0}})
        if (one_in(16)) code.push_back(optional);
    append(code, form.prefixes);
    if (!vex && (form.rex || one_in(2)))
        code.push_back(static_cast<u8>(0x40 | form.rex | (random_() & 7)));
    append(code, form.opcode);
    if (vex) {
        code[code.size() - 3] ^= random_() & 0xe0;
        code[code.size() - 2] ^= random_() & (one_in(2) ? 0x80 : 0xfc);
        if ((code[code.size() - 3] & 0x7f) == 0x61 && one_in(2)) { // the form with two bytes
            code[code.size() - 2] = (code[code.size() - 2] & 0x7f) | (code[code.size() - 3] & 0x80);
            code[code.size() - 4] = 0xc5;
            code.erase(code.end() - 3);
        }
    }
    u8 modrm = form.modrm;
    if (!one_in(4)) modrm ^= random_() & (one_in(2) ? 0x3f : 0x07);
    if (modrm < 0xc0) modrm |= static_cast<u8>(random_() % 3 << 6);
    code.push_back(modrm);
    while (code.size() < max_insn_bytes)
        code.push_back(static_cast<u8>(one_in(4) ? random_() % 34 - 1 : random_()));
    return code;
}

void Generator::generate(const Mnemonic& mnemonic, Case& into) {
    const std::vector<Form>& forms = forms_.at(&mnemonic);
    // Decoding is the slow part, so an encoding is tried on several states.
    for (bool stale = one_in(4); stale || into.decoded.mnemonic != &mnemonic; stale = false) {
        into.code = encode(forms[random_() % forms.size()]);
        into.decoded = decode(into.code);
    }
    into.code.resize(into.decoded.insn.length);
    randomise(into.state, into.decoded.insn);
    aim(into);
}

u64 Generator::integer() {
    const u64 edge = bit(static_cast<unsigned>(8U << random_() % 4) - 1);
    switch (random_() % 8) {
    case 0: return random_() % 3 - 1;
    case 1: return edge + random_() % 3 - 1;
    case 2: return -edge + random_() % 3 - 1;
    case 3: return random_() % 140 - 70;
    case 4: return random_() >> random_() % 64;
    case 5: return bit(random_() % 64);
    default: return random_();
    }
}

// Zeros, denormals, infinities and NaNs, the extremes, and numbers near the integers' range.
u64 Generator::float_bits(unsigned exponent_bits, unsigned fraction_bits) {
    const u64 top = low_bits(exponent_bits);
    const u64 exponents[] = {0, top, 1, top - 1, random_() & top, top / 2 + random_() % 66};
    const u64 exponent = one_in(2) ? top / 2 + random_() % 9 - 4 : exponents[random_() % 6];
    const u64 fraction = one_in(4) ? 0 : one_in(8) ? ~u64{0} : random_() << random_() % 64;
    return ((random_() & 1) << exponent_bits | exponent) << fraction_bits |
           (fraction & low_bits(fraction_bits));
}

Vec Generator::vector() {
    Vec value;
    const u64 style = random_() % 6;
    for (unsigned n = 0; n < 16; ++n) {
        if (style == 0 && n < 2) value.set(n, float_bits(11, 52));
        if (style == 1 && n < 4) value.set(n, static_cast<u32>(float_bits(8, 23)));
        if (style == 2 && n < 2) value.set(n, integer());
        if (style == 3 && n < 8) value.set(n, static_cast<u16>(integer()));
        if (style == 4) value.bytes[n] = static_cast<u8>(one_in(24) ? 0 : 'a' + random_() % 3);
        if (style == 5) value.bytes[n] = static_cast<u8>(integer());
    }
    return value;
}

Float80 Generator::extended() {
    const auto sign_exponent = static_cast<u16>(float_bits(15, 0));
    const bool integer_bit = ((sign_exponent & 0x7fff) != 0) != one_in(32);
    return {(integer() & low_bits(63)) | (integer_bit ? bit(63) : 0), sign_exponent};
}

void Generator::randomise(State& state, const Insn& insn) {
    state.rip = start;
    state.fault.reset();
    state.flags = random_() & (rflags::status | (one_in(4) ? rflags::df : 0));
    if (one_in(16)) state.flags |= rflags::ac;
    for (u64& value : state.integer) value = integer();
    if (one_in(4)) state.integer[random_() % 16] = state.integer[Rax];
    if (one_in(4)) state.integer[Rdx] = one_in(2) ? 0 : ~u64{0};
    for (const u64 n : {u64{insn.reg[0]}, u64{insn.reg[1]}, u64{insn.reg[2]},
                        static_cast<u64>(insn.imm) >> 4, u64{0}, random_()}) {
        state.vectors.xmm[n % 16] = vector();
        state.vectors.upper[n % 16] = one_in(2) ? state.vectors.xmm[n % 16] : vector();
    }
    if (one_in(8)) std::ranges::fill(state.vectors.upper, Vec{});
    state.mxcsr =
        static_cast<u32>((random_() & (one_in(2) ? 0xffc0 : 0xffff)) | (one_in(6) ? 0 : 0x1f80));

    X87State& x87 = state.x87;
    x87.set_control(static_cast<u32>(random_() | (one_in(6) ? 0 : 0x3f)));
    x87.status = static_cast<u16>(random_() & (one_in(4) ? 0x7f7f : 0x7f00));
    x87.in_use = one_in(4) ? random_() & 0xff : 0xff & ~bit(x87.index(7));
    for (const unsigned n :
         {x87.index(0), x87.index(1), x87.index(insn.reg[0]), insn.reg[0] % 8U, insn.reg[1] % 8U})
        x87.physical[n] = extended();
}

// Of an image for XRSTOR. Most are valid.
void Generator::write_header(State& state, u64 image) {
    if (image + 576 > page_size) return;
    std::array<u64, 8> header{random_() % 8,
                              one_in(2) ? 0 : bit(63) | (one_in(2) ? 7 : random_() % 8)};
    if (one_in(8)) header[random_() % 8] |= bit(40);
    store_bytes(&state.data[image + 512], header);
    store_bytes(&state.data[image + 24],
                static_cast<u32>(random_() & (one_in(8) ? 0x1ffff : 0xffff)));
}

void Generator::choose_indices(State& state, unsigned number, bool of_64_bits) {
    for (Vec* lane : {&state.vectors.xmm[number], &state.vectors.upper[number]})
        for (unsigned n = 0; n < 4; ++n) {
            const u64 index = random_() % (one_in(32) ? 2000 : 64) - 30;
            of_64_bits ? lane->set(n / 2, index) : lane->set(n, static_cast<u32>(index));
        }
}

// Points the instruction's operands into the data page, and now and then across its end.
void Generator::aim(Case& test) {
    State& state = test.state;
    const Insn& insn = test.decoded.insn;
    const std::string_view name = test.decoded.mnemonic->name;
    const auto somewhere = [&] {
        const u64 offset = one_in(32) ? page_size - random_() % 40 : 256 + random_() % 3000;
        const u64 boundary = one_in(4) ? 1 : one_in(2) ? 16 : 64;
        const VirtAddr address = data_page + (offset & -boundary);
        for (u64 at = address - data_page; at + 16 <= page_size && at < address - data_page + 32;
             at += 16) {
            store_bytes(&state.data[at], vector());
            if (one_in(4)) store_bytes(&state.data[at], extended());
            if (one_in(8)) store_bytes(&state.data[at], static_cast<u16>(random_() % 3 * 0x7fff));
            if (one_in(8))
                store_bytes(&state.data[at], std::array{state.integer[Rax], state.integer[Rdx]});
            if (one_in(8) || (test.decoded.branch != BranchKind::None && !one_in(8)))
                store_bytes(&state.data[at], random_() & 0xffff);
            if (one_in(4)) store_bytes(&state.data[at + 8], random_() & ~u64{0xffff0000});
        }
        if (name.starts_with("xrstor")) write_header(state, address - data_page);
        return address;
    };

    const Dataflow& flow = test.decoded.flow;
    if (test.decoded.branch != BranchKind::None && insn.kind(0) == Kind::Reg)
        state.integer[insn.reg[0] / 8] = code_page + random_() % 0x700;
    if (flow.memory & (Dataflow::Pushes | Dataflow::Pops) || flow.role == Role::Streams ||
        name == "xlatb")
        for (const Slot pointer : {Rsp, Rbp, Rsi, Rdi, Rbx}) state.integer[pointer] = somewhere();
    if (flow.role == Role::Streams) state.integer[Rcx] = random_() % (one_in(8) ? 5000 : 20);
    if (name.starts_with("bt") && insn.kind(1) == Kind::Reg && insn.kind(0) == Kind::Mem)
        state.integer[insn.reg[1] / 8] = random_() % 2048 - 1024;
    if (name.starts_with("xsave") || name.starts_with("xrstor")) {
        // The host knows more parts than these, so the mask's registers cannot be an address too.
        state.integer[Rax] = random_() % 8;
        state.integer[Rdx] = 0;
    }
    if (const auto at = name.find("gather"); at != std::string_view::npos)
        choose_indices(state, static_cast<unsigned>(insn.imm), name[at + 6] == 'q');
    if (insn.memory_bytes == 0 || flow.role == Role::Streams || name == "lea") return;

    if (insn.base == insn.index && insn.base < 16) {
        state.integer[insn.base] = static_cast<u64>((static_cast<i64>(somewhere()) - insn.disp) /
                                                    static_cast<i64>(1 + bit(insn.scale)));
        return;
    }
    if (insn.base >= 16 && insn.index < 16) state.integer[insn.index] = random_() % 64;
    const u64 missing = somewhere() - test.operand_address();
    if (insn.base < 16) {
        state.integer[insn.base] += missing;
        return;
    }
    // There is no register to adjust, so find the displacement in the bytes.
    const u64 encoded =
        static_cast<u64>(insn.disp) - (insn.base == CodePage ? insn.offset + insn.length : 0);
    for (const std::size_t size : {std::size_t{8}, std::size_t{4}})
        for (std::size_t at = 1; at + size <= test.code.size(); ++at) {
            if (std::memcmp(&test.code[at], &encoded, size) != 0) continue;
            const u64 aimed = encoded + missing;
            std::memcpy(&test.code[at], &aimed, size);
            test.decoded = decode(test.code);
            return;
        }
}

} // namespace wp::test
