#include "cpu/uops/lowering.hh"

#include <bit>

#include "cpu/steering.hh"

namespace wp {

using x86::Dataflow;
using x86::Insn;
using x86::Role;
namespace implicit = x86::implicit;

namespace {

constexpr u8 named_memory = Dataflow::Loads | Dataflow::Stores;
constexpr u8 stack_memory = Dataflow::Pushes | Dataflow::Pops;
constexpr u64 integers = low_bits(x86::Xmm0);

// False if there are too many.
bool list(u64 values, std::span<u8> to) {
    for (u8& slot : to) {
        if (values == 0) break;
        slot = static_cast<u8>(std::countr_zero(values));
        values &= values - 1;
    }
    return values == 0;
}

void set_need(Step& step, Held what, unsigned count) {
    step.needs[static_cast<unsigned>(what)] = static_cast<u8>(std::min(count, 255U));
}

bool is_uniform(const FormTiming& timing) {
    const auto same = [&](u32 latency) { return latency == timing.latency; };
    return std::ranges::all_of(timing.from, same) && std::ranges::all_of(timing.to, same);
}

// Immediates and displacements, in pieces of 32 bits.
u32 constants_of(const Insn& insn) {
    const auto has = [&](x86::Kind kind) {
        return insn.kind(0) == kind || insn.kind(1) == kind || insn.kind(2) == kind;
    };
    const bool wide = insn.length >= 10 && !has(x86::Kind::Mem);
    return (has(x86::Kind::Imm) ? 1 + wide : 0) + (has(x86::Kind::Mem) && insn.disp != 0);
}

Step::Base base_of(const Dataflow& flow) {
    if (!(flow.memory & named_memory)) return Step::Base::Stack;
    if (flow.address[1] != x86::NoSource) return Step::Base::Other;
    return flow.address[0] == x86::Rsp   ? Step::Base::Stack
           : flow.address[0] == x86::Rbp ? Step::Base::Frame
                                         : Step::Base::Other;
}

bool is_nop(const Step& step, const Dataflow& flow) {
    return step.shape == Step::Shape::Computes && !step.ports && !flow.reads && !flow.writes;
}

Step::Shape shape_of(const Dataflow& flow) {
    switch (flow.memory) {
    case 0: return Step::Shape::Computes;
    case Dataflow::Loads:
    case Dataflow::Pops: return Step::Shape::Loads;
    case Dataflow::Stores:
    case Dataflow::Pushes: return Step::Shape::Stores;
    default: return Step::Shape::Other;
    }
}

} // namespace

Lowering::Lowering(const Params& params, UopTable::Source source, x86::CodeCache& code)
    : table_(std::move(source)), code_(code),
      rename_step_(share_of_cycle(params["core.rename_width"])),
      retire_step_(share_of_cycle(params["core.retire_width"])),
      cached_step_(share_of_cycle(params["core.fetch_width"])),
      decode_step_(std::max(cached_step_, share_of_cycle(params["decode.width"]))),
      byte_step_(share_of_cycle(params["decode.bytes"])),
      prefix_time_(fine(params["decode.prefix_cycles"])),
      entry_uops_(params.count("decode.entry_uops")),
      longest_shared_(params.count("decode.longest_shared")),
      window_bytes_(params.count("decode.window_bytes")),
      one_complex_decoder_(params.flag("decode.one_complex")),
      unlaminates_(params.flag("core.unlaminates")), stack_sync_(params.flag("core.stack_sync")),
      indexed_cycles_(params.count("core.indexed_load_cycles")),
      complex_cycles_(params.count("core.complex_load_cycles")),
      computed_base_cycles_(params.count("core.computed_base_cycles")),
      vector_load_cycles_(params.count("core.vector_load_cycles")),
      fuses_nops_(params.flag("core.fuses_nops")), steers_(params.flag("core.steers")),
      integer_scheduler_(params.flag("core.scheduler_entries")),
      vector_scheduler_(params.flag("core.vector_scheduler_entries")),
      memory_scheduler_(params.flag("core.memory_scheduler_entries")) {}

const FormTiming& Lowering::timing_of(const Dataflow& flow) {
    if (flow.form >= timings_.size()) timings_.resize(flow.form + 1U);
    auto& timing = timings_[flow.form];
    if (!timing)
        timing = std::make_unique<FormTiming>(table_.find(code_.decoder().form(flow.form), flow));
    return *timing;
}

void Lowering::lower(const x86::Block& block) {
    auto* steps = reinterpret_cast<Step*>(code_.allocate(block.count * sizeof(Step)));
    Context context;
    for (unsigned n = 0; n < block.count; ++n)
        new (steps + n) Step(lower(block.insns()[n], block.flows()[n], context));
    block.lowered = steps;

    Step& last = steps[block.count - 1];
    set_need(last, Held::Branch, block.branch != x86::BranchKind::None);
    if (x86::is_call(block.branch)) last.flags |= Step::Calls;
    const bool tests_flags = !(block.flows()[block.count - 1].reads & ~implicit::flags);
    if (block.branch == x86::BranchKind::Conditional && tests_flags && block.count > 1 &&
        steps[block.count - 2].timing->fuses)
        fuse(steps[block.count - 2], last);
    for (unsigned n = 1; fuses_nops_ && n < block.count; ++n)
        if (is_nop(steps[n], block.flows()[n]) && steps[n - 1].shape == Step::Shape::Computes &&
            steps[n - 1].cached_slots() == 1) {
            const u16 decode_time = steps[n].decode_time; // the decoders see both
            set_slots(steps[n], 0);
            steps[n].decode_time = decode_time;
            steps[n].shape = Step::Shape::Fused;
        }
    for (unsigned n = 1; n < block.count; ++n)
        if (steps[n].end / window_bytes_ != steps[n - 1].end / window_bytes_)
            steps[n].fills |= Step::new_window;
}

Step Lowering::lower(const Insn& insn, const Dataflow& flow, Context& context) {
    const FormTiming& timing = timing_of(flow);
    Step step{.timing = &timing,
              .end = static_cast<u16>(insn.last_byte()),
              .length = insn.length,
              .remaining = insn.remaining};
    step.bytes_time =
        static_cast<u16>(insn.length * byte_step_ + (flow.length_changing ? prefix_time_ : 0));
    if (insn.length > longest_shared_) step.bytes_time = std::max<u16>(step.bytes_time, fine(1));
    set_slots(step, slots_of(insn, flow, context));
    step.fills += Step::filling(0, constants_of(insn), constants_of(insn));
    describe_accesses(step, insn, flow, context);

    const bool fits = list(timing.reads(flow), step.sources) && list(flow.writes, step.targets);
    const bool plain = flow.role == Role::Plain && timing.ports.size() <= 1 && is_uniform(timing) &&
                       timing.latency <= 255 && !timing.busy && !timing.interval;
    if (!flow.zero_idiom) {
        if (!fits || !plain) step.flags |= Step::Elaborate;
        step.ports = timing.ports.empty() ? 0 : timing.ports[0];
        step.latency = static_cast<u8>(timing.latency);
    }

    if (!(step.flags & Step::Elaborate)) step.shape = shape_of(flow);

    // What is done at rename takes neither a scheduler's entry nor a new register.
    const bool executes = step.ports || flow.memory;
    if (executes) {
        set_scheduler(step, flow, timing.ports.size());
        set_need(step, Held::IntegerRegister, std::popcount(flow.writes & integers));
        set_need(step, Held::VectorRegister,
                 (flow.writes & (implicit::vectors | implicit::float_stack)) != 0);
        set_need(step, Held::FlagRegister, (flow.writes & implicit::flags) != 0);
    }
    context.computed =
        step.ports ? context.computed | flow.writes : context.computed & ~flow.writes;
    return step;
}

unsigned Lowering::slots_of(const Insn& insn, const Dataflow& flow, Context& context) {
    const FormTiming& timing = timing_of(flow);
    unsigned slots = timing.slots;
    // An indexed load stays fused only with a two-operand instruction that changes its register.
    const bool modifies = insn.kind(2) == x86::Kind::None && !insn.vex &&
                          flow.reads & flow.writes & bit(flow.operands[0]);
    if (unlaminates_ && flow.address[1] != x86::NoSource && flow.memory & Dataflow::Loads &&
        !timing.ports.empty() && !modifies)
        ++slots;

    const bool names_rsp = (flow.reads | bit(flow.address[0])) & implicit::rsp;
    if (stack_sync_ && names_rsp && context.stack_moved) ++slots;
    if (names_rsp || flow.writes & implicit::rsp) context.stack_moved = false;
    if (flow.memory & stack_memory) context.stack_moved = true;
    return slots;
}

void Lowering::describe_accesses(Step& step, const Insn& insn, const Dataflow& flow,
                                 const Context& context) const {
    if (flow.memory == 0) return;
    const Step::Sources named{flow.address[0], flow.address[1]}, stack{x86::Rsp, x86::NoSource};
    step.load_address = flow.memory & Dataflow::Pops ? stack : named;
    step.store_address = flow.memory & Dataflow::Pushes ? stack : named;
    if (flow.memory & (Dataflow::Stores | Dataflow::Pushes)) step.flags |= Step::Stores;
    if (flow.floats) step.flags |= Step::Floats;
    set_need(step, Held::Load, flow.loads());

    step.base = base_of(flow);
    const bool copies = (step.timing->ports.empty() || flow.memory == Dataflow::Pops) &&
                        (!(flow.memory & Dataflow::Loads) || insn.width == insn.memory_bytes);
    const bool modifies = (flow.memory & named_memory) == named_memory && flow.role == Role::Plain;
    if (modifies) step.flags |= Step::Modifies;
    if (flow.memory & Dataflow::Stores && flow.address[1] != x86::NoSource)
        step.flags |= Step::Indexed;
    if (!flow.floats && (copies || modifies)) step.flags |= Step::Renames;
    if (!(flow.memory & Dataflow::Loads)) return;
    const bool in_segment = insn.base == x86::FsBase || insn.base == x86::GsBase;
    const bool indexed = insn.index != x86::Zero;
    const bool complex = in_segment || (indexed && (insn.scale || insn.disp));
    step.load_delay = static_cast<u8>(
        std::max({indexed ? indexed_cycles_ : 0, complex ? complex_cycles_ : 0,
                  context.computed & bit(flow.address[0]) ? computed_base_cycles_ : 0,
                  flow.floats ? vector_load_cycles_ : 0}));
}

void Lowering::set_slots(Step& step, unsigned slots) const {
    // Beyond this many, micro-ops come from the microcode ROM.
    constexpr unsigned most_decoded = 4;
    const unsigned decoded = std::min({slots, most_decoded, entry_uops_});
    set_need(step, Held::Rob, std::max(slots, 1U));
    step.rename_time = static_cast<u32>(slots * rename_step_);
    step.retire_time = static_cast<u32>(std::min(slots, 255U) * retire_step_);
    const unsigned added = decoded - step.cached_slots();
    step.fills += added + (2 * added << 2 * Step::fill_bits);
    step.cached_time = static_cast<u16>(decoded * cached_step_);
    step.decode_time =
        static_cast<u16>((one_complex_decoder_ ? std::min(decoded, 1U) : decoded) * decode_step_);
    if (one_complex_decoder_ && slots > 1) step.flags |= Step::FirstDecoder;
}

void Lowering::set_scheduler(Step& step, const Dataflow& flow, std::size_t uops) const {
    const Scheduler which = !step.ports && memory_scheduler_                 ? Scheduler::Memory
                            : step.ports && flow.floats && vector_scheduler_ ? Scheduler::Vector
                                                                             : Scheduler::Integer;
    if (steers_ && which == Scheduler::Integer && step.ports < bit(Steering::ports))
        step.flags |= Step::Steered;
    // Microcode feeds its micro-ops in a few at a time.
    const std::size_t most = steers_ ? 1 : 4;
    if (which != Scheduler::Integer || integer_scheduler_)
        step.waits = std::clamp<u64>(uops, 1, most)
                     << (scheduler_bits * static_cast<unsigned>(which));
    // Three of the ALUs' schedulers serve the address units too.
    if (steers_ && integer_scheduler_ && which == Scheduler::Memory)
        step.waits |= bit(scheduler_bits * (1 + step.remaining % 3));
    if (!memory_scheduler_ || !flow.loads()) return;
    step.waits |= Step::memory_wait;
    step.flags |= Step::WaitsForData;
}

// The pair is one micro-op, which the first of them stands for.
void Lowering::fuse(Step& first, Step& branch) const {
    if ((first.flags | branch.flags) & (Step::Elaborate | Step::Stores) || !branch.ports) return;
    first.ports = std::exchange(branch.ports, 0);
    first.latency = std::max(first.latency, std::exchange(branch.latency, 0));
    first.flags = (first.flags & ~Step::Steered) | (branch.flags & Step::Steered);
    first.waits =
        std::exchange(branch.waits, 0) | (first.flags & Step::WaitsForData ? Step::memory_wait : 0);
    set_slots(branch, 0);
    set_need(first, Held::Branch, 1);
    branch.shape = Step::Shape::Fused;
}

} // namespace wp
