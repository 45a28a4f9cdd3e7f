// A design in which no domain predicts from what another has done. A thread's every change of
// privilege or address space empties all that it predicts from, and it uses no sibling's entry.

#include "cpu/pred/plugin.hh"

using namespace wp::pred;

struct SharesNothing : PluginPolicy {
    using PluginPolicy::PluginPolicy;

    Subscriptions subscriptions() const override {
        return {.allow = every_branch, .train = on({Structure::Btb, Structure::Indirect})};
    }
    // An update that lands late comes from the other half of the address space.
    bool train(const Query& query, Entry& /*entry*/) override {
        return query.domain.user != (query.pc >> 63);
    }
    bool allow(const Query& query, Entry& entry) override {
        return entry.thread == query.domain.thread;
    }
    void privilege_changed(const Domain& now) override { forget(now); }
    void address_space_changed(const Domain& now) override { forget(now); }

private:
    void forget(const Domain& now) {
        for (const Structure structure : {Structure::Direction, Structure::Btb, Structure::Indirect,
                                          Structure::Rsb, Structure::History})
            core.flush(structure, Controls::Scope::AllBranches, now.thread);
    }
};

WRONGPATH_POLICY(SharesNothing);
