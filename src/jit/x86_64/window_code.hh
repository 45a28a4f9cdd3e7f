#pragma once

#include "jit/x86_64/access_code.hh"
#include "jit/x86_64/fetch_code.hh"

namespace wp::jit {

// The generated twin of Pipeline::time(). A routine only names an instruction's registers. The rest
// is code that all instructions of the same Sort can share.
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
        u64 live;     // the values that are read before they are written again
        bool arrives; // fetch may be what holds it back
        bool loads;
    };

    // Moves the window's state between its fields and its registers. Neither changes RAX.
    void load_state();
    void store_state();
    // Leaves the cycle of its result in RAX, if it is the block's last.
    void time(const Timed& timed);

private:
    // The code for one takes a Whereabouts in ESI. R9 has when its operands are ready, RCX when the
    // address of its load is, and R11 that of its store.
    struct Sort {
        Step step; // without its registers and its place
        bool loads;
        bool arrives;
        bool has_operands;
        bool keeps_result;
        u32 bytes_time; // see FetchCode::irregular_time()
    };

    Sort sort_of(const Timed& timed) const;
    void read_ready(const Reg64& to, u64 values);
    void read_address(const Reg64& to, const Timed& timed, const Step::Sources& named);
    void read_operands(const Timed& timed);
    void write_results(const Timed& timed);

    void begin(const Sort& sort);
    void finish(const Sort& sort);
    void begin_and_finish(const Sort& sort) { begin(sort), finish(sort); }
    void earliest(const Reg64& to);
    void execute(const Step& step);
    void issue(const Step& step, bool leaves);
    void retire(const Sort& sort);
    void store(const Sort& sort);
    void add_waits(const Address& to, const Step& step);
    void leave_scheduler(const Step& step);

    // See window_room.cc.
    void admit(const Sort& sort);
    void take_room(const Step& step);
    void steer(const Step& step);
    void refuse(const Step& step);
    void make_room(int);
    void wait_for_scheduler(int);
    static Fine find_room(Frame& frame, u64 needs);

    const Window& window_ = frame_.pipeline.window_;
    const Window::Mark& at_ = window_.at_;
    AccessCode accesses_{a, frame_, pace_};
    FetchCode fetch_{a, frame_, pace_};
};

} // namespace wp::jit
