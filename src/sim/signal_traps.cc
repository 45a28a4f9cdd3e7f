#include "sim/signal_traps.hh"

#include <array>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <dlfcn.h>
#include <execinfo.h>
#include <unistd.h>

namespace wp::traps {

namespace {

constexpr int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};
constexpr int interruptions[] = {SIGINT, SIGTERM};
// After an interruption, the timer ticks for far longer than the engine runs without a pause.
constexpr long tick_ns = 400'000'000;
constexpr int most_ticks = 50;

std::array<struct sigaction, NSIG> earlier;
std::array<void*, 64> frames;
int frame_count = 0;
timer_t timer;
pid_t timer_owner = 0; // a forked process inherits no timer
std::atomic<int> ticks_left = 0;

bool in_hook() { return landing && pthread_equal(hook_thread, pthread_self()); }

[[noreturn, gnu::always_inline]] inline void leave_hook(int number) {
    frame_count = backtrace(frames.data(), frames.size());
    siglongjmp(*landing, number);
}

void set_timer(long ns) {
    const int error = errno;
    const itimerspec every{{0, ns}, {0, ns}};
    if (timer_owner == getpid()) timer_settime(timer, 0, &every, nullptr);
    errno = error;
}

void on_crash(int number) {
    if (in_hook()) leave_hook(number);
    sigaction(number, &earlier[number], nullptr);
    raise(number);
}

// Python's handler only notes the signal, for when the engine returns.
void on_interruption(int number) {
    earlier[number].sa_handler(number);
    overdue = false;
    ticks_left = most_ticks;
    set_timer(tick_ns);
}

void on_tick(int number) {
    if (landing && !in_hook()) {
        pthread_kill(hook_thread, number);
        return;
    }
    const bool stuck = overdue.exchange(true) && in_hook();
    if (stuck || --ticks_left <= 0) set_timer(0);
    if (stuck) leave_hook(SIGINT);
}

void install(int number, void (*handler)(int), int flags) {
    struct sigaction ours {
    }, found{};
    ours.sa_handler = handler;
    ours.sa_flags = SA_ONSTACK | flags;
    sigaction(number, nullptr, &found);
    if (found.sa_handler != handler) earlier[number] = found;
    sigaction(number, &ours, nullptr);
}

} // namespace

void arm() {
    // For a hook that has used up its own stack.
    static thread_local std::vector<char> spare(std::size_t{1} << 18);
    const stack_t stack{spare.data(), 0, spare.size()};
    sigaltstack(&stack, nullptr);
    backtrace(frames.data(), 1); // loads the unwinder, which a signal handler must not do
    for (const int number : crashes) install(number, on_crash, SA_NODEFER);

    const int tick = SIGRTMAX - 2;
    install(tick, on_tick, SA_NODEFER | SA_RESTART);
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = tick;
    if (timer_owner != getpid() && timer_create(CLOCK_MONOTONIC, &event, &timer) == 0)
        timer_owner = getpid();
    for (const int number : interruptions) {
        struct sigaction found {};
        sigaction(number, nullptr, &found);
        const bool handled = found.sa_handler != SIG_DFL && found.sa_handler != SIG_IGN;
        if (handled && !(found.sa_flags & SA_SIGINFO)) install(number, on_interruption, 0);
    }
}

std::vector<u64> stack_in(const void* anchor) {
    constexpr int stopped = 2; // above the handler and the kernel's trampoline
    Dl_info library{}, found{};
    dladdr(anchor, &library);
    std::vector<u64> offsets;
    for (int n = stopped; n < frame_count; ++n)
        if (dladdr(frames[n], &found) && found.dli_fbase == library.dli_fbase)
            offsets.push_back(static_cast<u64>(static_cast<char*>(frames[n]) -
                                               static_cast<char*>(library.dli_fbase)) -
                              (n > stopped));
    return offsets;
}

} // namespace wp::traps
