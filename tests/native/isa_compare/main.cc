// isa_compare CASES SEED [MNEMONIC...]: runs random instructions on the host CPU and in the engine,
// and compares all that the manuals define.
//
// It prints a line for each mnemonic of the table, then a total, and fails on any difference.

#include <cmath>
#include <cstdio>
#include <limits>
#include <set>
#include <stdexcept>

#include "arch/x86/soft_float.hh"
#include "isa_compare/generator.hh"

namespace wp::test {

namespace {

using namespace x86;
using Names = std::set<std::string_view>;

// What these do depends on the host's kernel or identity. tests/bare_metal covers them.
const Names depend_on_the_system = {
    "cpuid",    "rdtsc",    "rdtscp",   "rdpmc",         "syscall",   "int",      "int3",
    "int1",     "m5op",     "mov.sreg", "mov.from_sreg", "push.sreg", "pop.sreg", "rdfsbase",
    "wrfsbase", "wrgsbase", "sgdt",     "sidt",          "sldt",      "str",      "smsw",
    "verr",     "verw",     "lsl",      "lar",           "ljmp",      "retf",     "retfq",
    "iretd",    "iretq",    "popf",     "popfq",         "iret",      "lcall",    "lss",
    "lfs",      "lgs",      "vmrun",    "vmload",        "vmsave",    "stgi",     "clgi",
    "invlpga",  "vmmcall",  "vmxon",    "vmxoff",        "vmclear",   "vmptrld",  "vmptrst",
    "vmread",   "vmwrite",  "vmlaunch", "vmresume",      "vmcall",    "invept",   "invvpid",
    "rdrand",   "rdseed",   "xgetbv",   "xsetbv",        "xsaves",    "xsaves64", "xrstors",
    "xrstors64"};

unsigned destination_bytes(const Insn& insn) {
    return insn.kind(0) == Kind::Mem ? insn.memory_bytes : insn.width;
}

unsigned shift_count(const Case& test, unsigned operand) {
    const Insn& insn = test.decoded.insn;
    const u64 count =
        insn.kind(operand) == Kind::Imm ? static_cast<u64>(insn.imm) : test.state.integer[Rcx];
    return count & (destination_bytes(insn) == 8 ? 63 : 31);
}

u64 undefined_flags(const Case& test) {
    using namespace rflags;
    const std::string_view name = test.decoded.mnemonic->name;
    const auto among = [&](std::initializer_list<std::string_view> names) {
        return std::ranges::find(names, name) != names.end();
    };
    if (among({"and", "or", "xor", "test"})) return af;
    if (among({"mul", "imul", "imul.wide"})) return sf | zf | af | pf;
    if (among({"div", "idiv"})) return status;
    if (among({"bt", "bts", "btr", "btc", "tzcnt", "lzcnt"})) return of | sf | af | pf;
    if (among({"bsf", "bsr"})) return status & ~zf;
    if (among({"andn", "blsi", "blsmsk", "blsr", "bzhi"})) return af | pf;
    if (name == "bextr") return af | sf | pf;
    if (among({"rol", "ror", "rcl", "rcr"})) return shift_count(test, 1) > 1 ? of : 0;
    if (among({"shl", "sal", "shr", "sar", "shld", "shrd"})) {
        const unsigned count = shift_count(test, name.size() == 4 ? 2 : 1);
        const bool shifts_out = name != "sar" && count >= 8 * destination_bytes(test.decoded.insn);
        return (count > 0 ? af : 0) | (count > 1 ? of : 0) | (shifts_out ? cf : 0);
    }
    return 0;
}

bool saves_or_restores(std::string_view name) {
    return name.starts_with("xsave") || name.starts_with("xrstor");
}

// The engine follows Intel's parts where the manuals allow others to differ.
bool depends_on_the_vendor(const Case& test, const State& after) {
    const std::string_view name = test.decoded.mnemonic->name;
    const Dataflow& flow = test.decoded.flow;
    if (test.state.flags & rflags::ac && (flow.floats || flow.role != Role::Plain)) return true;
    if (!name.starts_with("vfm") && !name.starts_with("vfnm")) return false;
    const unsigned target = test.decoded.insn.reg[0];
    const Wide result{{after.vectors.xmm[target], after.vectors.upper[target]}};
    for (unsigned n = 0; n < 8; ++n)
        if (name.back() == 's' ? binary32.is_nan(result.get<u32>(n))
                               : binary64.is_nan(result.get<u64>(n / 2)))
            return true;
    return after.fault == u8{19};
}

// Cases whose outcome the manuals leave open, or on which Intel and AMD differ.
bool is_unspecified(const Case& test, const State& after) {
    const std::string_view name = test.decoded.mnemonic->name;
    const Insn& insn = test.decoded.insn;
    if (!host_has(name, insn.wide) || (!host_is_intel() && depends_on_the_vendor(test, after)))
        return true;
    // Intel's parts refuse these, and the engine follows AMD's.
    if (host_is_intel() && name.starts_with("sha") && insn.memory_bytes &&
        test.operand_address() % 16 != 0)
        return true;
    // Each checks an alignment that its accesses do not tell, or none where they do.
    if (test.state.flags & rflags::ac &&
        (name == "enter" || name == "maskmovq" || name.ends_with("maskmovdqu") ||
         name == "vcvtph2ps" || name == "vcvtps2ph"))
        return true;
    if (saves_or_restores(name) && (test.state.integer[Rax] >= 8 || test.state.integer[Rdx] != 0 ||
                                    test.operand_address() - data_page > page_size - 832))
        return true;
    if (test.decoded.branch != BranchKind::None) {
        const bool into_itself = after.rip - start < test.code.size() && !after.fault;
        if (name.starts_with("loop") && insn.repeat) return true;
        // Hardware faults at a branch to a non-canonical address, and the engine at its target.
        return prefixes_of(test.code, true).operand_size || into_itself || after.rip >> 32 != 0;
    }
    if (name == "bswap" || name == "movsxd") return insn.width == 2;
    if (name == "shld" || name == "shrd") return insn.width == 2 && shift_count(test, 2) > 16;
    // With an address-size prefix, hardware differs on when RCX, RSI and RDI lose their upper half.
    if (test.decoded.flow.role == Role::Streams && insn.address_bytes == 4 && insn.repeat)
        return test.state.integer[Rcx] == 0;
    if (name.ends_with("ldmxcsr") || name.starts_with("fxrstor") || name.starts_with("xrstor")) {
        // AMD defines bit 17 of MXCSR, which Intel reserves.
        const u64 at =
            static_cast<u32>(test.operand_address()) - data_page + (name.ends_with("csr") ? 0 : 24);
        if (at < page_size - 4 && load_bytes<u32>(&test.state.data[at]) >> 16 == 2) return true;
    }
    // A masked store may or may not fault on bytes that it does not write.
    if (name == "maskmovq" || name.ends_with("maskmovdqu"))
        return test.state.integer[Rdi] - data_page > page_size - 16;
    // Intel's x87 unit may store in pieces, and does not fault where an exception stops the store.
    if (test.decoded.flow.role == Role::UsesFloatStack && insn.writes_memory &&
        after.fault == u8{14})
        return true;
    // A stray address could be one that this process uses.
    return after.fault == u8{14} && after.fault_address >> 32 != 0 &&
           after.fault_address >> 63 == 0;
}

// Which of several NaNs reaches an element of a dot product is not defined.
template <class Float> void merge_nans(Vec& vector) {
    for (unsigned n = 0; n < sizeof vector / sizeof(Float); ++n)
        if (std::isnan(vector.get<Float>(n)))
            vector.set(n, std::numeric_limits<Float>::quiet_NaN());
}

// Hides what is not the same on all hardware.
void normalise(const Case& test, State& state) {
    const std::string_view name = test.decoded.mnemonic->name;
    state.flags &= ~undefined_flags(test);
    for (Vec* lanes : {state.vectors.xmm, state.vectors.upper}) {
        if (name.ends_with("dpps")) merge_nans<float>(lanes[test.decoded.insn.reg[0]]);
        if (name.ends_with("dppd")) merge_nans<double>(lanes[test.decoded.insn.reg[0]]);
    }
    if (state.fault == u8{12}) state.fault = 13; // the engine never tells #SS from #GP
    // Which of several faults comes first is not defined.
    const u8 vector = state.fault.value_or(0);
    if (state.flags & rflags::ac && (vector == 13 || vector == 14)) state.fault = 17;
    if (state.fault) {
        // These may have done a part of their work.
        if (name.find("gather") != std::string_view::npos) state.vectors = {};
        if (name.starts_with("xrstor")) state.vectors = {}, state.x87 = {}, state.mxcsr = 0;
        if (name == "vcvtps2ph") state.mxcsr = 0, state.fault = 14;
        if (test.decoded.flow.role == Role::Streams) state.flags = 0;
        const bool in_pieces = name.starts_with("fxsave") || name == "fnsave" || name == "fnstenv";
        if (in_pieces || name == "enter") state.data = {};
        if (test.decoded.insn.uses_mmx()) state.x87.set_top(0); // Intel's parts do so first
        if (state.fault == u8{19}) state.mxcsr &= ~u32{0x3f};
    }
    const bool extended = name.starts_with("fxsave") || name.starts_with("xsave");
    if (extended || name == "fnstenv" || name == "fnsave") {
        // The last instruction's addresses and opcode, and MXCSR_MASK.
        const u64 at = static_cast<u32>(test.operand_address()) - data_page;
        const u64 slot = test.decoded.insn.width == 2 ? 2 : 4;
        for (u64 n = extended ? 6 : 3 * slot; n < (extended ? 32 : 7 * slot); ++n)
            if (at + n < page_size && (!extended || n / 4 != 6)) state.data[at + n] = 0;
    }
}

std::string first_difference(State& host, State& engine) {
    const auto differ = [](const std::string& what, u64 a, u64 b) {
        char text[80];
        std::snprintf(text, sizeof text, ": host %#lx, engine %#lx", a, b);
        return what + text;
    };
    if (host.fault != engine.fault)
        return differ("fault", host.fault.value_or(0xff), engine.fault.value_or(0xff));
    if (host.rip != engine.rip) return differ("rip", host.rip, engine.rip);
    if (host.flags != engine.flags) return differ("flags", host.flags, engine.flags);
    if (host.mxcsr != engine.mxcsr) return differ("mxcsr", host.mxcsr, engine.mxcsr);
    for (unsigned n = 0; n < 16; ++n) {
        if (host.integer[n] != engine.integer[n])
            return differ("r" + std::to_string(n), host.integer[n], engine.integer[n]);
        const Wide a{{host.vectors.xmm[n], host.vectors.upper[n]}},
            b{{engine.vectors.xmm[n], engine.vectors.upper[n]}};
        for (unsigned part = 0; part < 4; ++part)
            if (a.get<u64>(part) != b.get<u64>(part))
                return differ("ymm" + std::to_string(n) + "." + std::to_string(part),
                              a.get<u64>(part), b.get<u64>(part));
    }
    const auto words = [](const X87State& x87) {
        return u64{x87.control} << 32 | u64{x87.status_word()} << 16 | x87.in_use;
    };
    if (words(host.x87) != words(engine.x87))
        return differ("x87 control, status and tags", words(host.x87), words(engine.x87));
    for (unsigned n = 0; n < 8; ++n)
        if (std::memcmp(&host.x87.physical[n], &engine.x87.physical[n], 10) != 0)
            return differ("x87 register " + std::to_string(n), host.x87.physical[n].mantissa,
                          engine.x87.physical[n].mantissa);
    if (host.data == engine.data) return "";
    const auto [a, b] = std::ranges::mismatch(host.data, engine.data);
    return differ("byte " + std::to_string(a - host.data.begin()), *a, *b);
}

struct Tally {
    u64 compared = 0;
    u64 completed = 0; // without a fault
    u64 differences = 0;
};

Tally compare(Generator& generator, const Mnemonic& mnemonic, u64 cases) {
    static Case test;
    static State host;
    static State engine;
    Tally tally;
    while (tally.compared < cases) {
        generator.generate(mnemonic, test);
        if (test.decoded.mnemonic != &mnemonic) continue;
        engine = test.state;
        run_in_engine(test.code, engine);
        if (is_unspecified(test, engine)) continue;
        host = test.state;
        run_on_host(test.code, host);
        ++tally.compared;
        tally.completed += !host.fault;

        normalise(test, host);
        normalise(test, engine);
        const std::string difference = first_difference(host, engine);
        if (difference.empty() || ++tally.differences > 3) continue;
        std::printf("difference in `%s` (",
                    generator.decoder.disassemble(test.code, start, CodeSize::Bits64).c_str());
        for (const u8 byte : test.code) std::printf("%02x", byte);
        std::printf("), %s\n", difference.c_str());
    }
    return tally;
}

int compare_all(u64 cases, u64 seed, const Names& only) {
    Generator generator{seed};
    std::vector<const Mnemonic*> chosen;
    for (const Mnemonic& mnemonic : all_mnemonics()) {
        if (!only.empty() && !only.contains(mnemonic.name)) continue;
        if (!host_has(mnemonic.name, false))
            std::printf("the host lacks %s\n", mnemonic.name.c_str());
        else if (generator.can_encode(mnemonic) && !depend_on_the_system.contains(mnemonic.name))
            chosen.push_back(&mnemonic);
        else
            std::printf("mnemonic %s: 0 compared, 0 completed\n", mnemonic.name.c_str());
    }
    if (chosen.empty()) throw std::invalid_argument("no such mnemonic can be compared");
    Tally total;
    for (const Mnemonic* mnemonic : chosen) {
        const Tally tally =
            compare(generator, *mnemonic, (cases + chosen.size() - 1) / chosen.size());
        std::printf("mnemonic %s: %lu compared, %lu completed\n", mnemonic->name.c_str(),
                    tally.compared, tally.completed);
        total.compared += tally.compared;
        total.differences += tally.differences;
    }
    std::printf("total: %lu cases, %lu differences\n", total.compared, total.differences);
    return total.differences == 0 ? 0 : 1;
}

} // namespace

} // namespace wp::test

int main(int argc, char** argv) try {
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    if (argc < 3) throw std::invalid_argument("usage: isa_compare CASES SEED [MNEMONIC...]");
    return wp::test::compare_all(std::stoull(argv[1]), std::stoull(argv[2]),
                                 {argv + 3, argv + argc});
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
}
