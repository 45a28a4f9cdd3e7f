// Runs an instruction in the engine, in user mode, with the same pages as the host has.

#include "arch/x86/code_cache.hh"
#include "arch/x86/cpu.hh"
#include "isa_compare/state.hh"

namespace wp::test {

namespace {

using namespace x86;

class NoDevices final : public Board {
    u32 read_port(u16 /*port*/, unsigned /*bytes*/) override { return 0; }
    void write_port(u16 /*port*/, unsigned /*bytes*/, u32 /*value*/) override {}
    u64 read_device(PhysAddr /*address*/, unsigned /*bytes*/) override { return 0; }
    void write_device(PhysAddr /*address*/, unsigned /*bytes*/, u64 /*value*/) override {}
    std::optional<u64> read_msr(u32 /*number*/) override { return std::nullopt; }
    bool write_msr(u32 /*number*/, u64 /*value*/) override { return false; }
    void hypercall(u16 /*function*/) override {}
    void unimplemented(VirtAddr /*rip*/) override {}
};

constexpr PhysAddr code_frame{0x5000}, data_frame{0x6000};

struct Rig {
    Rig() {
        constexpr u64 user_read_only = 5, user_writable = 7, no_execute = bit(63);
        const auto entry = [&](u64 table, u64 index, u64 value) {
            store_bytes(ram.at(PhysAddr{table + index % 512 * 8}), value);
        };
        entry(0x1000, 0, 0x2000 | user_writable);
        entry(0x2000, 0, 0x3000 | user_writable);
        entry(0x3000, code_page >> 21, 0x4000 | user_writable);
        entry(0x4000, code_page >> 12, code_frame.value() | user_read_only);
        entry(0x4000, data_page >> 12, data_frame.value() | user_writable | no_execute);
        std::memset(ram.at(code_frame), int3, page_size);
        cpu.system.cr0 |= cr0::pe | cr0::pg | cr0::mp | cr0::wp | cr0::am;
        cpu.system.cr3 = 0x1000;
        cpu.system.cr4 = cr4::pae | cr4::osfxsr | cr4::osxmmexcpt | cr4::fsgsbase | cr4::osxsave;
        cpu.system.xcr0 = xcr0::x87 | xcr0::sse | xcr0::avx;
        identity.has_compact_state = true;
        cpu.system.efer = efer::lme | efer::lma | efer::nxe | efer::sce;
        cpu.set_privilege(3, CodeSize::Bits64);
    }

    Ram ram{1 << 20};
    CodeCache code{ram, 1 << 22};
    Identity identity{{}, 0, 0};
    NoDevices board;
    Cpu cpu{ram, code, identity, board, 0};
    Code loaded;
    unsigned runs = 0;
};

} // namespace

void run_in_engine(const Code& code, State& state) {
    static Rig rig;
    Cpu& cpu = rig.cpu;
    const PhysAddr first = code_frame + (start - code_page);
    if (std::exchange(rig.loaded, code) != code) {
        rig.code.written(first, 16);
        rig.code.tidy();
        std::memset(rig.ram.at(first), int3, 16);
        std::ranges::copy(code, rig.ram.at(first));
    }
    std::ranges::copy(state.data, rig.ram.at(data_frame));
    // With no host pointers at hand, a Direct handler falls back to its General one.
    if (++rig.runs % 4 == 0) cpu.forget_translations();
    cpu.uses_host_extensions = rig.runs % 3 == 0;

    std::ranges::copy(state.integer, cpu.regs.file);
    static_cast<VectorRegisters&>(cpu.regs) = state.vectors;
    cpu.regs.rip = state.rip;
    cpu.regs.mxcsr = state.mxcsr;
    cpu.set_rflags(state.flags | rflags::interrupt);
    cpu.x87 = state.x87;

    const host::SseScope own_control_word;
    cpu.host_mxcsr = 0;
    Cpu::Outcome outcome;
    while (outcome.completed == 0 && !outcome.faulted) outcome = cpu.execute_part(*cpu.fetch(), 1);
    if (outcome.faulted) {
        state.fault = static_cast<u8>(cpu.gate.fault.vector);
        state.fault_address = cpu.gate.fault.address;
    }

    std::copy_n(cpu.regs.file, 16, state.integer.begin());
    state.vectors = cpu.regs;
    state.rip = cpu.regs.rip;
    state.mxcsr = cpu.regs.mxcsr;
    state.flags = cpu.regs.rflags() & compared_flags;
    state.x87 = cpu.x87;
    std::copy_n(rig.ram.at(data_frame), page_size, state.data.begin());
}

} // namespace wp::test
