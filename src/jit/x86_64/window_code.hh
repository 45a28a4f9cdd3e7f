#pragma once

#include "jit/x86_64/access_code.hh"

namespace wp::jit {

// The generated twin of Pipeline::time(), from rename on.
class WindowCode : public TimingCode {
public:
    using TimingCode::TimingCode;

    // Whether an elaborate step is just several micro-ops with their own latencies.
    static bool can_time(const Step& step, const x86::Dataflow& flow);
    // The values that a step waits for, and those that it writes.
    static u64 reads(const Step& step, const x86::Dataflow& flow);
    static u64 writes(const Step& step, const x86::Dataflow& flow);

    struct Timed {
        const Step& step;
        const x86::Dataflow& flow;
        unsigned index;
        unsigned place;  // in its run
        unsigned entry;  // the same, without fused steps
        unsigned effect; // its first, from Frame::effects on
        u64 live;        // the values that are read before they are written again
        bool arrives;    // at the time in R8
        bool loads;
    };

    // Moves the window's state between its fields and R12 to R15.
    void load_state();
    void store_state();
    void write_subroutines();

    void begin_run(std::span<const Step> steps, unsigned first);
    // Leaves the cycle of its result in RAX.
    void time(const Timed& timed);
    void end_run(unsigned entries);

private:
    void admit(const Timed& timed);
    void steer(const Step& step);
    void earliest(const Reg64& to);
    void wait_for(const Reg64& time, u64 values);
    void load(const Timed& timed);
    void wait_for_address(const Timed& timed, const Step::Sources& named);
    void wait_for_operands(const Timed& timed);
    void execute(const Timed& timed);
    void issue(const Step& step, bool leaves);
    void write_results(const Timed& timed);
    void store(const Timed& timed);
    void add_waits(const Address& to, const Step& step);
    void leave_scheduler(const Step& step);

    static bool find_room(Frame& frame, const Step* steps, u32 count, Fine* held_until);
    static Fine wait_for_scheduler(Frame& frame, Fine time);
    static void wrap(Frame& frame, u32 entries);

    const Window& window_ = frame_.pipeline.window_;
    const Window::Mark& at_ = window_.at_;
    AccessCode accesses_{a, frame_, pace_};
    const u8* wait_for_scheduler_ = nullptr;
};

} // namespace wp::jit
