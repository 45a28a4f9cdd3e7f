// What the generated code of the window leaves to the model's own C++.

#include "jit/x86_64/window_code.hh"

namespace wp::jit {

// For a run that has been counted. False if one of its steps has to wait for another to retire.
bool WindowCode::find_room(Frame& frame, const Step* steps, u32 count, Fine* held_until) {
    Window& window = frame.pipeline.window_;
    const Window::Counts limits = window.limits_[0].held;
    window.free_retired();
    if (!Window::exceeds(window.at_.taken - window.at_.freed, limits)) return true;

    Window::Counts before = window.at_.taken;
    for (const Step& step : std::span{steps, count})
        if (step.shape != Step::Shape::Fused) before -= Window::widened(step.needs);
    Window::Counts taken = before, freed = window.at_.freed;
    u32 oldest = window.at_.oldest;
    for (u32 n = 0; n < count; ++n) {
        if (steps[n].shape == Step::Shape::Fused) continue;
        const Fine time = window.room_for(steps[n], taken, limits, oldest, freed);
        if (time == fine(never) && frame.squash == never) return window.at_.taken = before, false;
        held_until[n] = std::max(held_until[n], time);
        taken += Window::widened(steps[n].needs);
    }
    return true;
}

// The counts include the bias and the instruction itself.
Fine WindowCode::wait_for_scheduler(Frame& frame, Fine time) {
    return frame.pipeline.window_.wait_for_scheduler(0, time, frame.squash);
}

void WindowCode::wrap(Frame& frame, u32 entries) {
    Window& window = frame.pipeline.window_;
    window.at_.next -= entries;
    window.count_entries(entries);
}

} // namespace wp::jit
