#include "jit/x86_64/assembler.hh"

namespace wp::jit {

void Assembler::place_asides() {
    // One may put more aside.
    for (std::size_t n = 0; n < asides_.size(); ++n) { // NOLINT(modernize-loop-convert)
        const Aside aside = std::move(asides_[n]);
        if (aside.jump) land(aside.jump);
        aside.write();
        if (aside.back) jmp(getCode() + aside.back, T_NEAR);
    }
    asides_.clear();
}

void Assembler::place_subroutines() {
    if (wanted_.empty()) return;
    const std::size_t end_of_piece = getSize();
    pages_.unseal(shared_used_, longest);
    setSize(shared_used_);
    // One may call others.
    for (std::size_t n = 0; n < wanted_.size(); ++n) { // NOLINT(modernize-loop-convert)
        const Wanted wanted = std::move(wanted_[n]);
        const auto [known, is_new] = subroutines_.try_emplace(wanted.key);
        if (is_new) {
            known->second = static_cast<std::size_t>(entry() - getCode());
            depth = wanted.key.depth;
            wanted.write();
            place_asides();
        }
        rewrite(wanted.call - 4, known->second - wanted.call, 4);
    }
    wanted_.clear();
    depth = 0;
    shared_used_ = getSize();
    setSize(end_of_piece);
}

} // namespace wp::jit
