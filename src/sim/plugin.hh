#pragma once

#include "cpu/pred/core_predictor.hh"
#include "cpu/pred/plugin.hh"
#include "sim/guard.hh"

namespace wp {

// A policy compiled into a shared library.
class Plugin {
public:
    struct Added {
        u64 storage_bits;
        pred::Subscriptions wanted;
    };

    Plugin(const std::string& path, const PluginHost& host);

    const pred::PluginTable& table() const { return *table_; }
    Added add_to(pred::CorePredictor& core, const Params& params, const PluginHost& host) const;

private:
    const pred::PluginTable* table_;
};

} // namespace wp
