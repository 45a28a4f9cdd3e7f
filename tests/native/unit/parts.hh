#pragma once

#include "cpu/translator.hh"
#include "unit/params.hh"

namespace wp::test {

// What the parts of a pipeline stand on: one Skylake core, with paging off.
struct Surroundings {
    explicit Surroundings(const std::map<std::string, u64>& changes) : params(skylake(changes)) {}

    Params params;
    StatRegistry registry;
    StatGroup stats{registry, "system"};
    Ram ram{16 << 20};
    x86::SystemState system;
    Uncore uncore{params, stats};
    Core core{params, uncore, stats};
    StallLedger stalls{stats};
    Translator translator{params, core, ram, system, stalls, stats};
};

} // namespace wp::test
