#include "jit/x86_64/handler_writer.hh"

#include "arch/x86/code_cache.hh"

namespace wp::jit {

using x86::Block;
using x86::BranchKind;

HandlerWriter::HandlerWriter(Assembler& assembler, Operations& operations, const x86::Cpu& cpu)
    : a(assembler), operations_(operations), cpu_(cpu), at_(rdi, &cpu), residence_(a, cpu) {}

void HandlerWriter::install(Block& block) {
    const auto bail = [&](unsigned index) { residence_.go_to_compiled(block.insns()[index]); };
    Semantics semantics{a, operations_, cpu_, block, {&cpu_, bail, nullptr, &residence_}};
    a.piece([&] { write(block, semantics); });
}

void HandlerWriter::write(Block& block, Semantics& semantics) {
    for (unsigned index = 0; index < block.count; ++index) {
        if (!semantics.covers(index)) continue;
        const u8* const body = a.entry();
        if (index == 0) {
            linkable_.push_back(block.address.value());
            a.sub(at_(cpu_.budget_), block.count);
            a.leave_if(If::NotGreater,
                       [this, &block] { residence_.go_to_compiled(block.insns()[0]); });
        }
        a.aside([this, &block, index, code = a.getCurr(), body] {
            block.insns()[index].run = index == 0 ? residence_.write_first_handler(code, body)
                                                  : residence_.write_handler(code);
        });
        semantics.begin(index);
        If taken{};
        while (index < block.count && semantics.covers(index)) taken = semantics.execute(index++);
        index < block.count ? residence_.go_to_compiled(block.insns()[index])
                            : write_end(block, taken);
    }
}

void HandlerWriter::write_end(const Block& block, If taken) {
    const i64 target = block.insns()[block.count - 1].imm;
    if (block.branch == BranchKind::Conditional) go_to(block, target, taken);
    if (block.branch <= BranchKind::Conditional) {
        go_to(block, block.insns()[block.count].offset);
    } else if (x86::is_direct(block.branch)) {
        go_to(block, target);
    } else {
        residence_.go_to_rdx();
    }
}

void HandlerWriter::go_to(const Block& from, i64 offset, std::optional<If> condition) {
    const bool in_page = static_cast<u64>(offset) < page_size;
    if (!in_page && !condition) {
        a.mov(rdx, static_cast<u64>(offset));
        a.add(rdx, at_(cpu_.regs.file[x86::CodePage]));
        return residence_.go_to_rdx();
    }
    const std::size_t jump = condition ? a.open_jump(*condition) : a.open_jump();
    a.leave_from(jump, [this, offset] { residence_.go_to_offset(offset); });
    if (!in_page) return;
    linkable_.push_back(from.address.frame() * page_size + static_cast<u64>(offset));
    unlinked_.emplace(linkable_.back(), jump);
}

// A page's handlers go all at once, so no jump outlives its target.
void HandlerWriter::link() {
    for (const u64 address : std::exchange(linkable_, {})) {
        const Block* block = cpu_.code().known(PhysAddr{address});
        const u8* code = block ? code_of(*block) : nullptr;
        if (!code) continue;
        for (auto [each, end] = unlinked_.equal_range(address); each != end; ++each)
            a.redirect(each->second, code);
        unlinked_.erase(address);
    }
}

} // namespace wp::jit
