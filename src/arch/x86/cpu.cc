#include "arch/x86/cpu.hh"

#include <algorithm>

#include "arch/x86/code_cache.hh"
#include "arch/x86/vm/extension.hh"

namespace wp::x86 {

namespace {
Observer nobody;
}

void fall_through(Cpu& cpu, const Insn* end) { cpu.continue_from(end, end->offset); }

void leave_before(Cpu& cpu, const Insn* insn) { cpu.stop_before(insn); }

void stop(Cpu& /*cpu*/, const Insn* /*insn*/) {}

Cpu::Cpu(Ram& ram, CodeCache& code, const Identity& id, Board& around, u32 apic)
    : mmu(ram, code, around, system, gate), identity(id), board(around), observer(&nobody),
      apic_id(apic), extension(Extension::make(*this)), code_(code) {
    code.attach(*this);
    refresh_mode();
}

Cpu::~Cpu() = default;

void Cpu::consult_host(Exit exit) {
    if (!extension->exits_for(exit)) return;
    const Insn& insn = *current;
    exit.length = insn.length;
    exit.address_bytes = insn.address_bytes;
    // The decoder may have made a segment's base, or the code's page, part of the sum.
    const auto is_segment = [](unsigned slot) { return slot >= EsBase && slot <= GsBase; };
    exit.segment = Ds;
    for (const unsigned slot : {unsigned{insn.segment}, unsigned{insn.base}, unsigned{insn.index}})
        if (is_segment(slot)) exit.segment = static_cast<u8>(slot - EsBase);
    exit.base = insn.base;
    exit.index = insn.index;
    exit.scale = insn.scale;
    if (insn.memory_bytes) exit.displacement = static_cast<i32>(insn.disp);
    gate.raise(exit);
}

void Cpu::link(const Insn* from, i64 offset) {
    const VirtAddr target = regs[CodePage] + static_cast<u64>(offset);
    const Jump& jump = jumps_[jump_slot(target)];
    const bool chains = jump.rip == target && jump.stamp == stamp_;
    if (chains && !jump.block->dead && !jump.block->straddles()) from->link = jump.block->insns();
    return continue_at(target);
}

const Block* Cpu::fetch_slowly() {
    const Block* block = nullptr;
    if (!gate.guard([&] { block = &code_.find(*this, regs.rip); })) return nullptr;
    // A wrong path sets no accessed bit, so it must not let a later fetch skip setting one.
    if (!mmu.transient() || (mmu.has_fetched_from(regs.rip) && !block->straddles()))
        jumps_[jump_slot(regs.rip)] = {regs.rip, block, stamp_ | (block->alone ? no_chaining : 0)};
    return block;
}

Cpu::Outcome Cpu::run_from(const Insn* insn, u64 quota) {
    granted_ = static_cast<i64>(quota);
    budget_ = granted_ - insn->remaining;
    // The code that is generated for fast timing logs no effects.
    const bool faulted =
        !gate.guard([this, insn] { (mmu.effects.on ? insn->plain : insn->run)(*this, insn); });
    if (faulted) stop_before(current);
    const u64 completed = in_progress();
    granted_ = budget_ = 0;
    mmu.effects.seal();
    return {completed, faulted};
}

Cpu::Outcome Cpu::execute(const Block& block, unsigned first, u64 quota) {
    regs[CodePage] =
        (regs.rip - (block.insns()[first].offset - block.address.offset())) & ~page_mask;
    return run_from(block.insns() + first, quota);
}

Cpu::Outcome Cpu::execute_part(const Block& block, unsigned end, unsigned first) {
    if (end >= block.count) return execute(block, first);
    std::array<Insn, max_block_insns + 1> part;
    std::copy_n(block.insns(), end + 1, part.begin());
    part[end].plain = leave_before;
    for (unsigned n = first; n <= end; ++n) part[n].run = part[n].plain;
    regs[CodePage] = regs.rip & ~page_mask;
    const Outcome outcome = run_from(&part[first], 0);
    current = nullptr;
    return outcome;
}

bool Cpu::execute_alone(const Insn* alone) {
    return gate.guard([this, alone] { alone->plain(*this, alone); });
}

PhysAddr Cpu::copy_instruction(const Block& block, unsigned index, std::span<u8> to) const {
    const Insn& insn = block.insns()[index];
    const PhysAddr start = block.address + (insn.offset - block.address.offset());
    const std::size_t in_page = std::min<u64>(insn.length, page_size - insn.offset);
    mmu.read_committed(start, to.first(in_page));
    mmu.read_committed(block.second_page, to.subspan(in_page, insn.length - in_page));
    return start;
}

void Cpu::end_chain() {
    granted_ -= budget_;
    budget_ = 0;
}

void Cpu::set_rflags(u64 value) {
    regs.flags.unpack(value);
    regs.control_flags = static_cast<u32>(value & rflags::control);
    refresh_mode();
}

void Cpu::set_privilege(u8 cpl, CodeSize code_size) {
    const bool changed = std::exchange(system.cpl, cpl) != cpl;
    system.code_size = code_size;
    refresh_mode();
    if (changed) observer->privilege_changed();
}

void Cpu::refresh_mode() {
    const bool opened = regs.control_flags & rflags::ac;
    mmu.set_rights(system.user() ? Rights::User
                   : opened      ? Rights::KernelOnUserPages
                                 : Rights::Kernel,
                   opened && system.user() && system.cr0 & cr0::am);
    stamp_ = generation_ << 4 | static_cast<u64>(system.code_size) << 2 | (system.user() ? 2 : 0);
}

void Cpu::forget_translations() {
    mmu.flush();
    forget_jumps();
}

void Cpu::forget_jumps() {
    ++generation_;
    refresh_mode();
}

void Cpu::start_in_real_mode(u8 page) {
    const bool leaves_guest = in_guest();
    if (extension) extension->reset();
    regs = {};
    system = {.xcr0 = system.xcr0, .spec_ctrl = system.spec_ctrl}; // INIT leaves them alone
    system.selectors[Cs] = static_cast<u16>(page << 8);
    regs.rip = regs[CsBase] = page * page_size;
    forget_translations();
    if (leaves_guest) observer->machine_changed();
    observer->translations_invalidated(true);
    observer->address_space_changed();
    observer->privilege_changed();
}

void Cpu::serialize(const Archive& archive) {
    u64 flags = regs.rflags();
    archive.bytes("registers", regs.file, CodePage * sizeof(u64));
    archive.field("rflags", flags);
    archive.field("rip", regs.rip);
    archive.field("mxcsr", regs.mxcsr);
    archive.field("xmm", regs.xmm);
    archive.field("x87", x87);
    archive.newer_field("ymm_upper", regs.upper);
    archive.newer_field("xcr0", system.xcr0);
    archive.newer_field("random_draws", system.random_draws);

    archive.newer_field("load_store_config", system.load_store_config);
    archive.newer_field("decode_config", system.decode_config);
    archive.newer_field("hardware_config", system.hardware_config);
    archive.newer_field("system_config", system.system_config);
    if (extension) {
        extension->serialize(archive);
        archive.field("guest", system.guest);
        archive.field("hidden_segments", system.hidden);
        archive.field("holds_events", system.holds_events);
    }

#define WP_FIELD(name) archive.field(#name, system.name);
    // clang-format off
    WP_FIELD(cr0) WP_FIELD(cr2) WP_FIELD(cr3) WP_FIELD(cr4) WP_FIELD(efer) WP_FIELD(dr)
    WP_FIELD(selectors) WP_FIELD(gdt) WP_FIELD(idt) WP_FIELD(ldt) WP_FIELD(tss)
    WP_FIELD(star) WP_FIELD(lstar) WP_FIELD(cstar) WP_FIELD(syscall_mask)
    WP_FIELD(kernel_gs_base) WP_FIELD(tsc_aux) WP_FIELD(sysenter) WP_FIELD(pat)
    WP_FIELD(misc_enable) WP_FIELD(spec_ctrl) WP_FIELD(cpl) WP_FIELD(code_size)
    WP_FIELD(wide_stack) WP_FIELD(halted) WP_FIELD(interrupt_shadow) WP_FIELD(nmi_blocked)
        // clang-format on

        if (!archive.restoring()) return;
    archive.require(system.cpl <= 3 && system.code_size <= CodeSize::Bits64, "cpl");
    archive.require(regs.mxcsr <= 0xffff, "mxcsr");
    set_rflags(flags);
    forget_translations();
}

} // namespace wp::x86
