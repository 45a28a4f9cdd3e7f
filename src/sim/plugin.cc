#include "sim/plugin.hh"

#include <csignal>
#include <dlfcn.h>

#include "base/host.hh"
#include "sim/policy_hooks.hh"
#include "sim/signal_traps.hh"

namespace wp {

namespace {

using namespace pred;
using Name = HookCall::Name;

// Runs a plug-in's own code, and blames it for whatever goes wrong.
class Guard {
public:
    explicit Guard(Plugin::Host host) : host_(std::move(host)) { traps::arm(); }

    template <class Call> [[gnu::noinline]] void operator()(const Name& hook, const Call& call) {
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

    void fail(const Name& hook, const std::string& problem, const std::vector<u64>& stack = {}) {
        traps::landing = nullptr;
        failed = true;
        host_.handle_signals();
        host_.blame(hook.text, problem, stack);
    }

    const void* anchor = nullptr; // anywhere in the plug-in
    bool failed = false;

private:
    Plugin::Host host_;
};

class GuardedPolicy final : public Policy {
public:
    GuardedPolicy(CorePredictor& predictor, const Params& parameters, const PluginTable& table,
                  const Plugin::Host& host)
        : Policy(predictor, parameters), guard_(host), check_(predictor) {
        guard_.anchor = &table;
        guard_("constructor", [&] { inner_ = table.make(predictor, parameters).release(); });
        guard_("subscriptions",
               [&] { wanted_ = table.subscribes ? inner_->subscriptions() : table.by_default; });
        guard_("storage_bits", [&] { storage_bits = inner_->storage_bits(); });
    }
    ~GuardedPolicy() override {
        const HookCall shown{"destructor"};
        if (!guard_.failed) delete inner_; // it would meet whatever the hook has broken
    }

    Subscriptions subscriptions() const override { return wanted_; }

    void shape(const Query& query, Key& key) override {
        const Key before = key;
        guard_("shape", [&] { inner_->shape(query, key); });
        if (const char* problem = check_.shaped(query, before, key)) guard_.fail("shape", problem);
    }
    bool allow(const Query& query, Entry& entry) override {
        const Entry before = entry;
        const bool answer = ask("allow", [&] { return inner_->allow(query, entry); });
        if (const char* problem = check_.allowed(query, before, entry))
            guard_.fail("allow", problem);
        return explained(answer);
    }
    bool train(const Query& query, Entry& entry) override {
        const Entry before = entry;
        if (!ask("train", [&] { return inner_->train(query, entry); })) return false;
        if (const char* problem = check_.trained(query, before, entry))
            guard_.fail("train", problem);
        return true;
    }
    bool rsb_underflow(const Query& query) override {
        return explained(ask("rsb_underflow", [&] { return inner_->rsb_underflow(query); }));
    }
    void spec_ctrl_written(const Domain& now) override {
        guard_("spec_ctrl_written", [&] { inner_->spec_ctrl_written(now); });
    }
    void pred_cmd_written(const Domain& now, u64 value) override {
        guard_("pred_cmd_written", [&] { inner_->pred_cmd_written(now, value); });
    }
    void privilege_changed(const Domain& now) override {
        guard_("privilege_changed", [&] { inner_->privilege_changed(now); });
    }
    void address_space_changed(const Domain& now) override {
        guard_("address_space_changed", [&] { inner_->address_space_changed(now); });
    }
    const char* reason() const override { return reason_; }

    u64 storage_bits = 0;

private:
    template <class Call> bool ask(const Name& hook, const Call& call) {
        bool answer = false;
        guard_(hook, [&] { answer = call(); });
        return answer;
    }

    bool explained(bool answer) {
        if (answer) return true;
        guard_("reason", [&] {
            const char* given = inner_->reason();
            std::strncpy(reason_, given ? given : Policy::reason(), sizeof reason_ - 1);
        });
        return false;
    }

    Guard guard_;
    ChangeCheck check_;
    PluginPolicy* inner_ = nullptr;
    Subscriptions wanted_;
    char reason_[16] = {};
};

const PluginTable* load(const std::string& path, const Plugin::Host& host) {
    void* library = nullptr;
    Guard{host}("initialisers", [&] { library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL); });
    if (!library) throw std::invalid_argument(dlerror());
    const void* table = dlsym(library, "wrongpath_policy");
    if (!table) throw std::invalid_argument("it lacks the line WRONGPATH_POLICY(YourClass);");
    return static_cast<const PluginTable*>(table);
}

} // namespace

Plugin::Plugin(const std::string& path, const Host& host) : table_(load(path, host)) {}

Plugin::Added Plugin::add_to(CorePredictor& core, const Params& params, const Host& host) const {
    auto policy = std::make_unique<GuardedPolicy>(core, params, *table_, host);
    const Added added{policy->storage_bits, policy->subscriptions()};
    core.add_policy(std::move(policy), table_->replaces);
    return added;
}

} // namespace wp
