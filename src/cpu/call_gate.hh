#pragma once

#include <array>
#include <bitset>

#include "base/types.hh"

namespace wp {

// Lets the host keep the guest's programs from making certain system calls. A CPU waits in front
// of such a call, and goes on taking interrupts.
struct CallGate {
    static constexpr u64 numbers = 1024;

    std::bitset<numbers> held;            // by the number in RAX
    std::bitset<numbers> reported;        // those that the host has heard of
    std::array<u32, numbers> only_with{}; // this second argument, or any if it is 0
    u32 exempt = 0;                       // an address space

    bool holds(u64 number, u32 second_argument, u32 address_space) const {
        return number < numbers && held[number] && address_space != exempt &&
               (only_with[number] == 0 || only_with[number] == second_argument);
    }
};

} // namespace wp
