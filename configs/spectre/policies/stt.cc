// Speculative taint tracking, after Yu and others, "Speculative Taint Tracking (STT)" (2019).
//
// A speculative load goes ahead, but its value is tainted until nothing can squash the load. Until
// then, nothing that follows from it makes an address or resolves a branch. By default only older
// branches count, which is the paper's Spectre model. docs/policies.md says where this departs from
// the paper.

#include "arch/x86/dataflow.hh"
#include "cpu/pred/plugin.hh"

using namespace wp;
using namespace wp::pred;

class SpeculativeTaintTracking : public PluginPolicy {
public:
    using PluginPolicy::PluginPolicy;

    void speculative_load(MemoryAccess& access) override {
        access.taint_until = shadows_;
        tainted_ += (access.shadows & shadows_) != 0;
    }

    // For each register, the place in the ROB of the youngest load that it follows from.
    u64 storage_bits() const override {
        return u64{x86::ValueCount} * std::bit_width(params["core.rob_entries"]);
    }

private:
    const u8 shadows_ = option("futuristic", 0) ? shadow::all : shadow::branches;
    u64& tainted_ = core.counter("tainted");
};

WRONGPATH_POLICY(SpeculativeTaintTracking);
