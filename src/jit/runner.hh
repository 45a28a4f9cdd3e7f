#pragma once

#include "jit/generator.hh"

namespace wp::jit {

// Enters one thread's generated code, and puts the model in order wherever that returns.
class Runner final : public BlockRunner {
public:
    explicit Runner(const ThreadParts& parts);

    void use(Generator& generator) { generator_ = &generator; }
    const Frame& frame() const { return frame_; }
    // That routines have run and timed, on wrong paths too.
    u64 instructions() const { return instructions_; }
    // Where generated code has RBX point: amid the times at which registers are ready.
    static const void* origin(const Frame& frame) {
        return &frame.pipeline.window_.at_.ready[x86::Xmm0];
    }

    bool run(Pace pace, const x86::Block* block, const Bounds& bounds, Handover& left) override;
    void call_attention() override { frame_.until = 0, attention_ = true; }

private:
    const Routine* find(Pace pace, const x86::Block& block);
    const Routine* recall(Pace pace) const;
    bool may_enter(Pace pace) const;
    bool has_jumped() const { return frame_.pipeline.front_end.at_.window == FrontEnd::nowhere; }
    void prepare(const Routine& routine, const Bounds& bounds, u64 earlier);
    const Routine** link_taken(const Routine& routine, VirtAddr page) const;
    const Routine* successor(Pace pace, const Routine** link);
    bool pass_branch(const Routine& routine, bool guessed, const Bounds& bounds, Handover& left);
    u32 approach_to(const x86::Block& block) const;

    // See handing_over.cc.
    void hand_over(Exit exit, unsigned index, Handover& left);
    x86::Cpu::Outcome finish_executing(unsigned index, bool faulted);
    void take_back(unsigned index, Pipeline::Progress& progress);
    std::unique_ptr<Snapshot> recall_registers();

    Generator* generator_ = nullptr;
    u64 instructions_ = 0;
    bool attention_ = false;
    Frame frame_;
};

} // namespace wp::jit
