// Runs an instruction on the host CPU. A signal handler swaps the whole user state in, and the
// INT3 or fault that follows the instruction swaps it out again.

#include <cpuid.h>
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
// Offsets in an XSAVE image. The bytes from 416 up to the header are the kernel's.
constexpr std::size_t legacy_bytes = 416, xsave_header = 512, upper_lanes = 576;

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
    std::memcpy(floats._xmm, current->vectors.xmm, sizeof floats._xmm);
    // The header says which parts are not in their initial state.
    auto* const image = reinterpret_cast<u8*>(&floats);
    const auto& upper = current->vectors.upper;
    static const x86::VectorRegisters initial;
    const bool has_upper =
        host_has("vpxor", false) && std::memcmp(upper, initial.upper, sizeof upper) != 0;
    if (has_upper) std::memcpy(image + upper_lanes, upper, sizeof upper);
    image[xsave_header] = (image[xsave_header] & ~7) | (has_upper ? 7 : 3);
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
    std::memcpy(static_cast<void*>(current->vectors.xmm), floats._xmm, sizeof floats._xmm);
    auto* const image = reinterpret_cast<u8*>(context.fpregs);
    for (std::size_t n = 0; n < 16 && host_has("vpxor", false); ++n)
        current->vectors.upper[n] = image[xsave_header] & x86::xcr0::avx
                                        ? load_bytes<x86::Vec>(image + upper_lanes + 16 * n)
                                        : x86::Vec{};
    image[xsave_header] &= ~x86::xcr0::avx;

    std::memcpy(context.gregs, own_registers, sizeof own_registers);
    std::memcpy(context.fpregs, own_floats, legacy_bytes);
}

void swap_state(int /*signal*/, siginfo_t* /*info*/, void* context) {
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() & ~x86::rflags::ac);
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

// `place` counts EAX to EDX.
bool announces(unsigned leaf, unsigned subleaf, unsigned place, unsigned number) {
    unsigned answer[4] = {};
    __get_cpuid_count(leaf, subleaf, answer, answer + 1, answer + 2, answer + 3);
    return answer[place] >> number & 1;
}

} // namespace

bool host_is_intel() { return __builtin_cpu_is("intel"); }

bool host_has(std::string_view mnemonic, bool wide) {
    // AVX2 stands for all of x86-64-v3, and for the AES that came before it.
    static const bool v3 = announces(7, 0, 1, 5), adx = announces(7, 0, 1, 19),
                      sha = announces(7, 0, 1, 29), xsavec = announces(0xd, 1, 0, 1),
                      wide_crypto = announces(7, 0, 2, 9) && announces(7, 0, 2, 10);
    if (mnemonic.starts_with("sha")) return sha;
    if (mnemonic == "adcx" || mnemonic == "adox") return adx;
    if (mnemonic.starts_with("xsavec") || mnemonic.starts_with("xrstor")) return xsavec;
    if (wide && (mnemonic.starts_with("vaes") || mnemonic == "vpclmulqdq")) return wide_crypto;
    return v3 || !(mnemonic.starts_with('v') || mnemonic.starts_with("xsave") ||
                   mnemonic.starts_with("aes") || mnemonic == "pclmulqdq");
}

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
