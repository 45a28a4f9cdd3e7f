#pragma once

#include <array>

#include "base/archive.hh"

namespace wp {

// Numbers virtual machines in the order of their first entries. After 255 the numbers come again.
class GuestNumbers {
public:
    u8 number_of(u64 key) {
        auto* found = std::ranges::find(state_.keys, key + 1);
        if (found == state_.keys.end()) {
            found = &state_.keys[state_.given++ % state_.keys.size()];
            *found = key + 1;
        }
        return static_cast<u8>(found - state_.keys.begin() + 1);
    }

    void serialize(const Archive& archive) { archive.field("guest_numbers", state_); }

private:
    struct State {
        std::array<u64, 255> keys{};
        u64 given = 0;
    };

    State state_;
};

} // namespace wp
