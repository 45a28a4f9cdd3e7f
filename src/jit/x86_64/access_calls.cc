// What the generated code for accesses leaves to the model's own C++.

#include "jit/x86_64/access_code.hh"

namespace wp::jit {

inline LoadStoreUnit::Request AccessCode::request(const Frame& frame, Access access, Cycle earliest,
                                                  Cycle address_ready) {
    return {frame.effects[-1], access.traits, frame.cpu.regs[x86::CodePage] + access.where.end,
            earliest, address_ready};
}

template <bool Transient>
[[gnu::always_inline]] inline AccessCode::Pair
AccessCode::loaded(Frame& frame, Access access, const LoadStoreUnit::Loaded& loaded) {
    if (!Transient) frame.loaded = loaded.done;
    if (!(access.traits.flags & Step::WaitsForData)) return {loaded.value, loaded.issued};
    return {loaded.value, Transient && loaded.done >= frame.squash ? never : loaded.done};
}

template <bool Transient>
AccessCode::Pair AccessCode::time_load(Frame& frame, Access access, Cycle earliest,
                                       Cycle address_ready) {
    const LoadStoreUnit::Request asked = request(frame, access, earliest, address_ready);
    const LoadStoreUnit::Loaded result =
        frame.pipeline.memory.load<Transient, false>(asked, Transient ? frame.squash : never);
    if (result.passed) {
        frame.passed = result.passed;
        return {~u64{0}, access.where.index};
    }
    if (Transient && result.value < never && frame.pipeline.witness_.watches(asked.effect.physical))
        frame.note_watched(asked.pc + 1 - access.where.length);
    return loaded<Transient>(frame, access, result);
}

template <bool Transient>
AccessCode::Pair AccessCode::finish_load(Frame& frame, Access access, Cycle issued,
                                         Cycle translated) {
    return loaded<Transient>(
        frame, access,
        frame.pipeline.memory.read_cache<Transient>(request(frame, access, 0, 0), issued,
                                                    translated, Transient ? frame.squash : never));
}

// Returns when the instruction retires, which is no sooner than `retired`.
template <bool Transient>
AccessCode::Pair AccessCode::time_store(Frame& frame, Access access, Cycle data_ready,
                                        Cycle address_ready, Fine retired) {
    LoadStoreUnit& memory = frame.pipeline.memory;
    const LoadStoreUnit::Stored stored = memory.store<Transient, false>(
        request(frame, access, 0, address_ready), data_ready, Transient ? frame.squash : never);
    if (Transient) return {0, stored.issued};
    retired = std::max(retired, fine(stored.done + 1));
    memory.commit(whole(retired));
    return {retired, stored.issued};
}

Cycle AccessCode::translate_slowly(Frame& frame, VirtAddr address, Cycle issued, Tlb::Use use) {
    return frame.pipeline.translator.data(address, issued, frame.squash, use);
}

void AccessCode::load_slowly(Frame& frame, PhysAddr address, Cycle asked) {
    frame.core.caches.load(address, asked);
}

Cycle AccessCode::own_slowly(Frame& frame, PhysAddr address, Cycle asked) {
    return frame.core.caches.own(address, asked);
}

#define WP_INSTANCES(transient)                                                                    \
    template AccessCode::Pair AccessCode::time_load<transient>(Frame&, Access, Cycle, Cycle);      \
    template AccessCode::Pair AccessCode::finish_load<transient>(Frame&, Access, Cycle, Cycle);    \
    template AccessCode::Pair AccessCode::time_store<transient>(Frame&, Access, Cycle, Cycle, Fine);
WP_INSTANCES(false)
WP_INSTANCES(true)

} // namespace wp::jit
