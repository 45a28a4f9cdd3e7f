#include "sim/design_plugin.hh"

namespace wp {

namespace {

using namespace pred;

class GuardedDesign final : public DesignCalls {
public:
    GuardedDesign(const DesignTable& table, const Params& params, const PluginHost& host)
        : table_(table), guard_(host) {
        guard_.anchor = &table;
        guard_("constructor", [&] { inner_ = table.make(params); });
        if (table.structure == Structure::Indirect && inner_->learnt.targets.empty())
            guard_.fail("constructor", "does not call make_targets()");
        if (table.structure == Structure::Direction && inner_->learnt.stores.empty())
            guard_.fail("constructor", "makes no Table, so no policy could flush what it learns");
    }
    GuardedDesign(const GuardedDesign&) = delete;
    ~GuardedDesign() override {
        const HookCall shown{"destructor"};
        if (!guard_.failed) delete inner_;
    }

    const DesignTable& table() const override { return table_; }
    Learnt& learnt() override { return inner_->learnt; }
    void start(void* history) override {
        guard_("History", [&] { table_.start(history); });
    }
    u64 predict(u64 address, const void* history, void* ticket) override {
        u64 answer = 0;
        guard_("predict", [&] { answer = table_.predict(*inner_, address, history, ticket); });
        if (table_.structure == Structure::Indirect && answer != DesignTable::no_target &&
            answer >= inner_->learnt.targets.size())
            guard_.fail("predict", "returned an index beyond the targets");
        return answer;
    }
    void follow(void* history, const Followed& branch) override {
        guard_("follow", [&] { table_.follow(*inner_, history, branch); });
    }
    void train(const void* ticket, const Entry& actual, bool mispredicted) override {
        guard_("train", [&] { table_.train(*inner_, ticket, actual, mispredicted); });
    }

private:
    const DesignTable& table_;
    Guard guard_;
    Design* inner_ = nullptr;
};

} // namespace

DesignPlugin::DesignPlugin(const std::string& path, const PluginHost& host)
    : table_(static_cast<const DesignTable*>(
          load_plugin(path, host, "wrongpath_predictor", "WRONGPATH_PREDICTOR"))) {}

void DesignPlugin::add_to(CorePredictor& core, const Params& params, const PluginHost& host) const {
    core.set_design(std::make_unique<GuardedDesign>(*table_, params, host));
}

} // namespace wp
