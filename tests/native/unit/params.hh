#pragma once

#include <cstdlib>
#include <fstream>

#include "base/params.hh"

namespace wp::test {

// The skylake profile, from the file of "key value" lines that tests/test_native.py writes.
inline Params skylake(const std::map<std::string, u64>& changes = {}) {
    const char* path = std::getenv("WRONGPATH_TEST_PARAMS");
    if (!path) throw std::invalid_argument("run these tests through pytest");
    std::map<std::string, u64> values;
    std::ifstream file{path};
    std::string key;
    for (u64 value = 0; file >> key >> value;) values.emplace(key, value);
    for (const auto& [name, value] : changes) values.at(name) = value;
    return Params{values};
}

} // namespace wp::test
