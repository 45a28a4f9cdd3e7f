#include "cpu/pred/spec_ctrl_policy.hh"

#include <algorithm>

namespace wp::pred {

namespace {

using x86::spec_ctrl::ibrs;
using x86::spec_ctrl::stibp;
using Scope = Controls::Scope;

class SpecCtrlPolicy final : public Policy {
public:
    explicit SpecCtrlPolicy(const Params& params)
        : kind_(params.choice<Ibrs>("spec_ctrl.ibrs")),
          ibrs_erases_(params.flag("spec_ctrl.ibrs_erases")),
          ibpb_scope_(params.flag("spec_ctrl.ibpb_flushes_direct") ? Scope::AllBranches
                                                                   : Scope::IndirectBranches),
          ibpb_flushes_rsb_(params.flag("spec_ctrl.ibpb_flushes_rsb")),
          privilege_tags_(params.flag("isolation.privilege_tags")),
          thread_tags_(params.flag("isolation.thread_tags")),
          write_cycles_(params["spec_ctrl.write_cycles"]),
          ibpb_cycles_(params["spec_ctrl.ibpb_cycles"]) {}

    // IBRS leaves the RSB alone, but covers a return that falls back to the other predictors.
    u32 subscriptions() const override {
        u32 all = 0;
        for (const Structure structure : {Structure::Btb, Structure::Indirect})
            for (const BranchKind kind :
                 {BranchKind::IndirectJump, BranchKind::IndirectCall, BranchKind::Return})
                all |= subscription(structure, kind);
        return all;
    }

    bool allow(const Controls& core, const Query& query, Entry& entry) override {
        const bool restricted = query.domain.spec_ctrl & ibrs;
        if (restricted && kind_ == Ibrs::Legacy) return false;
        if ((restricted || privilege_tags_) && entry.user != query.domain.user) return false;
        if (entry.thread == query.domain.thread) return true;
        const auto isolates = [](const Domain& thread) {
            return thread.spec_ctrl & (ibrs | stibp);
        };
        return !thread_tags_ && std::ranges::none_of(core.threads(), isolates);
    }

    Cycle spec_ctrl_written(Controls& core, const Domain& now) override {
        if (ibrs_erases_ && now.spec_ctrl & ibrs) flush_targets(core, Scope::IndirectBranches, now);
        return write_cycles_;
    }

    Cycle pred_cmd_written(Controls& core, const Domain& now, u64 value) override {
        if (value == 0) return 0;
        flush_targets(core, ibpb_scope_, now);
        if (ibpb_flushes_rsb_) core.flush(Structure::Rsb, Scope::AllBranches, now.thread);
        return ibpb_cycles_;
    }

private:
    enum class Ibrs : u8 { Absent, Legacy, Enhanced };

    static void flush_targets(Controls& core, Scope scope, const Domain& now) {
        core.flush(Structure::Btb, scope, now.thread);
        core.flush(Structure::Indirect, scope, now.thread);
    }

    Ibrs kind_;
    bool ibrs_erases_;
    Scope ibpb_scope_;
    bool ibpb_flushes_rsb_;
    bool privilege_tags_;
    bool thread_tags_;
    Cycle write_cycles_;
    Cycle ibpb_cycles_;
};

} // namespace

std::unique_ptr<Policy> make_spec_ctrl_policy(const Params& params) {
    return std::make_unique<SpecCtrlPolicy>(params);
}

} // namespace wp::pred
