// The ways through a block's end. Each is a subroutine that returns in RCX the code to go on with,
// so that every block has an indirect jump of its own for the host to predict. R11 points at the
// routine, and RDI has the address behind the block.

#include "jit/x86_64/branch_code.hh"

namespace wp::jit {

using Site = Routine::Site;
constexpr auto far = Assembler::T_NEAR;

bool BranchCode::can_predict(const Routine& routine) const {
    const Kind kind = routine.branch;
    if (kind == Kind::None) return true;
    // The ways of a set are compared at once.
    if (tables_.btb_.entries_.ways_ > 16) return false;
    if (kind == Kind::Return) return !predictor_.btb_overrides_returns_;
    return x86::is_direct(kind) && routine.target != routine.last_byte + 1;
}

void BranchCode::end_block(const Routine& routine) {
    const u32 next = routine.last_byte + 1U, filled = routine.filled[routine.count - 1];
    if (!can_predict(routine)) {
        if (uses_window()) a.mov(thread(frame_.completed), rax);
        if (!warming()) a.mov(thread(at_.filled), filled);
        return leave(Exit::Unpredicted, 0);
    }
    if (!warming()) a.mov(esi, filled);
    if (routine.branch != Kind::None) a.mov(edi, next);
    a.call_shared<&BranchCode::write_ending>(
        this, Ending{routine.branch,
                     x86::is_direct(routine.branch) && static_cast<u32>(routine.target) < page_size,
                     routine.branch <= Kind::Conditional && next < page_size});
    a.jmp(rcx);
}

void BranchCode::write_ending(Ending ending) {
    a.mov(r11, thread(frame_.routine));
    if (uses_window()) a.mov(thread(frame_.completed), rax);
    if (!warming()) a.mov(thread(at_.filled), esi);
    ending.kind == Kind::None ? go_on(false, ending.next_is_near) : write_branch(ending);
}

void BranchCode::write_branch(Ending ending) {
    using Slot = decltype(tables_.btb_.entries_)::Slot;
    const Address rip = thread(frame_.cpu.regs.rip);
    const Kind kind = ending.kind;
    const bool conditional = kind == Kind::Conditional;
    Label refused, unknown, guessed, not_taken, goes_on;

    prepare(kind, refused);
    find_in_btb(conditional ? unknown : refused);
    if (kind == Kind::Return) {
        a.cmp(byte[rsi + offset<Slot>(&Slot::state)], static_cast<u8>(pred::Entry::State::Valid));
        a.jne(refused, far);
        if (tables_.marks()) {
            a.movzx(eax, byte[rsi + offset<Slot>(&Slot::indirect) + 1]);
            a.and_(eax, shape_of({.kind_number = 0x7f}) >> 16);
            a.cmp(eax, shape_of({.kind_number = static_cast<u8>(Kind::Return)}) >> 16);
            a.jne(refused, far);
        }
        predict_return(refused);
    } else {
        a.mov(eax, ptr[rsi + offset<Slot>(&Slot::thread)]);
        a.shr(eax, 8);
        a.xor_(eax, site(&Site::btb_kind));
        a.mov(rcx, ptr[rsi + offset<Slot>(&Slot::target)]);
        a.xor_(rcx, site(&Site::btb_target));
        a.or_(rax, rcx);
        a.jnz(refused, far);
    }
    a.inc(thread(predictor_.btb_hits_.value()));
    use(tables_.btb_.entries_.uses_, rsi + offset<Slot>(&Slot::used));
    a.inc(thread(predictor_.lookups_[kind]));
    if (kind == Kind::Call) push_return();

    if (conditional) {
        guess_direction();
        check_guess(guessed, not_taken);
    } else if (!transient()) {
        a.inc(thread(predictor_.committed_[kind]));
    }
    record_taken(kind);
    if (!warming()) take_branch(kind);
    go_on(true, ending.target_is_near);

    if (conditional) {
        a.L(unknown);
        if (!only_fetches()) a.cmp(rdi, rip);
        if (!transient()) a.jne(refused, far);
        if (pace_ == Pace::Transient)
            a.detour_if(If::Unequal, [&] {
                a.cmp(thread(frame_.completed), r13);
                a.jb(refused, far);
            });
        a.inc(thread(predictor_.lookups_[kind]));
        if (!transient()) a.inc(thread(predictor_.committed_[kind]));
        a.jmp(goes_on, far);

        a.L(not_taken);
        if (predictor_.history_.has_directions()) a.xor_(edx, edx), shift_in(1, 1);
        if (!warming()) note_known_branch();
        if (!warming() && front_end_.override_cycles_[1])
            overriding(rax), a.add(thread(at_.predicted), rax);
        a.L(goes_on);
        if (transient()) a.mov(rip, rdi);
        if (!warming()) fall_through();
        go_on(false, ending.next_is_near);

        a.L(guessed);
        a.mov(thread(frame_.guess), r10d);
        return_to_leave(Exit::Guessed);
    }
    a.L(refused);
    return_to_leave(Exit::Unpredicted);
    a.place_asides();
}

// R10 has the guess. The host branches on the real direction, which it knows much sooner. A wrong
// path follows a wrong guess, unless the branch resolves in time.
void BranchCode::check_guess(Label& guessed, Label& not_taken) {
    using Guess = pred::DirectionPredictor::Guess;
    const Address rip = thread(frame_.cpu.regs.rip);
    static_assert(offsetof(Guess, taken) == 0);
    if (only_fetches()) {
        a.test(r10b, r10b);
        return a.jz(not_taken, far);
    }
    a.cmp(rdi, rip);
    a.setne(al);
    a.cmp(al, r10b);
    if (transient()) {
        a.detour_if(If::Unequal, [this, &guessed, rip] {
            a.cmp(thread(frame_.completed), r13);
            a.jb(guessed, far);
            a.xor_(al, 1);
            a.movsxd(rcx, dword[r11 + offset<Routine>(&Routine::target)]);
            a.add(rcx, code_page());
            a.mov(rip, rcx);
        });
        a.test(al, al);
    } else {
        a.jne(guessed, far);
        a.test(r10d, 1 << 8 * offsetof(Guess, settled));
        a.detour_if(If::Equal, [this, &guessed] {
            call_model(teach, {rdi, r10, r11}, [this] { a.mov(rsi, rdi); });
            a.test(al, al);
            a.jz(guessed, far);
        });
        a.inc(thread(predictor_.committed_[Kind::Conditional]));
        a.cmp(rdi, rip);
    }
    a.jz(not_taken, far);
}

void BranchCode::return_to_leave(Exit exit) {
    a.mov(eax, static_cast<u32>(exit));
    a.point(rcx, way_out_);
    a.ret();
}

void BranchCode::go_on(bool taken, bool near) {
    check_limits();
    // Without a jump, fetch comes to another page in a way that the table has no place for.
    if (!near && !taken && !warming()) return return_to_leave(Exit::Unlinked);
    near ? follow_link(taken) : look_up_routine();
}

void BranchCode::check_limits() {
    const auto stop_if = [&](If condition) {
        a.leave_if(condition, [this] { return_to_leave(Exit::Bounded); });
    };
    a.movzx(eax, byte[r11 + offset<Routine>(&Routine::count)]);
    a.sub(thread(frame_.budget), rax);
    stop_if(If::NotGreater);
    if (warming()) a.add(r12, rax);
    if (pace_ == Pace::Transient) {
        a.mov(rax, log_end());
        a.cmp(rax, thread(frame_.cpu.mmu.effects.crowded_));
        stop_if(If::NotBelow);
    }
    if (transient()) a.mov(rax, thread(at_.fetched));
    warming() ? a.cmp(thread(frame_.until), 0)
              : a.cmp(thread(frame_.until), transient() ? rax : r12);
    stop_if(If::NotAbove);
}

// RAX points at it, and RCX at its code. What its own end will read is fetched meanwhile.
void BranchCode::return_to_routine() {
    using Slot = decltype(tables_.btb_.entries_)::Slot;
    a.mov(thread(frame_.routine), rax);
    for (const unsigned which : {0, 1}) {
        a.mov(rdx, ptr[rax + offset<Routine>(&Routine::links) + sizeof(void*) * which]);
        a.prefetcht0(ptr[rdx]);
    }
    a.mov(edx, ptr[rax + offset<Routine>(&Routine::site) + offset<Site>(&Site::btb_slot)]);
    a.add(rdx, thread(frame_.tables.btb));
    a.prefetcht0(ptr[rdx + offset<Slot>(&Slot::key)]);
    a.prefetcht0(ptr[rax + alignof(Routine)]);
    open_block();
    a.ret();
}

void BranchCode::follow_link(unsigned which) {
    const RegExp link = r11 + offset<Routine>(&Routine::links) + sizeof(void*) * which;
    a.mov(rax, ptr[link]);
    a.mov(rcx, ptr[rax + offset<Routine>(&Routine::code)]);
    a.test(rcx, rcx);
    a.leave_if(If::Equal, [this, link] {
        a.lea(rax, ptr[link]);
        a.mov(thread(frame_.link), rax);
        return_to_leave(Exit::Unlinked);
    });
    return_to_routine();
}

void BranchCode::look_up_routine() {
    const Frame::Jump& jump = frame_.jumps[static_cast<unsigned>(pace_)][0];
    const auto miss_if = [&](If condition) {
        a.leave_if(condition, [this] { return_to_leave(Exit::Unlinked); });
    };
    a.mov(rdx, thread(frame_.cpu.regs.rip));
    a.mov(eax, edx);
    a.shr(eax, Frame::jump_bits);
    a.xor_(eax, edx);
    a.and_(eax, low_bits(Frame::jump_bits));
    a.shl(eax, std::countr_zero(sizeof jump));
    a.cmp(rdx, thread(jump.rip, rax));
    miss_if(If::Unequal);
    a.mov(rcx, thread(frame_.cpu.stamp()));
    a.cmp(rcx, thread(jump.stamp, rax));
    miss_if(If::Unequal);
    if (tables_.marks()) a.mov(rcx, thread(jump.marks, rax)), a.mov(thread(frame_.marks), rcx);
    a.mov(rax, thread(jump.routine, rax));
    a.mov(rcx, ptr[rax + offset<Routine>(&Routine::code)]);
    a.test(rcx, rcx);
    miss_if(If::Equal);
    a.and_(rdx, static_cast<u32>(~page_mask));
    a.mov(code_page(), rdx);
    return_to_routine();
}

// The twins of the parts of FrontEnd::follow().
void BranchCode::note_known_branch() {
    a.mov(eax, thread(at_.branches));
    a.cmp(eax, front_end_.branches_at_once_);
    a.detour_if(If::Equal, [this] {
        a.xor_(eax, eax);
        a.inc(thread(at_.predicted));
    });
    a.inc(eax);
    a.mov(thread(at_.branches), eax);
}

// The cycles that the guess in R10 costs.
void BranchCode::overriding(const Reg64& to) {
    a.mov(to.cvt32(), r10d);
    a.shr(to.cvt32(), 8 * offsetof(pred::DirectionPredictor::Guess, overrides));
    a.and_(to.cvt32(), 1);
    a.imul(to.cvt32(), to.cvt32(), static_cast<int>(front_end_.override_cycles_[1]));
}

void BranchCode::fall_through() {
    a.mov(rax, thread(at_.predicted));
    a.shl(rax, fraction_bits);
    a.maximum(rax, thread(at_.fetched));
    a.mov(thread(at_.fetched), rax);
}

void BranchCode::take_branch(Kind kind) {
    const FetchCaches& caches = frame_.core.fetch_caches;
    const bool overrides = kind == Kind::Conditional && front_end_.override_cycles_[1];
    note_known_branch();
    if (front_end_.loop_uops_) {
        overrides ? overriding(rsi) : a.xor_(esi, esi);
        return call_model(take_slowly, {r11});
    }

    // R9 gets the cycles of the first level that has the branch.
    const Cycle least = std::max<Cycle>(kind == Kind::Call     ? front_end_.call_cycles_
                                        : kind == Kind::Return ? front_end_.return_cycles_
                                                               : 0,
                                        1);
    Label found;
    a.mov(r9d, std::max(caches.quickest_, least));
    for (unsigned level = 0; level < caches.levels_.size(); ++level) {
        touch_level(level);
        if (level + 1 < caches.levels_.size()) a.jnz(found, far);
        a.mov(eax, std::max(caches.levels_[level].second, least));
        a.cmovz(r9d, eax);
    }
    a.L(found);
    if (overrides) overriding(rax), a.inc(eax), a.maximum(r9, rax);

    a.mov(thread(at_.window), FrontEnd::nowhere);
    a.add(r9, thread(at_.predicted));
    a.mov(thread(at_.predicted), r9);
    a.mov(rax, thread(at_.fetched));
    a.add(rax, fine(1) - 1);
    a.shr(rax, fraction_bits);
    if (front_end_.decoded_branch_cycles_ > 1) {
        a.movzx(ecx, thread(at_.decoding));
        a.imul(ecx, ecx, static_cast<int>(front_end_.decoded_branch_cycles_ - 1));
        a.add(rax, rcx);
    }
    a.maximum(rax, r9);
    a.shl(rax, fraction_bits);
    a.mov(thread(at_.fetched), rax);
}

// The twin of RecentSet::touch(). It clears the zero flag if the branch was there.
void BranchCode::touch_level(unsigned level) {
    const RegExp place = r11 + offset<Routine>(&Routine::site) + offset<Site>(&Site::levels) +
                         level * sizeof(RecentSet::Place);
    a.movzx(esi, word[place + offsetof(RecentSet::Place, set)]);
    a.mov(rdi, thread(frame_.tables.btb_levels[level]));
    a.movd(xmm1, ptr[place + offsetof(RecentSet::Place, tag)]);
    a.movq(xmm0, ptr[rdi + rsi * 8]);
    a.pshuflw(xmm2, xmm1, 0);
    a.pcmpeqw(xmm2, xmm0);
    a.movq(rax, xmm2);
    // The ways up to the one that matches move down, and all do if none matches.
    a.lea(rcx, ptr[rax - 1]);
    a.or_(rcx, rax);
    a.movq(rdx, xmm0);
    a.mov(r8, rdx);
    a.shl(r8, 16);
    a.or_(r8w, ptr[place + offsetof(RecentSet::Place, tag)]);
    a.xor_(r8, rdx);
    a.and_(r8, rcx);
    a.xor_(rdx, r8);
    a.mov(ptr[rdi + rsi * 8], rdx);
    a.test(rax, rax);
}

void BranchCode::take_slowly(Frame& frame, Cycle overriding) {
    const Routine& routine = *frame.routine;
    frame.pipeline.front_end.take_branch({routine.branch, routine.site.page + routine.last_byte, 0},
                                         false, overriding);
}

} // namespace wp::jit
