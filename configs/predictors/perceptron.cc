// A perceptron for each branch, after Jiménez and Lin, "Dynamic Branch Prediction with Perceptrons"
// (2001). It has a weight of eight bits for each of the last directions, and one for a bias.

#include <cstdlib>

#include "cpu/pred/design.hh"

using namespace wp;
using namespace wp::pred;

class Perceptron : public DirectionDesign {
public:
    struct History {
        u64 directions;
    };
    struct Ticket {
        u64 row;
        u64 directions;
        int output;
    };

    explicit Perceptron(const Params& parameters) : DirectionDesign(parameters) {
        count_bits(length_);
    }

    bool predict(u64 address, const History& history, Ticket& ticket) const {
        ticket = {address ^ address >> 11, history.directions, 0};
        const Weights& weights = weights_[ticket.row];
        ticket.output += biases_[ticket.row];
        for (unsigned n = 0; n < length_; ++n)
            ticket.output += history.directions >> n & 1 ? weights[n] : -weights[n];
        return ticket.output >= 0;
    }

    static void follow(History& history, const Followed& branch) {
        if (branch.kind == BranchKind::Conditional)
            history.directions = history.directions << 1 | branch.taken;
    }

    void train(const Ticket& ticket, bool taken) {
        if ((ticket.output >= 0) == taken && std::abs(ticket.output) > threshold_) return;
        saturate(biases_.learn(ticket.row), taken, -128, 127);
        Weights& weights = weights_.learn(ticket.row);
        for (unsigned n = 0; n < length_; ++n)
            saturate(weights[n], (ticket.directions >> n & 1) == taken, -128, 127);
    }

private:
    using Weights = std::array<i8, 62>;

    // The paper's best for budgets of 1, 2, 4 KiB and so on.
    static unsigned length_for(u64 bits) {
        constexpr unsigned lengths[] = {12, 22, 28, 34, 36, 59, 59, 62};
        return lengths[std::min<std::size_t>(std::countr_zero(bits) - 13, std::size(lengths) - 1)];
    }

    const unsigned length_ = length_for(budget_bits);
    const int threshold_ = static_cast<int>(1.93 * length_ + 14);
    const u64 rows_ = (budget_bits - length_) / (u64{8} * (length_ + 1));
    Table<i8> biases_{*this, {.entries = rows_, .bits = 8, .by_address = true}, -1};
    Table<Weights> weights_{*this, {.entries = rows_, .bits = 8 * length_}};
};

WRONGPATH_PREDICTOR(Perceptron);
