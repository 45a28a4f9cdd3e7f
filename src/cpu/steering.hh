#pragma once

#include <array>
#include <numeric>
#include <vector>

#include "base/types.hh"

namespace wp {

// Gives each integer micro-op its port at rename, as cores with a scheduler for each ALU do: of the
// ports that can take it, the one that has waited longest for a turn. So micro-ops that any ALU can
// take go round in strict order, however busy one of them is.
class Steering {
public:
    static constexpr unsigned ports = 5;

    struct Choice {
        u8 order; // of the ports afterwards, as a number
        u8 port;
    };

    Steering() {
        std::vector<Order> orders;
        Order order;
        std::iota(order.begin(), order.end(), 0);
        do orders.push_back(order);
        while (std::ranges::next_permutation(order).found);

        for (std::size_t number = 0; number < orders.size(); ++number) {
            choices_[number][0] = {static_cast<u8>(number), 0};
            for (unsigned allowed = 1; allowed < bit(ports); ++allowed) {
                Order next = orders[number];
                auto* const chosen =
                    std::ranges::find_if(next, [&](u8 port) { return allowed >> port & 1; });
                std::rotate(chosen, chosen + 1, next.end());
                choices_[number][allowed] = {
                    static_cast<u8>(std::ranges::lower_bound(orders, next) - orders.begin()),
                    next.back()};
            }
        }
    }

    // With no port allowed, nothing changes and the port is 0.
    Choice choose(u8 order, u8 allowed) const { return choices_[order % choices_.size()][allowed]; }

private:
    friend class jit::WindowCode;

    using Order = std::array<u8, ports>;

    std::array<std::array<Choice, bit(ports)>, 128> choices_{};
};

} // namespace wp
