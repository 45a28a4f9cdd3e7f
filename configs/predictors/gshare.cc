// gshare, after McFarling, "Combining Branch Predictors" (1993): two-bit counters, indexed by the
// branch's address XOR the directions of the last conditional branches.

#include "cpu/pred/design.hh"

using namespace wp;
using namespace wp::pred;

class Gshare : public DirectionDesign {
public:
    struct History {
        u64 directions;
    };
    struct Ticket {
        u64 index;
    };

    explicit Gshare(const Params& parameters) : DirectionDesign(parameters) {
        count_bits(std::countr_zero(counters_.size()));
    }

    bool predict(u64 address, const History& history, Ticket& ticket) const {
        ticket.index = address ^ history.directions;
        return counters_[ticket.index] >= 2;
    }

    static void follow(History& history, const Followed& branch) {
        if (branch.kind == BranchKind::Conditional)
            history.directions = history.directions << 1 | branch.taken;
    }

    void train(const Ticket& ticket, bool taken) {
        saturate(counters_.learn(ticket.index), taken, 0, 3);
    }

private:
    Table<u8> counters_{*this, {.entries = budget_bits / 2, .bits = 2}, 1};
};

WRONGPATH_PREDICTOR(Gshare);
