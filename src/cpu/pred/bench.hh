#pragma once

#include <deque>
#include <optional>

#include "cpu/pred/predictor.hh"

namespace wp::pred {

// One core's predictors with two threads, and no pipeline around them.
class Bench {
public:
    explicit Bench(const Params& params) : core(params, {registry_, "core"}) {
        for (const char* name : {"thread0", "thread1"})
            threads_.emplace_back(params, core, recorder_, StatGroup{registry_, name});
    }

    ThreadPredictor& thread(unsigned number) { return threads_.at(number); }

    // Predicts a branch, and trains with its real target at once. Returns the prediction.
    std::optional<VirtAddr> execute(unsigned number, const Branch& branch, VirtAddr target) {
        ThreadPredictor& predictor = thread(number);
        // Nothing takes time here, so a barrier is over by the next branch.
        for (const u8 each : {0, 1}) core.set_in_barrier(each, false);
        const Prediction prediction = predictor.predict(branch, false);
        predictor.resolve(branch, prediction, target, 0);
        predictor.follow(branch, prediction, target);
        predictor.catch_up(never);
        return prediction.made ? std::optional{prediction.target} : std::nullopt;
    }

private:
    StatRegistry registry_;
    Recorder::Log log_;
    Recorder recorder_{log_, 0};

public:
    CorePredictor core;

private:
    std::deque<ThreadPredictor> threads_;
};

} // namespace wp::pred
