#pragma once

#include <optional>

#include "arch/x86/cpu.hh"
#include "jit/x86_64/assembler.hh"
#include "jit/x86_64/deferred_flags.hh"

namespace wp::jit {

// While generated handlers run, the commonest of the guest's registers live in the host's, and its
// flags are deferred. This writes the code that leads into that state and out of it, once.
class Residence {
public:
    // What handlers keep on the host's stack.
    struct Scratch {
        DeferredFlags flags;
        u64 distances[x86::SlotCount] = {}; // see Mmu::Entry, of each base's last group
        u64 host_registers[6] = {};
    };

    Residence(Assembler& assembler, const x86::Cpu& cpu);

    static std::optional<Reg64> home(unsigned slot);
    // The first of Mmu's entries for the current rights.
    static constexpr const Reg64& table = r11;
    template <class T> Address operator()(const T& field) const { return frame_(field); }
    const Scratch scratch;

    // Writes a Handler that goes on at `code`, and returns it.
    x86::Handler write_handler(const u8* code);
    // The same for a block's first instruction. `body` is what body_of() then gives.
    x86::Handler write_first_handler(const u8* code, const u8* body);
    // Where other generated handlers enter a block, if they can.
    const u8* body_of(const x86::Block& block) const;

    void go_to_compiled(const x86::Insn& insn);
    // The twins of Cpu::continue_at(), for an offset from the code page and for RDX.
    void go_to_offset(i64 offset);
    void go_to_rdx();

    // These load the guest's flags into the host's, and use only RAX. The first leaves PF out, and
    // the second brings the Cpu's up to date.
    void recall_flags() { a.call(recall_); }
    void settle_flags() { a.call(settle_); }

private:
    void write_flag_code();
    void write_ways();
    void leave();

    static u32 settle(x86::Cpu& cpu, DeferredFlags& deferred);
    static void continue_slowly(x86::Cpu& cpu, VirtAddr target);

    Assembler& a;
    const x86::Cpu& cpu_;
    const Base at_;
    const Base frame_;
    const u8* recall_ = nullptr;
    const u8* settle_ = nullptr;
    const u8* enter_ = nullptr;
    const u8* to_compiled_ = nullptr;
    const u8* to_offset_ = nullptr;
    const u8* missed_ = nullptr;
};

} // namespace wp::jit
