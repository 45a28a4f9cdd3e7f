#pragma once

#include <bit>

#include "arch/x86/effects.hh"
#include "cpu/translator.hh"
#include "cpu/uops/step.hh"

namespace wp {

// When each of a thread's instructions and values stops being speculative. It is kept only under a
// policy that judges accesses, which can then hold back an access, its value or what follows from
// that. What started a wrong path casts a shadow that never lifts.
class Shadows {
public:
    struct Ruling {
        Cycle start;      // of the access
        Cycle usable = 0; // its value
        bool quiet = false;
    };

    Shadows(Core& core, Translator& translator, const pred::Domain& domain, bool stores_fetch_early)
        : core_(core), translator_(translator), domain_(domain),
          stores_fetch_early_(stores_fetch_early) {}

    // An instruction goes through begin(), rule() and passed() for each access, and end().
    void begin(const x86::Dataflow& flow, Cycle addresses_known);
    Ruling rule(const x86::Effect& effect, VirtAddr pc, Cycle ready);
    void passed(const x86::Effect& effect, Cycle issued, Cycle done);
    // Returns when it completes, which for a branch may be later than `result`.
    Cycle end(const x86::Dataflow& flow, x86::BranchKind branch, Cycle result);
    // By how many cycles the last instruction was held back.
    Cycle delay() const { return delay_; }
    bool was_quiet() const { return quiet_; }

    void enter_wrong_path(u8 cause) {
        outer_.push_back(at_);
        cast(cause, never);
    }
    void leave_wrong_path() {
        at_ = outer_.back();
        outer_.pop_back();
    }

private:
    struct State {
        std::array<Cycle, std::bit_width(pred::shadow::all)> lifts{};
        std::array<Cycle, x86::ValueCount> untainted{};
    };

    void cast(u8 shadow, Cycle until) {
        Cycle& lifts = at_.lifts[static_cast<unsigned>(std::countr_zero(shadow))];
        lifts = std::max(lifts, std::min(until, never));
    }
    Cycle lifted(u8 shadows) const;
    Cycle untainted(u64 values) const;
    bool hits(const x86::Effect& effect, Cycle now);

    Core& core_;
    Translator& translator_;
    const pred::Domain& domain_;
    const bool stores_fetch_early_;
    State at_;
    std::vector<State> outer_;

    // Of the instruction that is on its way through.
    Cycle address_untainted_ = 0;
    Cycle result_untainted_ = 0;
    Cycle delay_ = 0;
    bool quiet_ = false;
};

} // namespace wp
