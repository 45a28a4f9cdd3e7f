#pragma once

#include <map>
#include <stdexcept>
#include <string>

#include "base/types.hh"

namespace wp {

// Resolved parameters by dotted key. The Python package declares and validates them; a choice
// among words arrives as the word's index.
class Params {
public:
    explicit Params(std::map<std::string, u64> values) : values_(std::move(values)) {}

    u64 operator[](const std::string& key) const {
        const auto found = values_.find(key);
        if (found == values_.end()) throw std::invalid_argument("missing parameter " + key);
        return found->second;
    }
    bool has(const std::string& key) const { return values_.contains(key); }
    unsigned count(const std::string& key) const { return static_cast<unsigned>((*this)[key]); }
    bool flag(const std::string& key) const { return (*this)[key] != 0; }
    template <class Enum> Enum choice(const std::string& key) const {
        return static_cast<Enum>((*this)[key]);
    }

private:
    std::map<std::string, u64> values_;
};

} // namespace wp
