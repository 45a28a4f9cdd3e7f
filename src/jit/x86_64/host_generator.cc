#include "jit/generator.hh"

#include "jit/x86_64/handler_writer.hh"
#include "jit/x86_64/routine_writer.hh"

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
        if (!eligible(block)) return;
        if (code_of(block)) code_.forget_jumps();
        for (x86::Insn& insn : std::span{block.insns(), block.count}) insn.run = insn.plain;
        block.insns()[0].run = count_run;
        block.runs[static_cast<unsigned>(Pace::Count)] = 0;
    }

    const u8* code_of(const Block& block) const override {
        return handlers_ ? handlers_->code_of(block) : nullptr;
    }

    void forget() override {
        handlers_.reset();
        for (auto& writer : writers_) writer.reset();
        assembler_.start_over();
        routines_.clear();
        waiting_blocks_.clear();
        waiting_routines_.clear();
    }

    const Routine* routine(const Block& block, Pace pace, u32 approach) override {
        u8& runs = block.runs[static_cast<unsigned>(pace)];
        if (runs < threshold_ && (!eligible(block) || ++runs < threshold_)) return nullptr;
        auto* found = static_cast<Routine*>(block.attachments);
        while (found && (found->approach != approach || found->pace != pace))
            found = static_cast<Routine*>(found->next_of_block);
        if (!found) found = &attach(block, pace, approach);
        if (found->waits) be_patient();
        return found->code ? found : nullptr;
    }

    std::size_t bytes_of_code() const override { return assembler_.bytes(); }
    Entry entry(Pace pace) const override { return writers_[static_cast<unsigned>(pace)]->entry(); }

private:
    static bool eligible(const Block& block) {
        return block.code_size == x86::CodeSize::Bits64 && !block.alone && !block.straddles();
    }

    // The first handler of a block that has no code yet.
    static void count_run(x86::Cpu& cpu, const x86::Insn* first) {
        auto& self = static_cast<HostGenerator&>(*cpu.code().accelerator);
        const Block& block = reinterpret_cast<const Block*>(first)[-1];
        u8& runs = block.runs[static_cast<unsigned>(Pace::Count)];
        if (runs == self.threshold_)
            self.be_patient();
        else if (++runs == self.threshold_)
            self.enqueue(const_cast<Block&>(block));
        return first->plain(cpu, first);
    }

    // These two are out of line, so that count_run() can end in a tail call.
    [[gnu::noinline]] void enqueue(Block& block) {
        waiting_blocks_.push_back(&block);
        be_patient();
    }

    // A change of a page's rights costs the host its TLB, so code is written in batches.
    [[gnu::noinline]] void be_patient() {
        if (++impatience_ < threshold_ * threshold_ / 8) return;
        impatience_ = 0;
        const host::PlainSseScope whatever_the_guest_has_set;
        assembler_.open([this] {
            write_handlers();
            for (Routine* routine : std::exchange(waiting_routines_, {})) {
                routine->waits = false;
                if (!routine->block->dead && has_room())
                    writer(routine->pace).write(*routine, lowering_.steps(*routine->block));
            }
        });
    }

    void write_handlers() {
        for (Block* block : std::exchange(waiting_blocks_, {})) {
            if (block->dead || block->insns()[0].run != count_run) continue;
            block->insns()[0].run = block->insns()[0].plain;
            if (!has_room()) continue;
            if (!handlers_) handlers_.emplace(assembler_, operations_, frame_.cpu);
            handlers_->install(*block);
        }
        if (handlers_) handlers_->link();
    }

    bool has_room() {
        if (assembler_.full()) code_.overflow();
        return !assembler_.full();
    }

    Routine& attach(const Block& block, Pace pace, u32 approach) {
        if (routines_.used() > pages_.capacity()) code_.overflow();
        auto& routine = *new (routines_.allocate(sizeof(Routine))) Routine;
        routine.next_of_block = std::exchange(block.attachments, &routine);
        routine.approach = approach;
        routine.pace = pace;
        routine.count = block.count;
        routine.links[0] = routine.links[1] = &routine_without_code_;
        routine.branch = block.branch;
        routine.last_byte = static_cast<u16>(block.insns()[block.count - 1].last_byte());
        routine.target = static_cast<i32>(block.insns()[block.count - 1].imm);
        routine.block = &block;
        waiting_routines_.push_back(&routine);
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
    std::optional<HandlerWriter> handlers_;
    Arena routines_;
    std::vector<Block*> waiting_blocks_;
    std::vector<Routine*> waiting_routines_;
    unsigned impatience_ = 0; // runs of those since code was last written
    const Routine routine_without_code_;
    std::array<std::optional<RoutineWriter>, static_cast<unsigned>(Pace::Count)> writers_;
};

} // namespace

std::unique_ptr<Generator> Generator::make(const Params& params, x86::CodeCache& code,
                                           Lowering& lowering, const Frame& frame) {
    if (!params.flag("sim.shortcuts") || !params["sim.generate_after"] ||
        !host::CodePages::allowed())
        return nullptr;
    return std::make_unique<HostGenerator>(params, code, lowering, frame);
}

} // namespace wp::jit
