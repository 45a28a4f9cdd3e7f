// Delay-on-miss, after Sakalis and others, "Efficient Invisible Speculative Execution through
// Selective Delay and Value Prediction" (2019).
//
// A speculative load that hits in the L1D goes ahead, and leaves no trace there. One that would
// miss waits until nothing can squash it. docs/policies.md says where this departs from the paper.

#include "cpu/pred/plugin.hh"

using namespace wp;
using namespace wp::pred;

class DelayOnMiss : public PluginPolicy {
public:
    using PluginPolicy::PluginPolicy;

    void speculative_load(MemoryAccess& access) override {
        if (!(access.shadows & shadows_)) return;
        access.quiet = access.hits;
        access.issue_after = access.hits ? 0 : shadows_;
        delayed_ += !access.hits;
    }

    // A store may walk the page tables, and some cores fetch its line early.
    void speculative_store(MemoryAccess& access) override { speculative_load(access); }

private:
    const u8 shadows_ = static_cast<u8>(option("shadows", shadow::all));
    u64& delayed_ = core.counter("delayed");
};

WRONGPATH_POLICY(DelayOnMiss);
