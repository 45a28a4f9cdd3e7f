#include "jit/x86_64/probe_code.hh"

#include "jit/x86_64/semantics.hh"

namespace wp::jit {

using x86::Effect;

void ProbeCode::reach(const x86::Insn& insn, unsigned bytes, bool reads, bool writes) {
    const Kind kind{static_cast<u8>(bytes), reads, writes};
    a.mov(eax, std::bit_cast<u32>(Header{insn.remaining, reads ? Effect::Load : Effect::Store,
                                         kind.bytes, Effect::Target::Memory}));
    share<&ProbeCode::write_probe>(this, kind);
}

// EAX has the Header of the first effect.
void ProbeCode::write_probe(const Kind& kind) {
    const std::size_t refused =
        Semantics::probe(a, thread(frame_.cpu.mmu.table_), rsi, r9, kind.bytes, kind.writes);
    a.detour_from(refused, [this, kind] {
        a.mov(log_end(), r8);
        a.mov(r11d, eax);
        call_model(walk, {rdx, rsi, rdi, r8, r11}, [&] {
            a.mov(edx, eax);
            a.mov(ecx, static_cast<u32>(kind.writes ? x86::Access::Write : x86::Access::Read));
        });
        a.cmp(rax, 0xffff);
        a.leave_if(If::NotAbove, [this] { leave(); });
        a.mov(rcx, rax);
        a.sub(rcx, rsi);
        a.mov(eax, r11d);
    });

    a.mov(r9, -reinterpret_cast<u64>(frame_.cpu.mmu.ram_start_));
    a.add(r9, rsi);
    a.add(r9, rcx);
    if (kind.reads) log(r8, 0);
    if (kind.reads && kind.writes) a.or_(eax, Effect::Store << 8 * offsetof(Header, kind));
    if (kind.writes) log(r8 + kind.reads * sizeof(Effect), warming() ? 0 : kind.bytes);
    a.add(r8, (kind.reads + kind.writes) * sizeof(Effect));
}

// R9 has the physical address.
void ProbeCode::log(const RegExp& effect, unsigned replaced_bytes) {
    a.mov(ptr[effect + offsetof(Effect, address)], rsi);
    a.mov(ptr[effect + offsetof(Effect, physical)], r9);
    static_assert(offsetof(Effect, replaced) == offsetof(Effect, insn) + 8);
    a.mov(ptr[effect + offsetof(Effect, insn)], rax);
    if (replaced_bytes == 0) return;
    const Address from = sized(replaced_bytes, rsi + rcx);
    const Address to = ptr[effect + offsetof(Effect, replaced)];
    for (unsigned done = 0; done + 16 <= replaced_bytes; done += 16) {
        a.movups(xmm1, ptr[from.getRegExp() + done]);
        a.movups(ptr[to.getRegExp() + done], xmm1);
    }
    if (replaced_bytes >= 16) return;
    replaced_bytes < 4 ? a.movzx(eax, from) : a.mov(part(rax, replaced_bytes), from);
    a.mov(to, rax);
}

// Returns the host's address, or else an Exit. What kind of fault a wrong path meets does not
// matter.
u64 ProbeCode::walk(Frame& frame, VirtAddr address, Header header, x86::Access access) {
    x86::Mmu& mmu = frame.cpu.mmu;
    const auto [host, unmapped] = mmu.reach(address, header.bytes, access);
    if (host) return reinterpret_cast<u64>(host);
    return exit_at(unmapped && mmu.transient() ? Exit::Faulted : Exit::Unexecuted,
                   frame.routine->count - header.insn);
}

} // namespace wp::jit
