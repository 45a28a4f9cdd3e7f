#pragma once

#include "jit/x86_64/timing_code.hh"

namespace wp::jit {

// The generated twin of FrontEnd::deliver(). Where entries of the micro-op cache begin is worked
// out beforehand, and all of a segment is delivered at once.
class FetchCode : public TimingCode {
public:
    using TimingCode::TimingCode;

    // Writes what all routines share.
    void write_subroutines();
    // Fills in `filled` for each step, and returns a bit for each that begins an entry.
    u64 plan(std::span<const Step> steps, u32 approach, Plan* plans) const;
    // Leaves in R8 when the first of these steps can be renamed, unless held_until() has it.
    void deliver(const Routine& routine, const Step* steps, unsigned first, bool begins_entry);
    // Makes the front end's record of the entry right for C++ that goes on at this step.
    void record_filling(const Routine& routine, unsigned next);
    // Brings the block's lines into the caches.
    void warm(const x86::Block& block, std::span<const Step> steps);

private:
    enum Start : u8 { Jumped, NewLine, SameLine };

    void write_begin_entry(Start start);
    void enter_line(Start start, Label& entered, Label& slowly);
    void translate(Label& slowly);
    void decode(const Plan& plan, const Step* steps);

    static void begin_slowly(Frame& frame, const Step& step, Fine renamed);
    template <bool HasJumped>
    static void enter_slowly(Frame& frame, PhysAddr physical, VirtAddr address);
    template <Start How> static void read_slowly(Frame& frame, u64 end, PhysAddr start);
    static void warm_line(Frame& frame, u64 end, PhysAddr start);

    const FrontEnd& front_end_ = frame_.pipeline.front_end;
    const FrontEnd::Mark& at_ = front_end_.at_;
    std::array<const u8*, 3> begin_entry_{};
};

} // namespace wp::jit
