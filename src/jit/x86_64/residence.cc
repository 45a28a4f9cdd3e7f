#include "jit/x86_64/residence.hh"

#include "arch/x86/code_cache.hh"

namespace wp::jit {

using x86::Cpu;
using x86::Insn;

namespace {

// The first six are those that a called function has to keep.
constexpr std::array<std::pair<x86::Slot, int>, 9> residents{{{x86::Rax, Operand::RBX},
                                                              {x86::Rsp, Operand::RBP},
                                                              {x86::Rcx, Operand::R12},
                                                              {x86::Rdx, Operand::R13},
                                                              {x86::Rbx, Operand::R14},
                                                              {x86::Rbp, Operand::R15},
                                                              {x86::Rsi, Operand::R8},
                                                              {x86::Rdi, Operand::R9},
                                                              {x86::R8, Operand::R10}}};

// With a handler's return address, this keeps the stack aligned.
constexpr u32 frame_bytes = sizeof(Residence::Scratch) | 8;

} // namespace

Residence::Residence(Assembler& assembler, const Cpu& cpu)
    : a(assembler), cpu_(cpu), at_(rdi, &cpu), frame_(rsp, &scratch) {
    a.piece([this] { write_flag_code(), write_ways(); });
}

std::optional<Reg64> Residence::home(unsigned slot) {
    for (const auto& [guest, host] : residents)
        if (guest == slot) return Reg64{host};
    return std::nullopt;
}

void Residence::write_flag_code() {
    using Flags = DeferredFlags;
    const Flags& flags = scratch.flags;
    const Base called{rsp, reinterpret_cast<const u64*>(&scratch) - 1};

    settle_ = a.entry();
    const std::array kept{rcx, rdx, rsi, rdi, r8, r9, r10, r11, rax};
    a.lea(rax, ptr[called.of(&flags)]);
    for (const Reg64& reg : kept) a.push(reg);
    a.mov(rsi, rax);
    a.call_out(settle);
    a.pop(rcx);
    for (auto reg = kept.rbegin() + 1; reg != kept.rend(); ++reg) a.pop(*reg);
    a.add(al, 0x7f);
    a.sahf();
    a.ret();

    // Nearly always a comparison has set them. At the top of a word, any width compares alike.
    recall_ = a.entry();
    a.mov(eax, called(flags.recipe));
    a.and_(eax, std::bit_cast<u32>(Flags::Recipe{Flags::kind_mask, 0xff, 0xff}));
    a.cmp(eax, Flags::Subtract);
    a.jump_if(If::Unequal, settle_);
    a.movq(xmm0, rcx), a.movq(xmm1, rdx);
    a.movzx(ecx, called(flags.recipe.operation));
    a.movsx(rdx, called(flags.recipe.constant));
    a.test(cl, Flags::small);
    a.cmovz(rdx, called(flags.right));
    a.and_(ecx, Flags::unused_mask);
    a.mov(rax, called(flags.left));
    a.shl(rax, cl), a.shl(rdx, cl);
    a.cmp(rax, rdx);
    a.movq(rcx, xmm0), a.movq(rdx, xmm1);
    a.ret();
}

// Returns OF in the low byte, and the other flags above it.
u32 Residence::settle(Cpu& cpu, DeferredFlags& deferred) {
    deferred.apply(cpu.regs.flags);
    deferred.recipe = {};
    return static_cast<u32>(cpu.regs.flags.pack() << 8 | cpu.regs.flags.of);
}

void Residence::write_ways() {
    // A block that has used up the budget is left to the compiled handlers, so that no jump has to
    // check it.
    Label compiled;
    enter_ = a.entry();
    a.cmp(at_(cpu_.budget_), 0);
    a.jle(compiled, Assembler::T_NEAR);
    a.cmp(at_(cpu_.mmu.effects.on), 0);
    a.jne(compiled, Assembler::T_NEAR);
    a.sub(rsp, frame_bytes);
    for (std::size_t n = 0; n < residents.size(); ++n) {
        const Reg64 host{residents[n].second};
        if (n < std::size(scratch.host_registers)) a.mov(frame_(scratch.host_registers[n]), host);
        a.mov(host, at_(cpu_.regs.file[residents[n].first]));
    }
    a.mov(table, at_(cpu_.mmu.table_));
    a.mov(frame_(scratch.flags.recipe), 0);
    a.jmp(rax);

    to_compiled_ = a.entry();
    leave();
    a.L(compiled);
    a.jmp(ptr[rsi + offsetof(Insn, plain)]);

    missed_ = a.entry();
    leave();
    a.mov(rsi, rdx);
    a.jump_out(continue_slowly);

    to_offset_ = a.entry();
    a.add(rdx, at_(cpu_.regs.file[x86::CodePage]));
    go_to_rdx();
}

// It keeps RDX and RSI.
void Residence::leave() {
    a.cmp(frame_(scratch.flags.recipe), 0);
    const std::size_t settled = a.open_jump(If::Equal);
    settle_flags();
    a.land(settled);
    for (std::size_t n = 0; n < residents.size(); ++n) {
        const Reg64 host{residents[n].second};
        a.mov(at_(cpu_.regs.file[residents[n].first]), host);
        if (n < std::size(scratch.host_registers)) a.mov(host, frame_(scratch.host_registers[n]));
    }
    a.add(rsp, frame_bytes);
}

x86::Handler Residence::write_handler(const u8* code) {
    const auto handler = std::bit_cast<x86::Handler>(a.getCurr());
    a.lea(rax, ptr[rip + static_cast<const void*>(code)]);
    a.jmp(enter_, Assembler::T_NEAR);
    return handler;
}

x86::Handler Residence::write_first_handler(const u8* code, const u8* body) {
    a.dq(reinterpret_cast<u64>(body));
    return write_handler(code);
}

const u8* Residence::body_of(const x86::Block& block) const {
    const auto* handler = std::bit_cast<const u8*>(block.insns()[0].run);
    return a.holds(handler) ? load_bytes<const u8*>(handler - sizeof handler) : nullptr;
}

void Residence::go_to_compiled(const Insn& insn) {
    a.point(rsi, &insn);
    a.jmp(to_compiled_, Assembler::T_NEAR);
}

void Residence::go_to_offset(i64 offset) {
    a.mov(rdx, static_cast<u64>(offset));
    a.jmp(to_offset_, Assembler::T_NEAR);
}

void Residence::go_to_rdx() {
    const Cpu::Jump& jump = cpu_.jumps_[0];
    static_assert(sizeof jump == 4 * 8);
    a.mov(eax, edx);
    a.shr(eax, Cpu::jump_bits);
    a.xor_(eax, edx);
    a.and_(eax, low_bits(Cpu::jump_bits));
    a.shl(eax, 2);
    a.mov(rcx, at_(cpu_.stamp_));
    a.mov(rsi, at_(jump.code, rax * 8));
    a.xor_(rcx, at_(jump.stamp, rax * 8));
    a.mov(rax, at_(jump.rip, rax * 8));
    a.xor_(rax, rdx);
    a.cmp(rsi, 1); // sets CF if there is none
    a.adc(rcx, 0);
    a.or_(rax, rcx);
    a.jump_if(If::Unequal, missed_);
    a.and_(rdx, static_cast<u32>(~page_mask));
    a.mov(at_(cpu_.regs.file[x86::CodePage]), rdx);
    a.jmp(rsi);
}

void Residence::continue_slowly(Cpu& cpu, VirtAddr target) {
    Cpu::Jump& jump = cpu.jumps_[Cpu::jump_slot(target)];
    if (jump.rip == target && jump.stamp == cpu.stamp_)
        jump.code = cpu.code().accelerator->code_of(*jump.block);
    return cpu.continue_at(target);
}

} // namespace wp::jit
