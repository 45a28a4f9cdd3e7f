#include "sim/machine.hh"

#include "arch/x86/segments.hh"

namespace wp {

namespace {

// Fast timing has no contention to get right, so its turns can be longer.
constexpr Cycle fast_quantum_factor = 16;
// run() also returns after this many steps, so that a guest that completes no instruction cannot
// keep the host from its signals. A string instruction may take each byte by the slowest way.
constexpr unsigned most_steps = 1 << 18, string_bytes_in_a_step = 16;

std::string numbered(const std::string& name, u64 index, u64 count) {
    return count == 1 ? name : name + std::to_string(index);
}

} // namespace

Machine::Machine(const Params& params, x86::CpuidTable cpuid, UopTable::Source uops)
    : ram(params["system.memory"]), code(ram, params["sim.decode_cache"]),
      lowering(params, std::move(uops), code),
      identity(std::move(cpuid), params["identity.arch_capabilities"],
               params.count("identity.microcode")),
      io_apic(*this), uart(io_apic), rtc(params), uncore_(params, StatGroup{stats, "system"}),
      quantum_(params["sim.quantum_cycles"]),
      instruction_clock_(params.flag("sim.instruction_clock")) {
    const StatGroup system{stats, "system"};
    const u64 cores = params["cores"];
    const u64 threads = params["threads"];
    for (u64 core = 0; core < cores; ++core) {
        const StatGroup group = system.child(numbered("cpu", core, cores));
        cores_.emplace_back(params, uncore_, group);
        for (u64 thread = 0; thread < threads; ++thread)
            processors.emplace_back(
                params, *this, cores_.back(), static_cast<u8>(core * threads + thread),
                threads == 1 ? group : group.child(numbered("thread", thread, threads)));
    }
    if (processors.empty()) throw std::invalid_argument("a machine needs a CPU");

    generator_ = jit::Generator::make(params, code, lowering, processors[0].runner.frame());
    if (!generator_) return;
    code.accelerator = generator_.get();
    for (Processor& processor : processors) {
        processor.runner.use(*generator_);
        processor.thread.set_runner(processor.runner);
    }
}

void Machine::load(PhysAddr address, std::string_view bytes) {
    if (!ram.holds(address, bytes.size())) throw std::out_of_range("not in the guest's memory");
    for (u64 done = 0; done < bytes.size();) {
        const u64 piece = std::min(bytes.size() - done, page_size - (address + done).offset());
        code.written(address + done, static_cast<unsigned>(piece));
        done += piece;
    }
    std::ranges::copy(bytes, ram.at(address));
}

void Machine::start(VirtAddr rip, PhysAddr page_tables, x86::SystemTable gdt) {
    using namespace x86;
    Cpu& cpu = processors[0].cpu;
    cpu.system.cr0 |= cr0::pe | cr0::pg;
    cpu.system.cr3 = page_tables.value();
    cpu.system.cr4 = cr4::pae;
    cpu.system.efer = efer::lme | efer::lma;
    cpu.system.gdt = gdt;
    for (const SegmentId data : {Es, Ss, Ds}) set_data_segment(cpu, data, 0x18, Descriptor{0});
    enter_code_segment(cpu, 0x10, Descriptor{flat::code_64}, 0, rip);
    processors[0].awaiting_start_up = false;
}

std::optional<Stop> Machine::begin_slice(Cycle idle_until) {
    Slice next{.until = never, .others = never};
    Cycle earliest = never;
    for (u64 n = 0; n < processors.size(); ++n) {
        const Cycle time = processors[n].next_time();
        next.others = std::min(next.others, std::max(time, earliest));
        if (time < earliest) next.processor = n;
        earliest = std::min(earliest, time);
    }
    if (earliest >= never) return Stop{StopReason::Deadlock};
    if (earliest > idle_until && std::ranges::all_of(processors, &Processor::asleep)) {
        idle_time_ = std::max(idle_time_, idle_until);
        return Stop{StopReason::Idle};
    }
    const bool instruction_paced = timing_ != Timing::Detailed || instruction_clock_;
    next.until = next.others + quantum_ * (instruction_paced ? fast_quantum_factor : 1);
    slice_ = next;
    current().thread.wait_until(earliest);
    return std::nullopt;
}

// Returns the cycle at which the thread has to come back for this.
Cycle Machine::glimpse(Thread& thread) {
    const bool listens = block_counter.glimpses_at(thread.now());
    thread.listener = listens ? &block_counter : nullptr;
    return listens ? slice_.until : std::min(slice_.until, block_counter.next_glimpse());
}

Stop Machine::run(Limits limits) {
    const host::SseScope host_control_word;
    for (unsigned step = 0; step < most_steps; ++step) {
        if (limits.instructions == 0 || limits.user_instructions == 0) break;
        if (current().thread.now() >= slice_.until && !current().thread.inside_block())
            if (const auto stop = begin_slice(limits.idle_until)) return *stop;

        Processor& processor = current();
        const Thread& thread = processor.thread;
        const bool user = processor.cpu.system.user();
        const u64 before = thread.instructions();
        processor.cpu.host_mxcsr = 0;
        processor.cpu.string_bytes = 0;
        const Thread::Status status = processor.advance(
            {glimpsing_ ? glimpse(processor.thread) : slice_.until, slice_.others,
             user ? std::min(limits.instructions, limits.user_instructions) : limits.instructions});
        step += processor.cpu.string_bytes / string_bytes_in_a_step;
        limits.instructions -= thread.instructions() - before;
        if (user) limits.user_instructions -= thread.instructions() - before;

        if (status == Thread::Status::Yielded) slice_.until = 0;
        if (status == Thread::Status::TripleFault) stop_ = Stop{StopReason::TripleFault};
        if (stop_) return *std::exchange(stop_, std::nullopt);
    }
    return {StopReason::Limit};
}

void Machine::set_timing(Timing timing) {
    timing_ = timing;
    for (Processor& processor : processors) processor.thread.set_timing(timing);
}

void Machine::set_listener(BlockListener* listener) {
    glimpsing_ = false;
    for (Processor& processor : processors) processor.thread.listener = listener;
}

// With no translation at hand, each page's first use takes the slow way, which notes it.
void Machine::begin_epoch() {
    ram.begin_epoch();
    for (Processor& processor : processors) processor.cpu.forget_translations();
}

std::optional<PhysAddr> Machine::translate(VirtAddr address) {
    const x86::PageWalk walk = x86::walk_page_tables(ram, current().cpu.system, address);
    const bool usable = x86::canonical(address) && walk.mapped() && ram.holds(walk.address);
    return usable ? std::optional{walk.address} : std::nullopt;
}

void Machine::redirect_to_m5_window(PhysAddr page, u64 offset) {
    if (!ram.holds(page) || page.offset() != 0 || offset % page_size != 0 ||
        offset >= Processor::m5_window_bytes)
        throw std::out_of_range("not a page of memory and one of the window");
    ram.redirect(page, PhysAddr{Processor::m5_window + offset});
    for (Processor& processor : processors) processor.cpu.forget_translations();
}

void Machine::wake(u64 cpu) {
    processors.at(cpu).end_quiescence(now());
    slice_.until = 0;
}

void Machine::send(InterruptMessage message) {
    for (Processor& processor : processors) {
        const bool is_sender = &processor == &current();
        const bool addressed =
            message.shorthand() == InterruptMessage::Addressed
                ? processor.apic.addressed_by(message)
                : message.shorthand() == InterruptMessage::All ||
                      is_sender == (message.shorthand() == InterruptMessage::Self);
        if (!addressed) continue;
        processor.receive(message, now());
        if (message.delivery() == InterruptMessage::LowestPriority) break;
    }
    slice_.until = 0; // somebody else may be the earliest now
    current().thread.call_attention();
}

void Machine::request_stop(Stop stop) {
    stop_ = stop;
    current().thread.call_attention();
}

void Machine::serialize(const Archive& archive, bool timing, bool memory) {
    if (archive.restoring()) code.clear();
    if (memory) ram.serialize(archive.child("ram"));
    ram.serialize_redirections(archive);
    io_apic.serialize(archive.child("io_apic"));
    uart.serialize(archive.child("uart"));
    rtc.serialize(archive.child("rtc"));
    if (processors[0].cpu.extension) guests.serialize(archive);
    archive.field("slice", slice_);
    archive.field("idle_time", idle_time_);
    archive.require(slice_.processor < processors.size(), "slice");
    for (std::size_t n = 0; n < processors.size(); ++n)
        processors[n].serialize(archive.child("cpu" + std::to_string(n)), timing);
    if (!timing) return;
    uncore_.serialize(archive.child("uncore.timing"));
    for (std::size_t n = 0; n < cores_.size(); ++n)
        cores_[n].serialize(archive.child("core" + std::to_string(n) + ".timing"));
}

} // namespace wp
