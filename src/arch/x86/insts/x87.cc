// x87 computation. Each instruction runs on the host's own unit, loaded with the guest's whole x87
// state: slow, but exact in all 80 bits, in the stack's faults and in unmasked exceptions.

#include "arch/x86/insts/handlers.hh"
#include "arch/x86/insts/x87_image.hh"

namespace wp::x86 {

namespace {

// Which registers of the stack an instruction uses.
enum class Use : u8 {
    Nothing,
    Pushes,    // a copy of its operand
    Stores,    // the top, into its operand
    Computes,  // from the top and its operand, into one of them
    Compares,  // the same, into the status word
    SetsFlags, // or into RFLAGS
    Exchanges,
    Function, // of the top two, into the new top two
};

void note_registers(General& x, Use use, u8 opcode, u8 modrm) {
    const auto st = [&](unsigned depth) { return bit(Float0 + x.cpu.x87.index(depth)); };
    const u64 operand = modrm >= 0xc0 ? st(modrm & 7) : 0;
    const bool is_constant = opcode == 0xd9 && modrm >= 0xe8;
    const bool is_unary = opcode == 0xd9 && modrm >= 0xe0;
    const bool into_operand = operand && (opcode == 0xdc || opcode == 0xde);
    const u64 both = st(0) | (is_unary ? 0 : operand);
    Mmu& mmu = x.cpu.mmu;
    switch (use) {
    case Use::Nothing: return;
    case Use::Pushes: return mmu.note(Effect::Registers, is_constant ? 0 : operand, st(7));
    case Use::Stores: return mmu.note(Effect::Registers, st(0), operand);
    case Use::Computes: return mmu.note(Effect::Registers, both, into_operand ? operand : st(0));
    case Use::Compares:
    case Use::SetsFlags: return mmu.note(Effect::Registers, both);
    case Use::Exchanges: return mmu.note(Effect::Exchange, both);
    case Use::Function: return mmu.note(Effect::Registers, st(0) | st(1), st(7) | st(0) | st(1));
    }
}

template <Use What> void compute(General& x) {
    x.wait_for_x87();
    X87State& x87 = x.cpu.x87;
    const auto opcode = static_cast<u8>(x.insn.imm);
    const auto modrm = static_cast<u8>(x.insn.imm >> 8);
    const unsigned bytes = std::min<unsigned>(x.insn.memory_bytes, packed_float_bytes);

    // A store starts from the old contents, which an unmasked exception leaves in place.
    u8 operand[16] = {};
    if (x.insn.writes_memory)
        x.cpu.mmu.read_for_merging(x.address(), operand, bytes);
    else if (bytes)
        x.cpu.mmu.read(x.address(), operand, bytes);
    note_registers(x, What, opcode, modrm);
    host::X87Image image = to_image(x87);
    const u8 flags = host::run_x87(image, opcode, modrm, operand, static_cast<u8>(x.regs.rflags()));
    if (x.insn.writes_memory) x.cpu.mmu.write(x.address(), operand, bytes);

    const u64 data_pointer = bytes ? x.address() : x87.data_pointer;
    from_image(x87, image, true);
    x87.instruction_pointer = x.next_rip() - x.insn.length;
    x87.data_pointer = data_pointer;
    x87.opcode = static_cast<u16>((opcode & 7) << 8 | modrm);
    if (What == Use::SetsFlags) x.regs.flags.unpack(flags);
}

void ignored(General& x) { x.require_x87(); }

template <Use What> constexpr Binder on_host = plain<compute<What>>;

using namespace implicit;
constexpr u32 stack = trait::UsesFloatStack;

constexpr Row rows[] = {
    {"fld,fild,fbld,fld1,fldz,fldpi,fldl2e,fldl2t,fldlg2,fldln2", on_host<Use::Pushes>, "r", 0, 0,
     stack},
    {"fst,fstp,fstpnce,fist,fistp,fisttp,fbstp", on_host<Use::Stores>, "w", 0, 0, stack},
    {"fadd,faddp,fiadd,fsub,fsubp,fisub,fsubr,fsubrp,fisubr,fmul,fmulp,fimul,"
     "fdiv,fdivp,fidiv,fdivr,fdivrp,fidivr,fsqrt,fabs,fchs,frndint,f2xm1",
     on_host<Use::Computes>, "r", 0, 0, stack},
    {"fcom,fcomp,fcompp,ficom,ficomp,fucom,fucomp,fucompp,ftst,fxam", on_host<Use::Compares>, "r",
     float_status, 0, stack},
    {"fcomi,fcompi,fucomi,fucompi", on_host<Use::SetsFlags>, "r", flags, 0, stack},
    {"fcmovb,fcmove,fcmovbe,fcmovu,fcmovnb,fcmovne,fcmovnbe,fcmovnu", on_host<Use::Computes>, "", 0,
     flags, stack},
    {"feni8087_nop,fdisi8087_nop,fsetpm", plain<ignored>, ""},
    {"fxch", on_host<Use::Exchanges>, "", 0, 0, stack},
    {"ffree,ffreep,fincstp,fdecstp,fnop", on_host<Use::Nothing>, "", 0, 0, stack},
    {"fscale,fxtract,fprem,fprem1,fsin,fcos,fsincos,fptan,fpatan,fyl2x,fyl2xp1",
     on_host<Use::Function>, "", float_status, 0, stack},
};

} // namespace

std::span<const Row> x87_rows() { return rows; }

} // namespace wp::x86
