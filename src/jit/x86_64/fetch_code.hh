#pragma once

#include "jit/x86_64/timing_code.hh"

namespace wp::jit {

// The generated twin of FrontEnd::deliver(). Where entries of the micro-op cache begin is worked
// out beforehand.
class FetchCode : public TimingCode {
public:
    using TimingCode::TimingCode;

    // Fills in Routine::filled, and returns a bit for each step that begins an entry.
    u64 plan(std::span<const Step> steps, u32 approach, u32* filled) const;
    void begin_entry(const Routine& routine, const Step* steps, unsigned index);
    // Of Step::bytes_time, what does not follow from its length.
    u32 irregular_time(const Step& step) const;
    // The twin of FrontEnd::advance(), with a Whereabouts in ESI. It holds R12 back, though only
    // for a step that `arrives` if it comes from the micro-op cache. It uses RAX and RDX.
    void advance(const Step& step, u32 irregular, bool arrives);
    // The same for a step that goes no further.
    void only_advance(const Step& step);
    // Makes the front end's record of the entry right for C++ that goes on at this step.
    void record_filling(const Routine& routine, unsigned next);
    // Brings the block's lines into the caches.
    void warm(const x86::Block& block, std::span<const Step> steps);

private:
    enum Start : u8 { Jumped, NewLine, SameLine };
    using LineSlot = Cache::Lines::Slot;
    using OpsSlot = decltype(FetchCaches::op_cache_)::Slot;

    void describe(const x86::Block& block, const Step& step);
    void write_advance(const Step& step);
    void write_begin_entry(Start start);
    void write_begin_slowly(int);
    void write_warming(int);
    void enter_line(Start start, Label& entered, Label& slowly);
    void find_line(Label& slowly);
    void translate(Label& slowly);

    static void begin_slowly(Frame& frame, const Step& step, Fine renamed);
    template <bool HasJumped>
    static void enter_slowly(Frame& frame, PhysAddr physical, VirtAddr address);
    template <Start How> static void read_slowly(Frame& frame, u64 end, PhysAddr start);
    static void warm_line(Frame& frame, VirtAddr address, PhysAddr start);

    const FrontEnd& front_end_ = frame_.pipeline.front_end;
    const FrontEnd::Mark& at_ = front_end_.at_;
    const Cache& l1i_ = frame_.core.caches.l1i_;
    const FetchCaches& caches_ = frame_.core.fetch_caches;
};

} // namespace wp::jit
