#pragma once

#include <array>

#include "base/archive.hh"
#include "base/params.hh"

namespace wp {

// Decides whether a load may issue before the addresses of older stores are known.
class AliasPredictor {
public:
    // Perfect lets a load pass exactly the stores that it does not depend on.
    enum class Kind : u8 { Perfect, Predicted, Never };

    explicit AliasPredictor(const Params& params)
        : kind(params.choice<Kind>("core.store_bypass")) {}

    bool holds_back(VirtAddr pc) const { return kind == Kind::Never || doubt_[slot(pc)] != 0; }

    // A load that has met a store once has to miss them this often before it is trusted again.
    void train(VirtAddr pc, bool aliased) {
        constexpr u8 probation = 16;
        u8& doubt = doubt_[slot(pc)];
        doubt = aliased ? probation : static_cast<u8>(doubt - (doubt != 0));
    }

    void serialize(const Archive& archive) { archive.newer_field("alias_predictor", doubt_); }

    const Kind kind;

private:
    static u8 slot(VirtAddr pc) { return static_cast<u8>(pc ^ pc >> 8); }

    std::array<u8, 256> doubt_{};
};

} // namespace wp
