#pragma once

#include "cpu/pred/core_predictor.hh"
#include "cpu/pred/plugin.hh"

namespace wp {

// A policy compiled into a shared library, which stays loaded.
class Plugin {
public:
    // Hears of a hook that threw or crashed, and must throw. A crash comes with the stack, as
    // offsets into the library.
    using Blame = std::function<void(const std::string& hook, const std::string& problem,
                                     const std::vector<u64>& stack)>;

    explicit Plugin(const std::string& path);

    const pred::PluginTable& table() const { return *table_; }
    // Returns the policy's storage bits.
    u64 add_to(pred::CorePredictor& core, const Params& params, const Blame& blame) const;

private:
    const pred::PluginTable* table_;
};

} // namespace wp
