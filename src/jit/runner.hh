#pragma once

#include "jit/generator.hh"

namespace wp::jit {

// Enters one thread's generated code, and puts the model in order wherever that returns.
class Runner final : public BlockRunner {
public:
    explicit Runner(const ThreadParts& parts);

    void use(Generator& generator) { generator_ = &generator; }
    const Frame& frame() const { return frame_; }
    // Where generated code has RBX point: amid the times at which registers are ready.
    static const void* origin(const Frame& frame) {
        return &frame.pipeline.window_.at_.ready[x86::Xmm0];
    }

    bool run(Pace pace, const x86::Block& block, const Bounds& bounds, Handover& left) override;
    void call_attention() override { frame_.until = 0; }

private:
    const Routine* find(Pace pace, const x86::Block& block);
    u32 approach_to(const x86::Block& block) const;
    void hand_over(Exit exit, unsigned index, Handover& left);
    x86::Cpu::Outcome finish_executing(unsigned index, bool faulted);
    void take_back(unsigned index, Pipeline::Progress& progress);
    void recall_registers(std::optional<Snapshot>& before);

    Generator* generator_ = nullptr;
    Frame frame_;
};

} // namespace wp::jit
