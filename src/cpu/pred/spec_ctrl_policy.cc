#include "cpu/pred/spec_ctrl_policy.hh"

#include <algorithm>

#include "cpu/pred/core_predictor.hh"

namespace wp::pred {

namespace {

using namespace x86::spec_ctrl;
using Scope = Controls::Scope;

class SpecCtrlPolicy final : public Policy {
public:
    SpecCtrlPolicy(CorePredictor& predictor, const Params& parameters)
        : Policy(predictor, parameters), predictor_(predictor) {}

    // Even where IBRS leaves the RSB alone, it covers a return that falls back to the other tables.
    Subscriptions subscriptions() const override {
        const bool stops_returns = params.flag("spec_ctrl.ibrs_stops_returns");
        return {.allow = indirect_targets | (stops_returns ? on({Structure::Rsb}) : 0)};
    }

    bool allow(const Query& query, Entry& entry) override {
        reason_ = objection(query, entry);
        return reason_ == nullptr;
    }

    bool rsb_underflow(const Query& query) override {
        reason_ = "RRSBA_DIS";
        return !(query.domain.spec_ctrl & (query.domain.user ? rrsba_dis_u : rrsba_dis_s));
    }

    void spec_ctrl_written(const Domain& now) override {
        if (ibrs_erases_ && now.spec_ctrl & ibrs) flush_targets(Scope::IndirectBranches, now);
        if (kind_ == Ibrs::Enhanced && now.spec_ctrl & ibrs && !now.machine()) bar_guests(now);
        core.charge(write_cycles_);
    }

    void vm_exited(const Domain& now) override {
        if (now.automatic_ibrs) predictor_.forget_guests_calls(now.thread, false);
        if (kind_ == Ibrs::Enhanced && now.spec_ctrl & ibrs) bar_guests(now);
    }

    void pred_cmd_written(const Domain& now, u64 value) override {
        if (value == 0) return;
        flush_targets(ibpb_flushes_direct_ ? Scope::AllBranches : Scope::IndirectBranches, now);
        if (ibpb_flushes_rsb_) core.flush(Structure::Rsb, Scope::AllBranches, now.thread);
        core.charge(ibpb_cycles_);
        if (ibpb_stops_sibling_) predictor_.set_in_barrier(now.thread, true);
    }

    const char* reason() const override { return reason_; }

private:
    enum class Ibrs : u8 { Absent, Legacy, Enhanced };

    // Enhanced IBRS takes guests' calls out of the RSB at an exit, or when the host sets it later.
    void bar_guests(const Domain& now) {
        if (runs_guests_) predictor_.forget_guests_calls(now.thread, !bars_last_call_);
    }

    const char* objection(const Query& query, const Entry& entry) {
        const Domain& now = query.domain;
        // A return that the BTB takes for another kind of branch never gets as far as IBRS.
        const bool confused =
            btb_overrides_ && query.kind == BranchKind::Return && !entry.by_return;
        const bool restricted = now.spec_ctrl & ibrs && !confused;
        if (kind_ == Ibrs::Legacy && (restricted || (!confused && stopped_by_sibling())))
            return stop(query, "IBRS");
        if (predictor_.in_barrier(now.thread ^ 1)) return stop(query, "sibling's IBPB");
        if (query.structure == Structure::Rsb) return nullptr;
        if (has_ipred_dis_ && now.spec_ctrl & (now.user ? ipred_dis_u : ipred_dis_s))
            return now.user ? "IPRED_DIS_U" : "IPRED_DIS_S";
        if (!now.user && now.automatic_ibrs) return "AutoIBRS";
        if (!now.user && now.spec_ctrl & bhi_dis_s && query.structure == Structure::Indirect)
            return "BHI_DIS_S";
        const bool other_mode = entry.user != now.user || !entry.machine() != !now.machine();
        if (other_mode && restricted) return "enhanced IBRS";
        if (entry.user != now.user && privilege_tags_) return "privilege tags";
        if (entry.thread == now.thread) return nullptr;
        if (any_sets(ibrs | stibp)) return any_sets(stibp) ? "STIBP" : "IBRS";
        return thread_tags_ ? "thread tags" : nullptr;
    }

    const char* stop(const Query& query, const char* control) {
        // The BTB or the RSB is the last that a branch asks.
        if (query.structure != Structure::Indirect) core.charge(stall_cycles_);
        return control;
    }

    bool stopped_by_sibling() const {
        return stops_sibling_ && std::ranges::any_of(core.threads(), [this](const Domain& each) {
                   return each.spec_ctrl & ibrs && !(each.halted && rests_when_halted_);
               });
    }

    bool any_sets(u64 bits) const {
        return std::ranges::any_of(core.threads(),
                                   [bits](const Domain& each) { return each.spec_ctrl & bits; });
    }

    void flush_targets(Scope scope, const Domain& now) {
        core.flush(Structure::Btb, scope, now.thread);
        core.flush(Structure::Indirect, scope, now.thread);
    }

    CorePredictor& predictor_;
    const Ibrs kind_ = params.choice<Ibrs>("spec_ctrl.ibrs");
    const bool ibrs_erases_ = params.flag("spec_ctrl.ibrs_erases");
    const bool stops_sibling_ = params.flag("spec_ctrl.ibrs_stops_sibling");
    const bool rests_when_halted_ = params.flag("spec_ctrl.ibrs_rests_when_halted");
    const bool ibpb_stops_sibling_ = params.flag("spec_ctrl.ibpb_stops_sibling");
    const bool ibpb_flushes_direct_ = params.flag("spec_ctrl.ibpb_flushes_direct");
    const bool ibpb_flushes_rsb_ = params.flag("spec_ctrl.ibpb_flushes_rsb");
    // Where the part lacks these two bits, a policy may have given them a meaning of its own.
    const bool has_ipred_dis_ = params.flag("identity.features.ipred_ctrl");
    const bool btb_overrides_ = params.flag("rsb.btb_overrides");
    const bool privilege_tags_ = params.flag("isolation.privilege_tags");
    const bool thread_tags_ = params.flag("isolation.thread_tags");
    const bool runs_guests_ = !params.has("hosts") || params.flag("hosts");
    const bool bars_last_call_ = params.flag("isolation.post_barrier_returns");
    const Cycle stall_cycles_ = params["spec_ctrl.ibrs_stall_cycles"];
    const Cycle write_cycles_ = params["spec_ctrl.write_cycles"];
    const Cycle ibpb_cycles_ = params["spec_ctrl.ibpb_cycles"];
    const char* reason_ = nullptr;
};

} // namespace

std::unique_ptr<Policy> make_spec_ctrl_policy(CorePredictor& core, const Params& params) {
    return std::make_unique<SpecCtrlPolicy>(core, params);
}

} // namespace wp::pred
