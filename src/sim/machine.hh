#pragma once

#include <deque>

#include "cpu/listeners.hh"
#include "dev/rtc.hh"
#include "dev/uart.hh"
#include "sim/guest_numbers.hh"
#include "sim/processor.hh"

namespace wp {

enum class StopReason : u8 {
    Limit,     // one of the limits of run() was reached
    Hypercall, // an m5op waits for its answer
    Idle,      // every CPU is halted, and no timer fires before the limit
    Deadlock,  // every CPU is halted, and no timer is armed
    TripleFault,
    Reset,
    Unimplemented, // the guest gets #UD for an instruction that hardware has, and can go on
    Held,          // a program waits at the call gate
};

struct Stop {
    StopReason reason;
    u64 detail = 0; // an m5op's function, a system call's number or an instruction's address
};

// The whole simulated computer. One host thread steps whichever CPU is furthest behind.
class Machine final : public InterruptBus {
public:
    // Limits change only where run() pauses, never what the guest does.
    struct Limits {
        u64 instructions = ~u64{0};      // exact
        u64 user_instructions = ~u64{0}; // exact
        Cycle idle_until = never;        // do not skip idle time beyond this
    };

    Machine(const Params& params, x86::CpuidTable cpuid, UopTable::Source uops);

    // Copies bytes into RAM from outside the guest.
    void load(PhysAddr address, std::string_view bytes);
    // Starts the first CPU in 64-bit ring 0, as Linux's boot protocol asks. The GDT must hold a
    // code segment at 0x10 and a data segment at 0x18.
    void start(VirtAddr rip, PhysAddr page_tables, x86::SystemTable gdt);
    Stop run(Limits limits);

    std::deque<Core>& cores() { return cores_; }
    std::size_t generated_bytes() const { return generator_ ? generator_->bytes_of_code() : 0; }
    void set_timing(Timing timing);
    void set_listener(BlockListener* listener);
    // Lets `block_counter` listen only now and then, until the next set_listener().
    void glimpse_blocks() { glimpsing_ = true; }
    // Call now and then under fast timing. Then warming need not start from an empty L3.
    void begin_epoch();
    void assume_recent_pages() { uncore_.assume_recent_pages(ram, now()); }
    Timing timing() const { return timing_; }
    // The CPU that is running, or that ran last.
    Processor& current() { return processors[slice_.processor]; }
    Cycle now() { return std::max(current().thread.now(), idle_time_); }
    // Where the current CPU's page tables map an address, whatever its privilege.
    std::optional<PhysAddr> translate(VirtAddr address);

    // Makes a page of RAM stand for a page of the window of m5ops, in every program that maps it.
    void redirect_to_m5_window(PhysAddr page, u64 offset);
    // Ends the quiescence of a CPU.
    void wake(u64 cpu);

    void send(InterruptMessage message) override;
    void request_stop(Stop stop);
    // Without `timing`, caches, TLBs and predictors are left out, and without `memory` RAM is.
    void serialize(const Archive& archive, bool timing, bool memory = true);

    StatRegistry stats;
    Ram ram;
    x86::CodeCache code;
    Lowering lowering;
    x86::Identity identity;
    Instruments instruments;
    CallGate call_gate;
    GuestNumbers guests;
    MissingPaths missing_paths{ram};
    Tracer tracer;
    BlockCounter block_counter;
    IoApic io_apic;
    Uart uart;
    Rtc rtc;
    std::deque<Processor> processors;

private:
    // One CPU's turn. It outlasts a pause, so that pausing changes nothing.
    struct Slice {
        Cycle until = 0;
        Cycle others = 0; // the earliest time of any other CPU
        u64 processor = 0;
    };

    std::optional<Stop> begin_slice(Cycle idle_until);
    Cycle glimpse(Thread& thread);

    Uncore uncore_;
    std::deque<Core> cores_;
    std::unique_ptr<jit::Generator> generator_;
    Cycle quantum_;
    bool instruction_clock_;
    Timing timing_ = Timing::Fast;
    bool glimpsing_ = false;
    Slice slice_;
    Cycle idle_time_ = 0; // how far time has passed with every CPU halted
    std::optional<Stop> stop_;
};

} // namespace wp
