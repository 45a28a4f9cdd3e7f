#include "jit/generator.hh"

#include "jit/handler_writer.hh"
#include "jit/routine_writer.hh"

namespace wp::jit {

namespace {

using x86::Block;

class HostGenerator final : public Generator {
public:
    HostGenerator(const Params& params, x86::CodeCache& code, Lowering& lowering,
                  const Frame& frame)
        : threshold_(params.count("sim.generate_after")), code_(code), lowering_(lowering),
          frame_(frame), pages_(params["sim.generated_code"]), assembler_(pages_),
          operations_(code.decoder()) {}

    void watch(Block& block) override {
        if (eligible(block)) block.insns()[0].run = count_run;
    }

    void forget() override {
        for (auto& writer : writers_) writer.reset();
        assembler_.start_over();
        routines_.clear();
    }

    const Routine* routine(const Block& block, Pace pace, u32 approach) override {
        // Most blocks run only a few times, and get no record.
        if (block.timed_runs < threshold_ / 4) return ++block.timed_runs, nullptr;
        auto* found = static_cast<Routine*>(block.attachments);
        while (found && (found->approach != approach || found->pace != pace))
            found = static_cast<Routine*>(found->next_of_block);
        if (!found) found = &attach(block, pace, approach);
        if (found->runs < threshold_ && ++found->runs == threshold_ && eligible(block) &&
            has_room())
            writer(pace).write(*found, lowering_.steps(block));
        return found->code ? found : nullptr;
    }

    Entry entry(Pace pace) const override { return writers_[static_cast<unsigned>(pace)]->entry(); }

private:
    static bool eligible(const Block& block) {
        return block.code_size == x86::CodeSize::Bits64 && !block.alone && !block.straddles();
    }

    // The first handler of a block that has no code yet.
    static void count_run(x86::Cpu& cpu, const x86::Insn* first) {
        auto& self = static_cast<HostGenerator&>(*cpu.code().accelerator);
        const Block& block = reinterpret_cast<const Block*>(first)[-1];
        if (++block.runs == self.threshold_) self.write_handlers(const_cast<Block&>(block));
        return first->plain(cpu, first);
    }

    [[gnu::noinline]] void write_handlers(Block& block) {
        block.insns()[0].run = block.insns()[0].plain;
        if (has_room()) HandlerWriter{assembler_, operations_, frame_.cpu, block}.install();
    }

    bool has_room() {
        if (assembler_.full()) code_.overflow();
        return !assembler_.full() && !assembler_.forbidden();
    }

    Routine& attach(const Block& block, Pace pace, u32 approach) {
        if (routines_.used() > pages_.capacity()) code_.overflow();
        auto& routine = *new (routines_.allocate(sizeof(Routine))) Routine;
        routine.next_of_block = std::exchange(block.attachments, &routine);
        routine.approach = approach;
        routine.pace = pace;
        routine.count = block.count;
        routine.links[0] = routine.links[1] = &routine_without_code_;
        routine.block = &block;
        return routine;
    }

    RoutineWriter& writer(Pace pace) {
        auto& writer = writers_[static_cast<unsigned>(pace)];
        if (!writer) writer.emplace(assembler_, operations_, code_, frame_, pace);
        return *writer;
    }

    const unsigned threshold_;
    x86::CodeCache& code_;
    Lowering& lowering_;
    const Frame& frame_;
    host::CodePages pages_;
    Assembler assembler_;
    Operations operations_;
    Arena routines_;
    const Routine routine_without_code_;
    std::array<std::optional<RoutineWriter>, static_cast<unsigned>(Pace::Count)> writers_;
};

} // namespace

const bool Generator::built = true;

std::unique_ptr<Generator> Generator::make(const Params& params, x86::CodeCache& code,
                                           Lowering& lowering, const Frame& frame) {
    if (!params.flag("sim.shortcuts") || !params["sim.generate_after"]) return nullptr;
    return std::make_unique<HostGenerator>(params, code, lowering, frame);
}

} // namespace wp::jit
