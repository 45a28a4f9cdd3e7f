// Near jumps, calls and returns.

#include "arch/x86/insts/handlers.hh"

namespace wp::x86 {

namespace {

struct Branch : Op {
    static constexpr Then then = Then::Branch;
    static constexpr bool writes_first = false;
};

template <bool Indirect, class T, class X> VirtAddr destination(X& x) {
    return Indirect ? x.code_base() + get<T>(x, 0) : x.direct_target();
}

template <bool Indirect> struct Jump : Branch {
    static constexpr Then then = Indirect ? Then::Branch : Then::DirectBranch;
    template <class T, class X> static void run(X& x) { x.target = destination<Indirect, T>(x); }
};

template <bool Indirect> struct Call : Branch {
    static constexpr Then then = Indirect ? Then::Branch : Then::DirectBranch;
    static constexpr Stack stack = Stack::Push;
    template <class T, class X> static void run(X& x) {
        x.target = destination<Indirect, T>(x);
        x.push(static_cast<T>(x.next_rip() - x.code_base()));
    }
};

struct Return : Branch {
    static constexpr Stack stack = Stack::Pop;
    template <class T, class X> static void run(X& x) {
        x.target = x.code_base() + x.template peek<T>();
        x.adjust_stack(sizeof(T) + static_cast<u16>(x.insn.imm));
    }
};

// As on Intel parts, 64-bit mode ignores an operand-size prefix on a near branch.
template <class Body, unsigned Forms> Handler near(const Shape& shape) {
    return shape.long_mode ? typed<Body, u64, Forms>(shape) : stack_width<Body>(shape);
}

// Each way has its own dispatch, which the host's predictor can then tell apart.
template <unsigned Condition> void jump_if(Cpu& cpu, const Insn* insn) {
    if (cpu.regs.flags.holds(Condition)) return cpu.continue_from(insn, insn->imm);
    return cpu.continue_from(insn + 1, insn[1].offset);
}

Handler conditional(const Shape& shape) {
    return by_condition(shape, []<unsigned Condition>() -> Handler { return jump_if<Condition>; });
}

void jump_if_count_is_zero(General& x) {
    x.target = x.regs[Rcx] & x.address_mask() ? x.next_rip() : x.direct_target();
}

void loop(General& x) {
    x.add_to_pointer(Rcx, ~u64{0});
    const u64 count = x.regs[Rcx] & x.address_mask();
    const bool wanted = x.variant() == 2 || x.regs.flags.zf() == (x.variant() == 1);
    x.target = count != 0 && wanted ? x.direct_target() : x.next_rip();
}

using namespace implicit;

constexpr unsigned any_source = forms::R | forms::M;

constexpr Row rows[] = {
    {"jo,jno,jb,jae,je,jne,jbe,ja,js,jns,jp,jnp,jl,jge,jle,jg", conditional, "-", 0, 0,
     trait::Conditional, BranchKind::Conditional},
    {"jcxz,jecxz,jrcxz", plain<jump_if_count_is_zero, Then::Branch>, "-", 0, rcx, 0,
     BranchKind::Conditional},
    {"loopne,loope,loop", plain<loop, Then::Branch>, "-", rcx, rcx | other_flags, 0,
     BranchKind::Conditional},
    {"jmp", near<Jump<false>, forms::I>, "-", 0, 0, 0, BranchKind::Jump},
    {"jmp.indirect", near<Jump<true>, any_source>, "r", 0, 0, 0, BranchKind::IndirectJump},
    {"call", near<Call<false>, forms::I>, "-", 0, 0, trait::Pushes, BranchKind::Call},
    {"call.indirect", near<Call<true>, any_source>, "r", 0, 0, trait::Pushes,
     BranchKind::IndirectCall},
    {"ret", near<Return, forms::None>, "-", 0, 0, trait::Pops, BranchKind::Return},
};

} // namespace

std::span<const Row> branch_rows() { return rows; }

} // namespace wp::x86
