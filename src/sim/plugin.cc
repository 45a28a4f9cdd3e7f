#include "sim/plugin.hh"

#include <csetjmp>
#include <csignal>
#include <dlfcn.h>
#include <execinfo.h>

#include "base/host.hh"

namespace wp {

namespace {

using namespace pred;

// Turns a fatal signal inside a hook into a jump out of it.
struct CrashTrap {
    static constexpr int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};

    static inline thread_local sigjmp_buf* landing = nullptr;
    static inline thread_local std::array<void*, 64> frames;
    static inline thread_local int frame_count = 0;
    static inline std::array<struct sigaction, NSIG> earlier;

    static void on_signal(int number) {
        if (!landing) {
            sigaction(number, &earlier[number], nullptr);
            raise(number);
            return;
        }
        frame_count = backtrace(frames.data(), frames.size());
        siglongjmp(*landing, number);
    }

    static void arm() {
        // For a hook that has used up its own stack.
        static thread_local std::vector<char> spare(std::size_t{1} << 18);
        const stack_t stack{spare.data(), 0, spare.size()};
        sigaltstack(&stack, nullptr);
        backtrace(frames.data(), 1); // loads the unwinder, which a signal handler must not do
        for (const int number : signals) {
            struct sigaction ours {
            }, found{};
            ours.sa_handler = on_signal;
            ours.sa_flags = SA_ONSTACK | SA_NODEFER;
            sigaction(number, &ours, &found);
            if (found.sa_handler != on_signal) earlier[number] = found;
        }
    }

    // The frames within the library that holds `anchor`.
    static std::vector<u64> stack_in(const void* anchor) {
        constexpr int crashed = 2; // above the handler and the kernel's trampoline
        Dl_info library{}, found{};
        dladdr(anchor, &library);
        std::vector<u64> offsets;
        for (int n = crashed; n < frame_count; ++n)
            if (dladdr(frames[n], &found) && found.dli_fbase == library.dli_fbase)
                offsets.push_back(static_cast<u64>(static_cast<char*>(frames[n]) -
                                                   static_cast<char*>(library.dli_fbase)) -
                                  (n > crashed));
        return offsets;
    }
};

class GuardedPolicy final : public Policy {
public:
    GuardedPolicy(Controls& controls, const Params& parameters, const PluginTable& table,
                  Plugin::Blame blame)
        : Policy(controls, parameters), table_(table), blame_(std::move(blame)) {
        CrashTrap::arm();
        guard("constructor", [&] { inner_ = table.make(controls, parameters); });
        guard("subscriptions",
              [&] { wanted_ = table.subscribes ? inner_->subscriptions() : table.by_default; });
        guard("storage_bits", [&] { storage_bits = inner_->storage_bits(); });
    }

    Subscriptions subscriptions() const override { return wanted_; }

    void shape(const Query& query, Key& key) override {
        guard("shape", [&] { inner_->shape(query, key); });
    }
    bool allow(const Query& query, Entry& entry) override {
        return ask("allow", [&] { return inner_->allow(query, entry); });
    }
    bool train(const Query& query, Entry& entry) override {
        return ask("train", [&] { return inner_->train(query, entry); });
    }
    bool rsb_underflow(const Query& query) override {
        return ask("rsb_underflow", [&] { return inner_->rsb_underflow(query); });
    }
    void spec_ctrl_written(const Domain& now) override {
        guard("spec_ctrl_written", [&] { inner_->spec_ctrl_written(now); });
    }
    void pred_cmd_written(const Domain& now, u64 value) override {
        guard("pred_cmd_written", [&] { inner_->pred_cmd_written(now, value); });
    }
    void privilege_changed(const Domain& now) override {
        guard("privilege_changed", [&] { inner_->privilege_changed(now); });
    }
    void address_space_changed(const Domain& now) override {
        guard("address_space_changed", [&] { inner_->address_space_changed(now); });
    }

    u64 storage_bits = 0;

private:
    template <class Call> [[gnu::noinline]] void guard(const char* hook, const Call& call) {
        const host::PlainSseScope plain_arithmetic;
        sigjmp_buf landing;
        if (const int number = sigsetjmp(landing, 0))
            return fail(hook, std::string{"crashed: "} + strsignal(number),
                        CrashTrap::stack_in(&table_));
        CrashTrap::landing = &landing;
        try {
            call();
        } catch (const std::exception& error) {
            return fail(hook, std::string{"threw: "} + error.what(), {});
        } catch (...) {
            return fail(hook, "threw something that is no std::exception", {});
        }
        CrashTrap::landing = nullptr;
    }

    template <class Call> bool ask(const char* hook, const Call& call) {
        bool answer = false;
        guard(hook, [&] { answer = call(); });
        return answer;
    }

    void fail(const char* hook, const std::string& problem, const std::vector<u64>& stack) {
        CrashTrap::landing = nullptr;
        std::ignore = inner_.release(); // its destructor would meet whatever the hook has broken
        blame_(hook, problem, stack);
    }

    const PluginTable& table_;
    Plugin::Blame blame_;
    std::unique_ptr<PluginPolicy> inner_;
    Subscriptions wanted_;
};

const PluginTable* load(const std::string& path) {
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library) throw std::invalid_argument(dlerror());
    const void* table = dlsym(library, "wrongpath_policy");
    if (!table) throw std::invalid_argument("it lacks the line WRONGPATH_POLICY(YourClass);");
    return static_cast<const PluginTable*>(table);
}

} // namespace

Plugin::Plugin(const std::string& path) : table_(load(path)) {}

u64 Plugin::add_to(CorePredictor& core, const Params& params, const Blame& blame) const {
    auto policy = std::make_unique<GuardedPolicy>(core, params, *table_, blame);
    const u64 bits = policy->storage_bits;
    core.add_policy(std::move(policy), table_->replaces);
    return bits;
}

} // namespace wp
