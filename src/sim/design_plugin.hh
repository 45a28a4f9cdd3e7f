#pragma once

#include "sim/guard.hh"

namespace wp {

// A predictor compiled into a shared library.
class DesignPlugin {
public:
    DesignPlugin(const std::string& path, const PluginHost& host);

    pred::Structure structure() const { return table_->structure; }
    void add_to(pred::CorePredictor& core, const Params& params, const PluginHost& host) const;

private:
    const pred::DesignTable* table_;
};

} // namespace wp
