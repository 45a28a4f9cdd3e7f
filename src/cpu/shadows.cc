#include "cpu/shadows.hh"

namespace wp {

using x86::Dataflow;
using x86::Effect;
using x86::Role;
namespace shadow = pred::shadow;

namespace {

// The pointers that an instruction steps on, whatever data it moves.
u64 stepped_by(const Dataflow& flow) {
    if (flow.role == Role::Streams) return bit(x86::Rsi) | bit(x86::Rdi) | bit(x86::Rcx);
    return flow.memory & (Dataflow::Pops | Dataflow::Pushes) ? bit(x86::Rsp) : 0;
}

} // namespace

Cycle Shadows::lifted(u8 shadows) const {
    Cycle cycle = 0;
    for (unsigned n = 0; n < at_.lifts.size(); ++n)
        if (shadows >> n & 1) cycle = std::max(cycle, at_.lifts[n]);
    return cycle;
}

Cycle Shadows::untainted(u64 values) const {
    Cycle cycle = 0;
    for_each_value(values, [&](unsigned value) { cycle = std::max(cycle, at_.untainted[value]); });
    return cycle;
}

void Shadows::begin(const Dataflow& flow, Cycle addresses_known) {
    cast(shadow::stores, addresses_known);
    const u64 named = bit(flow.address[0]) | bit(flow.address[1]);
    const bool implied = flow.role == Role::ComputesAddress || !flow.memory;
    address_untainted_ = untainted(named | (implied ? flow.reads : 0) |
                                   (stepped_by(flow) & (flow.reads | bit(x86::Rsp))));
    result_untainted_ = flow.zero_idiom ? 0 : untainted(flow.reads | named | flow.float_stack());
    delay_ = 0;
    quiet_ = false;
}

bool Shadows::hits(const Effect& effect, Cycle now) {
    if (!translator_.has_ready(effect.address, now)) return false;
    if (effect.kind == Effect::Store && !stores_fetch_early_) return true;
    const PhysAddr last = effect.physical + (std::max<u64>(effect.bytes, 1) - 1);
    return core_.caches.in_l1d(effect.physical, now) && core_.caches.in_l1d(last, now);
}

Shadows::Ruling Shadows::rule(const Effect& effect, VirtAddr pc, Cycle ready) {
    Ruling ruling{std::max(ready, address_untainted_)};
    u8 shadows = 0;
    for (unsigned n = 0; n < at_.lifts.size(); ++n)
        if (at_.lifts[n] > ruling.start) shadows |= 1U << n;
    if (shadows) {
        pred::MemoryAccess access{pc, effect.address, domain_, shadows, hits(effect, ruling.start)};
        core_.predictor.judge(access, effect.kind == Effect::Store);
        ruling = {std::max(ruling.start, lifted(access.issue_after)), lifted(access.forward_after),
                  access.quiet};
        result_untainted_ = std::max(result_untainted_, lifted(access.taint_until));
        quiet_ |= access.quiet;
    }
    delay_ = std::max(delay_, std::max(ruling.start, ruling.usable) - ready);
    return ruling;
}

void Shadows::passed(const Effect& effect, Cycle issued, Cycle done) {
    cast(shadow::faults, issued + 1);
    if (effect.kind == Effect::Load) cast(shadow::loads, done);
}

Cycle Shadows::end(const Dataflow& flow, x86::BranchKind branch, Cycle result) {
    for_each_value((flow.writes & ~stepped_by(flow)) | flow.float_stack(),
                   [&](unsigned value) { at_.untainted[value] = result_untainted_; });
    at_.untainted[x86::NoSource] = 0;
    if (branch == x86::BranchKind::None ||
        (x86::is_direct(branch) && branch != x86::BranchKind::Conditional))
        return result;
    const Cycle resolved = std::max(result, result_untainted_);
    delay_ = std::max(delay_, resolved - result);
    cast(shadow::branches, resolved);
    return resolved;
}

} // namespace wp
