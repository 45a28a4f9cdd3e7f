// The twin of LoadStoreUnit::store() and commit_next(). R11 points at the store's entry.

#include "jit/x86_64/access_code.hh"

namespace wp::jit {

using x86::Effect;
constexpr auto far = Assembler::T_NEAR;

void AccessCode::wait_for_room() {
    a.mov(eax, thread(memory_.at_.next));
    a.sub(eax, memory_.capacity_[0]);
    find_store(rax);
    a.imul(rax, qword[rax + offsetof(Store, committed)], fine(1));
    a.maximum(r12, rax);
}

void AccessCode::write_store(const StoreKind& kind) {
    Label slowly, unowned, owned, untranslated;
    // On a wrong path, what is not ready before the squash never issues.
    const auto issue = [&](const Reg64& time, u32 ports) {
        std::size_t late = 0;
        if (transient()) a.cmp(time, r13), late = a.open_jump(If::NotBelow);
        if (ports) book(time, ports, r10, rax, r9), a.dec(time);
        if (transient()) a.detour_from(late, [this, time] { a.mov(time, never); });
    };

    find_effect();
    a.cmp(r9d, static_cast<u32>(std::min(memory_.store_boundary_, line_size)));
    transient() && memory_.fetches_early_ ? a.jmp(slowly, far) : a.jae(slowly, far);
    if (kind.floats) keep_more_replaced();
    fill_in_store();
    a.lea(rsi, ptr[rcx + 1]);
    issue(rcx, kind.address_ports);
    if (transient()) a.cmp(rsi, r13), a.cmova(rsi, a.constant(never + 1));
    a.mov(ptr[r11 + offsetof(Store, address_known)], rsi);
    a.mov(rax, thread(memory_.at_.addresses_known));
    a.maximum(rax, rsi);
    a.mov(thread(memory_.at_.addresses_known), rax);

    // RSI gets the cycle of the translation, and RDX that of the later issue.
    a.mov(rsi, rcx);
    if (transient()) a.cmp(rsi, r13), a.jae(untranslated, far);
    translate(rsi, r9, Tlb::Use::StoreOrFetch);
    a.L(untranslated);
    issue(rdx, memory_.store_ports_);
    if (!transient()) {
        a.mov(rax, rsi);
        a.maximum(rax, rdx);
        a.inc(rax);
        a.shl(rax, fraction_bits);
        a.maximum(r13, rax);
    }
    a.maximum(rdx, rcx);
    if (transient())
        a.mov(rcx, never), a.mov(ptr[r11 + offsetof(Store, committed)], rcx);
    else
        commit(unowned, owned);
    mark_words();
    a.ret();

    a.L(slowly);
    if (transient()) return call_model(time_store<true>), a.ret(), a.place_asides();
    a.lea(r8, ptr[r13 + fine(1)]);
    call_model(time_store<false>);
    a.lea(r13, ptr[rax - fine(1)]);
    a.ret();
    a.place_asides();
}

void AccessCode::keep_more_replaced() {
    constexpr unsigned kept = sizeof(Store::replaced);
    a.cmp(byte[rdi + offsetof(Effect, bytes)], kept);
    a.detour_if(If::Above, [this] {
        a.mov(r11d, thread(memory_.at_.next));
        a.and_(r11d, memory_.mask_);
        a.shl(r11d, std::countr_zero(sizeof(LoadStoreUnit::MoreReplaced)));
        a.add(r11, thread(frame_.tables.more_replaced));
        a.movups(xmm0, ptr[rdi + offsetof(Effect, replaced) + kept]);
        a.movups(ptr[r11], xmm0);
    });
}

// With all that does not depend on its issue.
void AccessCode::fill_in_store() {
    a.mov(r11d, thread(memory_.at_.next));
    find_store(r11);
    a.mov(ptr[r11 + offsetof(Store, physical)], r8);
    a.mov(ptr[r11 + offsetof(Store, data_ready)], rdx);
    for (const unsigned half : {0, 8}) {
        a.mov(rax, ptr[rdi + offsetof(Effect, replaced) + half]);
        a.mov(ptr[r11 + offsetof(Store, replaced) + half], rax);
    }
    pc_into(rax);
    a.mov(ptr[r11 + offsetof(Store, pc)], eax);
    a.movzx(eax, byte[rdi + offsetof(Effect, bytes)]);
    a.mov(ptr[r11 + offsetof(Store, bytes)], al);
    a.mov(qword[r11 + offsetof(Store, target)], 0);
    static_assert(offsetof(Store, target) + 8 == sizeof(Store) && offsetof(Access, traits) == 4);
    a.shr(rsi, 32);
    a.test(esi, Step::Floats);
    a.setnz(byte[r11 + offsetof(Store, floats)]);
    a.shr(esi, 8 * offsetof(LoadStoreUnit::Traits, base));
    a.mov(ptr[r11 + offsetof(Store, base)], sil);
}

// RSI has the cycle of the translation. RCX gets that of the commit.
void AccessCode::commit(Label& slowly, Label& owned) {
    a.lea(rcx, ptr[r13 + fine(1)]);
    a.shr(rcx, fraction_bits);
    if (memory_.fetches_early_) {
        // The store's entry has room for so long a translation.
        a.mov(rax, ptr[r11 + offsetof(Store, address_known)]);
        a.add(rax, 0xffff - 1);
        a.cmp(rsi, rax);
        a.cmova(rsi, rax);
    } else {
        a.mov(rsi, rcx);
    }
    find_line(slowly);
    a.cmp(byte[r10 + offset<LineSlot>(&LineSlot::exclusive)], 0);
    a.je(slowly, far);
    a.cmp(byte[r10 + offset<LineSlot>(&LineSlot::prefetched)], 0);
    a.jne(slowly, far);
    use_line();
    a.mov(byte[r10 + offset<LineSlot>(&LineSlot::dirty)], 1);
    a.mov(rsi, ptr[r10 + offset<LineSlot>(&LineSlot::arrives)]);
    a.L(owned);
    a.maximum(rcx, rsi);
    a.inc(rcx);
    a.shl(rcx, fraction_bits);

    a.mov(eax, fine(1));
    if (memory_.commit_step_ != fine(1)) {
        a.mov(esi, thread(memory_.at_.next));
        a.dec(esi);
        find_store(rsi);
        a.mov(rsi, ptr[rsi + offsetof(Store, physical)]);
        a.xor_(rsi, r8);
        a.cmp(rsi, static_cast<u32>(memory_.store_boundary_));
        a.cmovb(rax, a.constant(memory_.commit_step_));
    }
    a.add(rax, thread(memory_.committed_));
    a.maximum(rcx, rax);
    a.mov(thread(memory_.committed_), rcx);
    a.add(rcx, fine(1) - 1);
    a.shr(rcx, fraction_bits);
    a.mov(ptr[r11 + offsetof(Store, committed)], rcx);
    a.inc(thread(memory_.uncommitted_));

    a.aside([this, &slowly, &owned] {
        a.L(slowly);
        call_model(own_slowly, {rcx, rdx, rdi, r8, r11}, [&] { a.mov(rdx, rsi), a.mov(rsi, r8); });
        a.mov(rsi, rax);
        a.jmp(owned, far);
    });
}

void AccessCode::mark_words() {
    const Word& word = memory_.words_[0];
    const auto mark = [this, &word] {
        a.mov(thread(word.youngest, r10 * 2), esi);
        if (transient()) a.mov(rcx, r13), a.maximum(rcx, thread(word.queued_until, r10 * 2));
        a.mov(thread(word.queued_until, r10 * 2), rcx);
    };
    a.mov(esi, thread(memory_.at_.next));
    a.inc(thread(memory_.at_.next));
    a.movzx(eax, byte[rdi + offsetof(Effect, bytes)]);
    a.and_(r8d, page_mask);
    a.add(eax, r8d);
    find_word(r10, r8);
    const u8* const again = a.getCurr();
    mark();
    a.add(r10d, 8);
    a.cmp(r10d, eax);
    a.jump_if(If::Below, again);
}

} // namespace wp::jit
