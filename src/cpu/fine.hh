#pragma once

#include "base/types.hh"

namespace wp {

// Cycles with a binary fraction, so that a stage's width is one addition for each instruction.
using Fine = u64;
inline constexpr unsigned fraction_bits = 12;

constexpr Fine fine(Cycle cycle) { return cycle << fraction_bits; }
constexpr Cycle whole(Fine time) { return time >> fraction_bits; }
constexpr Cycle rounded_up(Fine time) { return whole(time + fine(1) - 1); }
// The time that each of `width` things in a cycle takes.
constexpr Fine share_of_cycle(u64 width) { return fine(1) / width; }
// A difference that stops at zero.
constexpr u64 less_by(u64 time, u64 amount) { return time - std::min(time, amount); }

} // namespace wp
