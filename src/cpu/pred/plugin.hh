#pragma once

// All that a policy in C++ includes. docs/policies.md is the manual.

#include <memory>
#include <random>
#include <type_traits>
#include <vector>

#include "cpu/pred/policy.hh"

namespace wp::pred {

// A class that derives from this hides the declarations that it needs.
class PluginPolicy : public Policy {
public:
    using Policy::Policy;

    // The leaf, the subleaf, the register from 0 for EAX to 3 for EDX, and the bit.
    using CpuidBit = std::array<u32, 4>;

    static constexpr bool replaces = false;
    static constexpr u64 spec_ctrl_bits = 0;
    static constexpr std::array<CpuidBit, 0> cpuid{};
    static constexpr const char* cmdline = "";

    // For each core, beyond what the profile's own predictors hold.
    virtual u64 storage_bits() const { return 0; }

protected:
    u64 option(const std::string& name, u64 otherwise) const {
        return params.has("option." + name) ? params["option." + name] : otherwise;
    }

    std::mt19937_64 random{params["seed"] * 1000 + params["core"]};
};

// What a plug-in exports.
struct PluginTable {
    std::unique_ptr<PluginPolicy> (*make)(Controls&, const Params&);
    Subscriptions by_default; // for a policy that has no subscriptions() of its own
    bool subscribes;
    bool replaces;
    u64 spec_ctrl_bits;
    std::span<const PluginPolicy::CpuidBit> cpuid;
    const char* cmdline;
};

#define WP_OVERRIDES(Class, hook) (!std::is_same_v<decltype(&Class::hook), decltype(&Policy::hook)>)

template <class Class> constexpr PluginTable plugin_table() {
    return {[](Controls& core, const Params& params) -> std::unique_ptr<PluginPolicy> {
                return std::make_unique<Class>(core, params);
            },
            {WP_OVERRIDES(Class, shape) ? indirect_targets : 0,
             WP_OVERRIDES(Class, allow) ? indirect_targets : 0,
             WP_OVERRIDES(Class, train) ? indirect_targets : 0,
             WP_OVERRIDES(Class, branch_resolved) ? every_branch : 0,
             WP_OVERRIDES(Class, speculative_load), WP_OVERRIDES(Class, speculative_store)},
            WP_OVERRIDES(Class, subscriptions),
            Class::replaces,
            Class::spec_ctrl_bits,
            Class::cpuid,
            Class::cmdline};
}

} // namespace wp::pred

#define WRONGPATH_POLICY(Class)                                                                    \
    extern "C" [[gnu::visibility("default")]] constexpr wp::pred::PluginTable wrongpath_policy =   \
        wp::pred::plugin_table<Class>()
