#pragma once

#include "base/params.hh"

namespace wp {

// What the rest of a real machine does to a measurement. Each draw is a hash of the seed and the
// cycle, so there is no state to save.
class Noise {
public:
    explicit Noise(const Params& params)
        : seed_(params["seed"]), refetch_(params["noise.refetch_per_mille"]),
          timer_(params["noise.timer_per_mille"]),
          predictor_cycles_(params["noise.predictor_cycles"]),
          predictor_percent_(params.count("noise.predictor_percent")) {}

    // A flushed line comes straight back, and so a miss looks like a hit.
    bool refetches(Cycle now) const { return refetch_ && draw(now) % 1000 < refetch_; }
    // The thread is held up after reading the TSC, and so a hit looks like a miss.
    bool delays_timer(Cycle now) const { return timer_ && draw(now) % 1000 < timer_; }

    // When other software next runs through the predictors.
    Cycle next_disturbance(Cycle now) const {
        return predictor_cycles_ ? now + 1 + draw(now) % (2 * predictor_cycles_) : never;
    }
    unsigned disturbed_percent() const { return predictor_percent_; }

    u64 draw(Cycle now) const {
        u64 mixed = now + seed_ * 0x9e3779b97f4a7c15;
        for (int round = 0; round < 2; ++round) mixed = (mixed ^ mixed >> 31) * 0xd6e8feb86659fd93;
        return mixed >> 24;
    }

private:
    u64 seed_;
    u64 refetch_;
    u64 timer_;
    Cycle predictor_cycles_;
    unsigned predictor_percent_;
};

} // namespace wp
