#pragma once

#include <csignal>
#include <dlfcn.h>

#include "base/host.hh"
#include "sim/policy_hooks.hh"
#include "sim/signal_traps.hh"

namespace wp {

struct PluginHost {
    // Hears of a hook that went wrong, and must throw. A crash comes with the stack, as offsets
    // into the library.
    using Blame = std::function<void(const std::string& hook, const std::string& problem,
                                     const std::vector<u64>& stack)>;

    Blame blame;
    std::function<void()> handle_signals; // throws if one ends the run
};

// Runs a plug-in's own code, and blames it for whatever goes wrong.
class Guard {
public:
    explicit Guard(PluginHost host) : host_(std::move(host)) { traps::arm(); }

    template <class Call>
    [[gnu::noinline]] void operator()(const HookCall::Name& hook, const Call& call) {
        const host::PlainSseScope plain_arithmetic;
        if (traps::overdue.load(std::memory_order_relaxed)) [[unlikely]] {
            traps::overdue = false;
            host_.handle_signals();
        }
        const HookCall shown{hook};
        sigjmp_buf landing;
        if (const int number = sigsetjmp(landing, 0))
            return fail(hook,
                        number == SIGINT ? "was interrupted"
                                         : std::string{"crashed: "} + strsignal(number),
                        anchor ? traps::stack_in(anchor) : std::vector<u64>{});
        traps::hook_thread = pthread_self();
        traps::landing = &landing;
        try {
            call();
        } catch (const std::exception& error) {
            return fail(hook, std::string{"threw: "} + error.what());
        } catch (...) {
            return fail(hook, "threw something that is no std::exception");
        }
        traps::landing = nullptr;
    }

    void fail(const HookCall::Name& hook, const std::string& problem,
              const std::vector<u64>& stack = {}) {
        traps::landing = nullptr;
        failed = true;
        host_.handle_signals();
        host_.blame(hook.text, problem, stack);
    }

    const void* anchor = nullptr; // anywhere in the plug-in
    bool failed = false;

private:
    PluginHost host_;
};

// The table that a shared library exports by that macro. The library stays loaded.
inline const void* load_plugin(const std::string& path, const PluginHost& host, const char* symbol,
                               const std::string& macro) {
    void* library = nullptr;
    Guard{host}("initialisers", [&] { library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL); });
    if (!library) throw std::invalid_argument(dlerror());
    const void* table = dlsym(library, symbol);
    if (!table) throw std::invalid_argument("it lacks the line " + macro + "(YourClass);");
    return table;
}

} // namespace wp
