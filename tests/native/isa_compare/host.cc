// Runs an instruction on the host CPU. A signal handler swaps the whole user state in, and the
// INT3 or fault that follows the instruction swaps it out again.

#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <stdexcept>

#include "isa_compare/state.hh"

namespace wp::test {

namespace {

constexpr int order[16] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                           REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
constexpr u64 compared_flags = x86::rflags::status | x86::rflags::df;
// What follows belongs to the kernel, and then comes the XSAVE header.
constexpr std::size_t legacy_bytes = 416, xsave_header = 512;

State* current = nullptr;
bool under_test = false;
gregset_t own_registers;
u8 own_floats[legacy_bytes];

void enter(mcontext_t& context) {
    std::memcpy(own_registers, context.gregs, sizeof own_registers);
    std::memcpy(own_floats, context.fpregs, legacy_bytes);
    for (unsigned n = 0; n < 16; ++n)
        context.gregs[order[n]] = static_cast<i64>(current->integer[n]);
    context.gregs[REG_RIP] = static_cast<i64>(current->rip);
    context.gregs[REG_EFL] = static_cast<i64>(current->flags);

    _libc_fpstate& floats = *context.fpregs;
    x86::X87State& x87 = current->x87;
    floats.cwd = x87.control;
    floats.swd = x87.status_word();
    floats.ftw = x87.in_use;
    floats.mxcsr = current->mxcsr;
    for (unsigned n = 0; n < 8; ++n) store_bytes(&floats._st[n], x87.st(n));
    std::memcpy(floats._xmm, current->xmm.data(), sizeof floats._xmm);
    reinterpret_cast<u8*>(&floats)[xsave_header] |= 3; // x87 and SSE are not in their initial state
}

void leave(mcontext_t& context) {
    for (unsigned n = 0; n < 16; ++n)
        current->integer[n] = static_cast<u64>(context.gregs[order[n]]);
    current->rip = static_cast<u64>(context.gregs[REG_RIP]);
    current->flags = static_cast<u64>(context.gregs[REG_EFL]) & compared_flags;
    const auto vector = static_cast<u8>(context.gregs[REG_TRAPNO]);
    if (vector == 3)
        --current->rip;
    else if (current->rip == start) // otherwise a branch has left the code page
        current->fault = vector;

    const _libc_fpstate& floats = *context.fpregs;
    x86::X87State& x87 = current->x87;
    x87.control = floats.cwd;
    x87.status = floats.swd;
    x87.in_use = floats.ftw & 0xff;
    current->mxcsr = floats.mxcsr;
    for (unsigned n = 0; n < 8; ++n) x87.st(n) = load_bytes<x86::Float80>(&floats._st[n]);
    std::memcpy(static_cast<void*>(current->xmm.data()), floats._xmm, sizeof floats._xmm);

    std::memcpy(context.gregs, own_registers, sizeof own_registers);
    std::memcpy(context.fpregs, own_floats, legacy_bytes);
}

void swap_state(int /*signal*/, siginfo_t* /*info*/, void* context) {
    if (!current) std::abort();
    under_test = !under_test;
    (under_test ? enter : leave)(static_cast<ucontext_t*>(context)->uc_mcontext);
}

u8* map(VirtAddr address, int protection, int file) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the tests need these very addresses
    void* wanted = reinterpret_cast<void*>(address);
    void* mapped = mmap(
        wanted, page_size, protection,
        MAP_SHARED | (address ? MAP_FIXED_NOREPLACE : 0) | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
    if (mapped == MAP_FAILED) throw std::runtime_error("cannot map the test pages");
    return static_cast<u8*>(mapped);
}

struct Pages {
    u8* code;
    u8* data;
};

Pages set_up() {
    static u8 signal_stack[1 << 17];
    const stack_t stack{signal_stack, 0, sizeof signal_stack};
    sigaltstack(&stack, nullptr);
    struct sigaction action {};
    action.sa_sigaction = swap_state;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (const int number : {SIGTRAP, SIGSEGV, SIGBUS, SIGILL, SIGFPE})
        sigaction(number, &action, nullptr);

    const int file = memfd_create("code", 0);
    if (ftruncate(file, page_size) != 0) throw std::runtime_error("cannot make the code page");
    map(code_page, PROT_READ | PROT_EXEC, file);
    const Pages pages{map(0, PROT_READ | PROT_WRITE, file),
                      map(data_page, PROT_READ | PROT_WRITE, -1)};
    std::memset(pages.code, int3, page_size);
    return pages;
}

} // namespace

void run_on_host(const Code& code, State& state) {
    static const Pages pages = set_up();
    std::memset(pages.code + (start - code_page), int3, 16);
    std::ranges::copy(code, pages.code + (start - code_page));
    std::ranges::copy(state.data, pages.data);
    current = &state;
    asm volatile("int3" ::: "memory");
    current = nullptr;
    std::copy_n(pages.data, page_size, state.data.begin());
}

} // namespace wp::test
