// x87 computation. Each instruction runs on the host's own unit, loaded with the guest's whole x87
// state: slow, but exact in all 80 bits, in the stack's faults and in unmasked exceptions.

#include "arch/x86/insts/handlers.hh"
#include "arch/x86/insts/x87_image.hh"

namespace wp::x86 {

namespace {

template <bool SetsFlags> void compute(General& x) {
    x.wait_for_x87();
    X87State& x87 = x.cpu.x87;
    const auto opcode = static_cast<u8>(x.insn.imm);
    const auto modrm = static_cast<u8>(x.insn.imm >> 8);
    const unsigned bytes = std::min<unsigned>(x.insn.memory_bytes, packed_float_bytes);

    // A store starts from the old contents, which an unmasked exception leaves in place.
    u8 operand[16] = {};
    if (bytes)
        x.cpu.mmu.read(x.address(), operand, bytes,
                       x.insn.writes_memory ? Access::Write : Access::Read);
    host::X87Image image = to_image(x87);
    const u8 flags = host::run_x87(image, opcode, modrm, operand, static_cast<u8>(x.regs.rflags()));
    if (x.insn.writes_memory) x.cpu.mmu.write(x.address(), operand, bytes);

    const u64 data_pointer = bytes ? x.address() : x87.data_pointer;
    from_image(x87, image, true);
    x87.instruction_pointer = x.next_rip() - x.insn.length;
    x87.data_pointer = data_pointer;
    x87.opcode = static_cast<u16>((opcode & 7) << 8 | modrm);
    if (SetsFlags) x.regs.flags.unpack(flags);
}

void ignored(General& x) { x.require_x87(); }

constexpr Binder on_host = plain<compute<false>>;
constexpr u64 stack = implicit::float_stack;

constexpr Row rows[] = {
    {"fld,fild,fbld,fld1,fldz,fldpi,fldl2e,fldl2t,fldlg2,fldln2", on_host, "r", Unit::X87, stack},
    {"fst,fstp,fstpnce,fist,fistp,fisttp,fbstp", on_host, "w", Unit::X87, 0, stack},
    {"fadd,faddp,fiadd,fsub,fsubp,fisub,fsubr,fsubrp,fisubr,fmul,fmulp,fimul", on_host, "r",
     Unit::X87, stack, stack},
    {"fdiv,fdivp,fidiv,fdivr,fdivrp,fidivr,fsqrt", on_host, "r", Unit::FloatDivide, stack, stack},
    {"fcom,fcomp,fcompp,ficom,ficomp,fucom,fucomp,fucompp,ftst,fxam", on_host, "r", Unit::X87,
     stack, stack},
    {"fcomi,fcompi,fucomi,fucompi", plain<compute<true>>, "r", Unit::X87, implicit::flags, stack},
    {"fcmovb,fcmove,fcmovbe,fcmovu,fcmovnb,fcmovne,fcmovnbe,fcmovnu", on_host, "", Unit::X87, stack,
     stack | implicit::flags},
    {"feni8087_nop,fdisi8087_nop,fsetpm", plain<ignored>, "", Unit::None},
    {"fabs,fchs,fxch,ffree,ffreep,fincstp,fdecstp,fnop", on_host, "", Unit::None, stack, stack},
    {"frndint,fscale,fxtract,fprem,fprem1", on_host, "", Unit::FloatDivide, stack, stack},
    {"fsin,fcos,fsincos,fptan,fpatan,f2xm1,fyl2x,fyl2xp1", on_host, "", Unit::X87Function, stack,
     stack},
};

} // namespace

std::span<const Row> x87_rows() { return rows; }

} // namespace wp::x86
