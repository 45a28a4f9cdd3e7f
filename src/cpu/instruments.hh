#pragma once

#include <map>
#include <set>
#include <tuple>

#include "cpu/pred/recorder.hh"
#include "cpu/witness.hh"

namespace wp {

// Counts predictions of targets that another domain trained.
struct Crossings {
    // The branch's virtual and physical address, its trainer, the structure, and Event's flags.
    using Kind = std::tuple<VirtAddr, u64, VirtAddr, u8, u64>;

    bool on = false;
    u64 predictions = 0; // of any target, crossing or not
    // How often each was used, how often it then sent fetch down a wrong path, and how often that
    // path began where the trainer itself had gone.
    std::map<Kind, std::tuple<u64, u64, u64>> uses;
    std::set<std::pair<VirtAddr, u64>> taught; // each branch, with the low bits of each target
};

// All that watches a machine's speculation. Nothing in the machine depends on any of it.
struct Instruments {
    Witness witness;
    Recorder::Log log;
    Crossings crossings;
};

} // namespace wp
