#include "sim/plugin.hh"

namespace wp {

namespace {

using namespace pred;
using Name = HookCall::Name;

class GuardedPolicy final : public Policy {
public:
    GuardedPolicy(CorePredictor& predictor, const Params& parameters, const PluginTable& table,
                  const PluginHost& host)
        : Policy(predictor, parameters), guard_(host), check_(predictor) {
        guard_.anchor = &table;
        guard_("constructor", [&] { inner_ = table.make(predictor, parameters).release(); });
        guard_("subscriptions",
               [&] { wanted_ = table.subscribes ? inner_->subscriptions() : table.by_default; });
        if (!wanted_.branch_resolved) wanted_.branch_resolved = table.by_default.branch_resolved;
        wanted_.loads = table.by_default.loads;
        wanted_.stores = table.by_default.stores;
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
    void branch_resolved(const Query& query, const BranchOutcome& outcome) override {
        guard_("branch_resolved", [&] { inner_->branch_resolved(query, outcome); });
    }
    void speculative_load(MemoryAccess& access) override {
        const MemoryAccess before = access;
        guard_("speculative_load", [&] { inner_->speculative_load(access); });
        if (const char* problem = ChangeCheck::judged(before, access, false))
            guard_.fail("speculative_load", problem);
    }
    void speculative_store(MemoryAccess& access) override {
        const MemoryAccess before = access;
        guard_("speculative_store", [&] { inner_->speculative_store(access); });
        if (const char* problem = ChangeCheck::judged(before, access, true))
            guard_.fail("speculative_store", problem);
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
    void vm_entered(const Domain& now) override {
        guard_("vm_entered", [&] { inner_->vm_entered(now); });
    }
    void vm_exited(const Domain& now) override {
        guard_("vm_exited", [&] { inner_->vm_exited(now); });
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

} // namespace

Plugin::Plugin(const std::string& path, const PluginHost& host)
    : table_(static_cast<const PluginTable*>(
          load_plugin(path, host, "wrongpath_policy", "WRONGPATH_POLICY"))) {}

Plugin::Added Plugin::add_to(CorePredictor& core, const Params& params,
                             const PluginHost& host) const {
    auto policy = std::make_unique<GuardedPolicy>(core, params, *table_, host);
    const Added added{policy->storage_bits, policy->subscriptions()};
    core.add_policy(std::move(policy), table_->replaces);
    return added;
}

} // namespace wp
