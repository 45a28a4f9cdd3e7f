// 0.2.0-policy.py, in C++.

#include "cpu/pred/plugin.hh"

using namespace wp;
using namespace wp::pred;

class Everything : public PluginPolicy {
public:
    using PluginPolicy::PluginPolicy;

    static constexpr bool replaces = true;
    static constexpr u64 spec_ctrl_bits = 1 << 20;
    static constexpr std::array<CpuidBit, 1> cpuid{{{7, 2, 3, 20}}};
    static constexpr const char* cmdline = "spec_ctrl_set=0x100000";

    Subscriptions subscriptions() const override {
        const u64 targets =
            on({Structure::Btb, Structure::Indirect},
               {BranchKind::IndirectJump, BranchKind::IndirectCall, BranchKind::Return});
        return {.shape = targets, .allow = indirect_targets, .train = indirect_targets};
    }

    void shape(const Query& query, Key& key) override { key.tag ^= query.domain.thread; }

    bool train(const Query& query, Entry& entry) override {
        entry.target ^= secret_;
        entry.word = query.domain.address_space;
        return true;
    }

    bool allow(const Query& query, Entry& entry) override {
        entry.target ^= secret_;
        return entry.user == query.domain.user || !(query.domain.spec_ctrl & 1);
    }

    bool rsb_underflow(const Query& query) override { return query.domain.user; }

    void spec_ctrl_written(const Domain& /*now*/) override { writes_ += core.threads().size(); }

    void pred_cmd_written(const Domain& now, u64 /*value*/) override {
        for (const Structure structure : {Structure::Btb, Structure::Indirect})
            core.flush(structure, Controls::Scope::IndirectBranches, now.thread,
                       [&](const Entry& entry) { return entry.word == now.address_space; });
    }

    void privilege_changed(const Domain& now) override {
        HistoryBits& history = core.history(now.thread);
        for (u64 n = 0; n < history_bits_; ++n) history[n / 64] &= ~bit(n % 64);
        core.charge(cost_);
    }

    void address_space_changed(const Domain& now) override {
        core.flush(Structure::Rsb, Controls::Scope::AllBranches, now.thread);
    }

    const char* reason() const override { return "everything"; }
    u64 storage_bits() const override { return cost_; }

private:
    u64 cost_ = option("cost", 4);
    u64 history_bits_ = params["history.bits"];
    u64 secret_ = random() & 0xffff;
    u64& writes_ = core.counter("writes");
};

WRONGPATH_POLICY(Everything);
