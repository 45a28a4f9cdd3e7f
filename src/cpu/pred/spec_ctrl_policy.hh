#pragma once

#include <memory>

#include "base/params.hh"
#include "cpu/pred/policy.hh"

namespace wp::pred {

class CorePredictor;

// IBRS, STIBP and IBPB as the profile's `spec_ctrl` table describes them.
std::unique_ptr<Policy> make_spec_ctrl_policy(CorePredictor& core, const Params& params);

} // namespace wp::pred
