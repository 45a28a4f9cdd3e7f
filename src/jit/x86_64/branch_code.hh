#pragma once

#include "jit/x86_64/timing_code.hh"

namespace wp::jit {

// The generated twin of what follows a block: a branch through the predictors and the front end,
// and the search for the next routine. It takes on direct branches and returns that no policy
// watches, and leaves all else to the Speculator before anything has changed.
class BranchCode : public TimingCode {
public:
    using TimingCode::TimingCode;

    // The block's last instruction has completed in the cycle in RAX.
    void end_block(const Routine& routine);

private:
    using Kind = x86::BranchKind;
    struct Ending {
        Kind kind;
        bool target_is_near; // in the same page
        bool next_is_near;
    };

    bool can_predict(const Routine& routine) const;
    void write_ending(Ending ending);
    void write_branch(Ending ending);
    void check_guess(Label& guessed, Label& not_taken);
    void return_to_leave(Exit exit);
    void return_to_routine();
    void check_limits();
    void follow_link(unsigned which);
    void look_up_routine();
    void go_on(bool taken, bool near);

    // See branch_predictors.cc.
    void prepare(Kind kind, Label& refused);
    void find_in_btb(Label& absent);
    void guess_direction();
    void hash_history(const pred::History::Window& window);
    void predict_return(Label& refused);
    void push_return();
    void record_taken(Kind kind);
    void shift_in(unsigned first, unsigned count);
    void touch_level(unsigned level);
    void note_known_branch();
    void fall_through();
    void take_branch(Kind kind);
    void overriding(const Reg64& to);

    // The three bytes from an entry's state on.
    static u32 shape_of(const pred::Entry& entry) {
        static_assert(offsetof(pred::Entry, indirect) == offsetof(pred::Entry, state) + 1);
        return load_bytes<u32>(&entry.thread) >> 8;
    }
    static void place_branch(Frame& frame);
    static bool catch_up(Frame& frame);
    static bool teach(Frame& frame, VirtAddr next);
    static pred::Entry* push(Frame& frame);
    static void take_slowly(Frame& frame, Cycle overriding);

    template <class T> Address site(T Routine::Site::*member) const {
        return Xbyak::AddressFrame(
            sizeof(T) * 8)[r11 + offset<Routine>(&Routine::site) + offset<Routine::Site>(member)];
    }

    pred::ThreadPredictor& predictor_ = frame_.predictor;
    const pred::CorePredictor& tables_ = frame_.core.predictor;
    const FrontEnd& front_end_ = frame_.pipeline.front_end;
    const FrontEnd::Mark& at_ = front_end_.at_;
};

} // namespace wp::jit
