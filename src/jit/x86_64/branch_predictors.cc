// The generated twins of the predictors' usual cases.

#include "cpu/wrong_path.hh"
#include "jit/x86_64/branch_code.hh"

namespace wp::jit {

using pred::DirectionPredictor;
using pred::Entry;
using pred::History;
using Site = Routine::Site;
constexpr auto far = Assembler::T_NEAR;

// Works out where the predictors keep the running routine's branch.
void BranchCode::place_branch(Frame& frame) {
    const Routine& routine = *frame.routine;
    const pred::CorePredictor& tables = frame.core.predictor;
    Site& site = frame.routine->site;
    site.page = frame.cpu.regs[x86::CodePage];
    const VirtAddr pc = site.page + routine.last_byte;
    const VirtAddr target =
        x86::is_direct(routine.branch) ? site.page + static_cast<u64>(routine.target) : 0;

    const pred::Key key = tables.btb_key_(pc);
    const bool is_far = (target ^ pc) & ~tables.target_mask_;
    site.btb_key = tables.btb_.full(key);
    site.btb_set = tables.btb_.entries_.first_of(key.index);
    site.btb_target = is_far ? target : target & tables.target_mask_;
    site.btb_kind = shape_of({.state = Entry::State::Valid,
                              .far = is_far,
                              .kind_number = static_cast<u8>(routine.branch)});

    const u64 address = static_cast<u32>(pc);
    site.base = static_cast<u32>(address & (tables.direction_.base_.size() - 1));
    site.seed = (address & tables.direction_.address_mask_) * History::seed_mixer;
    site.footprint = tables.footprint_(pc, target);
    RecentSet::Place* place = site.levels;
    for (const auto& [level, cycles] : frame.core.fetch_caches.levels_)
        *place++ = level.place_of(pc);
}

// False if a policy or a design sees the training. It may charge for it, or throw, and no exception
// can pass through generated code.
bool BranchCode::catch_up(Frame& frame) {
    if (frame.core.predictor.sees_training_) return false;
    frame.predictor.catch_up(frame.pipeline.front_end.now());
    return true;
}

// What ThreadPredictor::learn() does for a direction that was right, but not settled. It is false
// for the same reason as catch_up().
bool BranchCode::teach(Frame& frame, VirtAddr next) {
    pred::CorePredictor& tables = frame.core.predictor;
    if (tables.sees_training_) return false;
    const VirtAddr pc = next - 1, target = frame.cpu.regs.rip;
    if (frame.routine->pace == Pace::Warming) {
        DirectionPredictor::Ticket ticket;
        tables.direction_.fill_in(ticket, static_cast<u32>(pc), frame.hashes);
        tables.direction_.train(ticket, target != next);
    } else {
        pred::ThreadPredictor& predictor = frame.predictor;
        auto& update = predictor.queue({Kind::Conditional, pc, 0}, target, frame.completed,
                                       predictor.mask_of(pred::Structure::Direction));
        tables.direction_.fill_in(update.ticket, static_cast<u32>(pc), frame.hashes);
    }
    return true;
}

Entry* BranchCode::push(Frame& frame) { return &frame.predictor.rsb_.push(true); }

// All that the Speculator does before it asks the predictor.
void BranchCode::prepare(Kind kind, Label& refused) {
    a.test(core(tables_.watched_kinds_), 1U << static_cast<unsigned>(kind));
    a.jnz(refused, far);
    if (warming()) {
        a.cmp(thread(predictor_.next_due_), -1);
        a.jne(refused, far);
    } else if (transient()) {
        a.mov(rax, thread(at_.fetched));
        a.cmp(rax, thread(frame_.until));
        a.jae(refused, far);
    } else {
        a.cmp(rax, thread(frame_.speculator.next_disturbance()));
        a.jae(refused, far);
        a.mov(rax, thread(at_.fetched));
        a.shr(rax, fraction_bits);
        a.cmp(rax, thread(predictor_.next_due_));
        a.detour_if(If::NotBelow, [this, &refused] {
            call_model(catch_up, {rdi, r11});
            a.test(al, al);
            a.jz(refused, far);
        });
    }
    a.mov(rax, code_page());
    a.add(rdi, rax);
    a.cmp(rax, site(&Site::page));
    a.detour_if(If::Unequal, [this] { call_model(place_branch, {rdi, r11}); });
}

// The twin of LruSets::find(), which first looks where the branch was. RSI gets the slot.
void BranchCode::find_in_btb(Label& absent) {
    using Entries = decltype(tables_.btb_.entries_);
    const Address key = ptr[rsi + offset<Entries::Slot>(&Entries::Slot::key)];
    a.mov(esi, site(&Site::btb_slot));
    a.add(rsi, thread(frame_.tables.btb));
    a.mov(r8, site(&Site::btb_key));
    a.cmp(r8, key);
    a.detour_if(If::Unequal, [this, &absent, key] {
        Label again, found;
        a.mov(edx, site(&Site::btb_set));
        a.mov(rax, thread(frame_.tables.btb_digests));
        a.movdqu(xmm0, ptr[rax + rdx]);
        a.mov(rax, Entries::digest_mixer);
        a.imul(rax, r8);
        a.shr(rax, 56);
        a.imul(eax, eax, 0x01010101);
        a.movd(xmm1, eax);
        a.pshufd(xmm1, xmm1, 0);
        a.pcmpeqb(xmm0, xmm1);
        a.pmovmskb(ecx, xmm0);
        a.mov(site(&Site::btb_slot), 0);
        a.and_(ecx, static_cast<u32>(tables_.btb_.entries_.way_mask_));
        a.L(again);
        a.jz(absent, far);
        a.tzcnt(eax, ecx);
        a.add(eax, edx);
        a.imul(eax, eax, sizeof(Entries::Slot));
        a.mov(rsi, thread(frame_.tables.btb));
        a.add(rsi, rax);
        a.cmp(r8, key);
        a.je(found);
        a.lea(eax, ptr[rcx - 1]);
        a.and_(ecx, eax);
        a.jmp(again);
        a.L(found);
        a.mov(site(&Site::btb_slot), eax);
    });
}

// The twin of History::hash(), into RAX. It uses RDX.
void BranchCode::hash_history(const History::Window& window) {
    const pred::HistoryBits& words = predictor_.history_.words_;
    a.mov(rax, thread(words[window.last_word]));
    if (~window.mask) a.and_(rax, a.constant(window.mask));
    for (unsigned n = window.last_word; n > 0; --n) {
        a.imul(rax, a.constant(History::word_mixer));
        a.rol(rax, 32);
        if (n == 1 && ~window.first_mask) {
            a.mov(rdx, thread(words[0]));
            a.and_(rdx, a.constant(window.first_mask));
            a.add(rax, rdx);
        } else {
            a.add(rax, thread(words[n - 1]));
        }
    }
    a.xor_(rax, site(&Site::seed));
    a.mul(a.constant(History::last_mixer));
    a.xor_(rax, rdx);
}

// The twin of DirectionPredictor::predict(). R10 gets the Guess. Two tables' sets are compared at
// once, the longer history first, and R8 collects two bits for each way that matches.
void BranchCode::guess_direction() {
    const DirectionPredictor& direction = tables_.direction_;
    using Way = DirectionPredictor::Way;
    constexpr Way compared = DirectionPredictor::useful - 1;
    constexpr unsigned set_bytes = DirectionPredictor::ways * sizeof(Way);
    constexpr u64 present = DirectionPredictor::present * 0x0001000100010001;
    static_assert(sizeof frame_.spilled >= DirectionPredictor::max_tables * set_bytes);
    const auto find_set = [&](unsigned table, const Xbyak::Xmm& hash) {
        hash_history(direction.windows_[table]);
        a.mov(thread(frame_.hashes[table]), rax);
        a.movq(hash, rax);
        a.shr(eax, 16);
        a.and_(eax, direction.sets_ - 1);
        return ptr[r9 + rax * set_bytes + std::size_t{table} * direction.sets_ * set_bytes];
    };
    a.mov(r9, thread(frame_.tables.tagged));
    a.pxor(xmm2, xmm2);
    if (direction.tables_ == 0) a.xor_(r8d, r8d);
    for (unsigned pair = 0; 2 * pair < direction.tables_; ++pair) {
        const unsigned longer = direction.tables_ - 1 - 2 * pair;
        a.movq(xmm0, find_set(longer, xmm1));
        if (longer > 0) {
            a.movhps(xmm0, find_set(longer - 1, xmm3));
            a.punpcklqdq(xmm1, xmm3);
            a.pshufhw(xmm1, xmm1, 0xff);
        }
        a.pshuflw(xmm1, xmm1, 0xff);
        a.por(xmm1, a.constant(std::array{present, present}));
        a.movdqa(thread(frame_.spilled[pair]), xmm0);
        a.pxor(xmm0, xmm1);
        a.psllw(xmm0, 16 - std::bit_width(compared));
        a.pcmpeqw(xmm0, xmm2);
        a.pmovmskb(pair == 0 ? r8d : eax, xmm0);
        if (pair > 0) a.shl(rax, static_cast<int>(16 * pair)), a.or_(r8, rax);
    }
    a.mov(eax, site(&Site::base));
    a.add(rax, thread(frame_.tables.base));
    a.movzx(r10d, byte[rax]);
    a.xor_(eax, eax);
    a.tzcnt(rax, r8);
    a.movzx(eax, word[thread.of(frame_.spilled) + rax]);
    a.test(r8, r8);
    a.cmovz(ax, core(direction.dressed_[0], r10 * 2));
    a.shr(eax, std::bit_width(compared));
    a.shl(r10d, std::countr_zero(sizeof direction.guesses_[0]));
    a.lea(eax, ptr[r10 + rax * sizeof(DirectionPredictor::Guess)]);
    a.mov(r10d, core(direction.guesses_[0][0], rax));
}

// For a return that the RSB has right. RSI is kept.
void BranchCode::predict_return(Label& refused) {
    const pred::Rsb& rsb = predictor_.rsb_;
    a.mov(ecx, thread(rsb.count_));
    a.sub(ecx, 1);
    rsb.underflow == pred::Rsb::Underflow::Wrap ? a.adc(ecx, 0) : a.jb(refused, far);
    a.mov(edx, thread(rsb.top_));
    a.imul(edi, edx, sizeof(Entry));
    a.add(rdi, thread(frame_.tables.rsb));
    a.cmp(byte[rdi + offsetof(Entry, state)], static_cast<u8>(Entry::State::Valid));
    a.jne(refused, far);
    a.mov(rax, ptr[rdi + offsetof(Entry, target)]);
    if (only_fetches())
        a.mov(thread(frame_.cpu.regs.rip), rax);
    else
        a.cmp(rax, thread(frame_.cpu.regs.rip)), a.jne(refused, far);
    a.mov(thread(rsb.count_), ecx);
    a.mov(eax, rsb.size() - 1);
    a.sub(edx, 1);
    a.cmovb(edx, eax);
    a.mov(thread(rsb.top_), edx);
    a.inc(thread(predictor_.rsb_pops_.value()));
}

void BranchCode::push_return() {
    constexpr std::size_t trainer = offsetof(Entry, target) + 8;
    const RegExp model = thread.of(&frame_.return_entry);
    const pred::Rsb& rsb = predictor_.rsb_;
    if (transient() && rsb.repair_ == pred::Rsb::Repair::Full) {
        call_model(push, {rdi, r11});
    } else {
        a.cmp(thread(rsb.count_), rsb.size());
        a.adc(thread(rsb.count_), 0);
        a.mov(eax, thread(rsb.top_));
        a.inc(eax);
        a.xor_(ecx, ecx);
        a.cmp(eax, rsb.size());
        a.cmove(eax, ecx);
        a.mov(thread(rsb.top_), eax);
        a.imul(eax, eax, sizeof(Entry));
        a.add(rax, thread(frame_.tables.rsb));
    }
    for (const std::size_t part : {std::size_t{0}, offsetof(Entry, address_space)}) {
        a.mov(rcx, ptr[model + part]);
        a.mov(ptr[rax + part], rcx);
    }
    a.lea(rcx, ptr[rdi - 1]);
    a.mov(ptr[rax + offsetof(Entry, target)], rdi);
    a.and_(rcx, a.constant(low_bits(62)));
    a.or_(rcx, ptr[model + trainer]);
    a.mov(ptr[rax + trainer], rcx);
    a.inc(thread(predictor_.rsb_pushes_.value()));
}

// The twins of History::record_taken() and shift_in().
void BranchCode::record_taken(Kind kind) {
    const History& history = predictor_.history_;
    a.mov(edx, site(&Site::footprint));
    if (kind == Kind::Return) {
        a.movzx(eax, byte[thread.of(&frame_.cpu.regs.rip)]);
        a.xor_(dx, core(tables_.footprint_.tables_[3][0], rax * 2));
    }
    if (!history.has_directions()) return shift_in(0, 2);
    a.mov(rax, thread(history.words_[0]));
    a.and_(rax, a.constant(history.path_mask_));
    a.mov(ecx, edx);
    a.and_(ecx, 3);
    a.shl(ecx, 16);
    a.lea(rax, ptr[rcx + rax * 4]);
    a.and_(rax, a.constant(history.path_mask_));
    a.or_(rax, rdx);
    a.mov(thread(history.words_[0]), rax);
    if (kind == Kind::Conditional) a.mov(edx, 1), shift_in(1, 1);
}

// RDX has the new bits.
void BranchCode::shift_in(unsigned first, unsigned count) {
    const History& history = predictor_.history_;
    const unsigned last = std::max(first, history.last_word_);
    for (unsigned n = first; n <= last; ++n) {
        a.mov(rax, thread(history.words_[n]));
        a.lea(rcx, ptr[rax * (1 << count)]);
        a.xor_(rcx, n == first ? rdx : rsi);
        a.mov(thread(history.words_[n]), rcx);
        if (n < last) a.mov(rsi, rax), a.shr(rsi, static_cast<int>(64 - count));
    }
}

} // namespace wp::jit
