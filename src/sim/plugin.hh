#pragma once

#include "cpu/pred/core_predictor.hh"
#include "cpu/pred/plugin.hh"

namespace wp {

// A policy compiled into a shared library, which stays loaded.
class Plugin {
public:
    // Hears of a hook that went wrong, and must throw. A crash comes with the stack, as offsets
    // into the library.
    using Blame = std::function<void(const std::string& hook, const std::string& problem,
                                     const std::vector<u64>& stack)>;

    struct Host {
        Blame blame;
        std::function<void()> handle_signals; // throws if one ends the run
    };

    struct Added {
        u64 storage_bits;
        pred::Subscriptions wanted;
    };

    Plugin(const std::string& path, const Host& host);

    const pred::PluginTable& table() const { return *table_; }
    Added add_to(pred::CorePredictor& core, const Params& params, const Host& host) const;

private:
    const pred::PluginTable* table_;
};

} // namespace wp
