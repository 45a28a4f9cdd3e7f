#include "jit/x86_64/handler_writer.hh"

namespace wp::jit {

using x86::Cpu;
using x86::Insn;

namespace {
void continue_slowly(Cpu& cpu, const Insn* from, i64 offset) { cpu.continue_from(from, offset); }
} // namespace

HandlerWriter::HandlerWriter(Assembler& assembler, Operations& operations, const Cpu& cpu,
                             x86::Block& block)
    : a(assembler), cpu_(cpu), block_(block), at_(rdi, &cpu),
      semantics_(a, operations, cpu, block,
                 {&cpu, [this](unsigned index) { go_to_handler(index); },
                  [this](unsigned index, unsigned bytes, bool, bool writes) {
                      a.leave_from(Semantics::probe(a, at_, cpu_.mmu, bytes, writes),
                                   [this, index] { go_to_handler(index); });
                  }}) {}

std::vector<HandlerWriter::Chain> HandlerWriter::install() {
    a.piece([this] {
        for (unsigned index = 0; index < block_.count; ++index)
            if (semantics_.covers(index)) {
                block_.insns()[index].run = std::bit_cast<x86::Handler>(a.entry());
                index = write_stretch(index);
            }
    });
    return chains_;
}

// Returns the instruction that it ends before.
unsigned HandlerWriter::write_stretch(unsigned first) {
    // While effects are logged, only a block's first handler is sure to be the plain one.
    if (first != 0) {
        a.cmp(at_(cpu_.mmu.effects.on), 0);
        a.leave_if(If::Unequal, [this, first] { go_to_handler(first); });
    }
    semantics_.pause();
    If taken{};
    unsigned index = first;
    while (index < block_.count && semantics_.covers(index)) taken = semantics_.execute(index++);
    if (index < block_.count) return go_to_handler(index), index;

    const auto fall_through = [&] { continue_from(index, block_.insns()[index].offset); };
    if (block_.branch == x86::BranchKind::None) return fall_through(), index;
    if (!x86::is_direct(block_.branch)) return continue_at_rdx(), index;
    if (block_.branch == x86::BranchKind::Conditional) {
        const std::size_t jump = a.open_jump(taken);
        fall_through();
        a.land(jump);
    }
    continue_from(index - 1, block_.insns()[index - 1].imm);
    return index;
}

void HandlerWriter::go_to_handler(unsigned index) {
    a.point(rsi, &block_.insns()[index]);
    a.jump_out(block_.insns()[index].plain);
}

// The twins of Cpu::continue_from(), continue_at() and enter().
void HandlerWriter::continue_from(unsigned index, i64 offset) {
    if (static_cast<u64>(offset) >= page_size) {
        a.mov(rdx, static_cast<u64>(offset));
        a.add(rdx, at_(cpu_.regs.file[x86::CodePage]));
        return continue_at_rdx();
    }
    const Insn* const from = &block_.insns()[index];
    if (from->link) return chain_to(from->link);
    a.point(rsi, &from->link);
    a.mov(rsi, ptr[rsi]);
    a.xor_(eax, eax);
    a.cmp(at_(cpu_.budget_), rax);
    a.cmovle(rsi, rax);
    a.test(rsi, rsi);
    a.leave_if(If::Equal, [this, from, offset] {
        a.point(rsi, from);
        a.mov(edx, static_cast<u32>(offset));
        a.jump_out(continue_slowly);
    });
    enter_rsi();
}

void HandlerWriter::chain_to(const Insn* first) {
    a.cmp(at_(cpu_.budget_), 0);
    a.leave_if(If::NotGreater, [this, first] {
        a.mov(eax, first->offset);
        a.add(rax, at_(cpu_.regs.file[x86::CodePage]));
        a.mov(at_(cpu_.regs.rip), rax);
        a.ret();
    });
    a.sub(at_(cpu_.budget_), first->remaining);
    chains_.push_back({a.open_jump(), first});
    a.leave_from(chains_.back().jump, [this, first] {
        a.point(rsi, first);
        a.jmp(ptr[rsi + offsetof(Insn, run)]);
    });
}

void HandlerWriter::continue_at_rdx() {
    const Cpu::Jump& jump = cpu_.jumps_[0];
    static_assert(sizeof jump == 3 * 8);
    const auto stop_if = [&](If condition) {
        a.leave_if(condition, [this] {
            a.mov(at_(cpu_.regs.rip), rdx);
            a.ret();
        });
    };
    a.mov(eax, edx);
    a.shr(eax, Cpu::jump_bits);
    a.xor_(eax, edx);
    a.and_(eax, low_bits(Cpu::jump_bits));
    a.lea(eax, ptr[rax + rax * 2]);
    a.mov(rcx, at_(jump.stamp, rax * 8));
    a.xor_(rcx, at_(cpu_.stamp_));
    a.mov(rsi, at_(jump.rip, rax * 8));
    a.xor_(rsi, rdx);
    a.or_(rcx, rsi);
    stop_if(If::Unequal);
    a.cmp(at_(cpu_.budget_), 0);
    stop_if(If::NotGreater);
    a.and_(rdx, static_cast<u32>(~page_mask));
    a.mov(at_(cpu_.regs.file[x86::CodePage]), rdx);
    a.mov(rsi, at_(jump.block, rax * 8));
    a.add(rsi, sizeof(x86::Block));
    enter_rsi();
}

void HandlerWriter::enter_rsi() {
    a.movzx(eax, byte[rsi + offsetof(Insn, remaining)]);
    a.sub(at_(cpu_.budget_), rax);
    a.jmp(ptr[rsi + offsetof(Insn, run)]);
}

} // namespace wp::jit
