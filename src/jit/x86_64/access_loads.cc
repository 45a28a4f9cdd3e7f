// The twin of LoadStoreUnit::load(). RCX goes from the cycle at which the load can start to the one
// at which it has its translation, and R11 points at the store that it meets.

#include "jit/x86_64/access_code.hh"

namespace wp::jit {

using x86::Effect;
constexpr auto far = Assembler::T_NEAR;

void AccessCode::write_load(bool floats) {
    Label among_stores, alone, reads, slowly, late, untranslated;
    find_effect();
    a.maximum(rcx, thread(memory_.at_.loads_from));
    if (transient()) {
        const Witness& witness = frame_.pipeline.witness_;
        a.point(r10, &witness);
        const Base of_witness{r10, &witness};
        a.mov(r11, r8);
        a.sub(r11, of_witness(witness.start_));
        a.cmp(r11, of_witness(witness.bytes_));
        a.jb(slowly, far);
    }
    find_youngest_word(slowly);
    a.cmp(rdx, thread(memory_.words_[0].queued_until, r10 * 2));
    a.jb(among_stores, far);
    a.L(alone);
    check_addresses(false, slowly);
    issue_load(floats, late, untranslated);
    a.L(reads);
    read_cache();

    a.L(among_stores);
    if (!memory_.renamed_stores_ && !memory_.forward_ports_) {
        a.mov(r11d, thread(memory_.words_[0].youngest, r10 * 2));
        a.mov(eax, thread(memory_.at_.next));
        a.sub(eax, r11d);
        a.dec(eax);
        a.cmp(eax, memory_.capacity_[0]);
        a.jae(slowly, far);
        find_store(r11);
        a.cmp(rdx, ptr[r11 + offsetof(Store, committed)]);
        a.jae(alone, far);
        // The load's offset in the store is at most the difference of their sizes.
        a.movzx(eax, byte[r11 + offsetof(Store, bytes)]);
        a.sub(al, ptr[rdi + offsetof(Effect, bytes)]);
        a.jb(slowly, far);
        a.mov(r9, r8);
        a.sub(r9, ptr[r11 + offsetof(Store, physical)]);
        a.cmp(r9, rax);
        a.ja(slowly, far);
        if (transient()) a.cmp(byte[r11 + offsetof(Store, passed)], 0), a.jne(slowly, far);
        // That its address is known in time has been checked, unless all are.
        check_addresses(true, slowly);
        issue_load(floats, late, untranslated);
        a.cmp(rcx, ptr[r11 + offsetof(Store, committed)]);
        a.jae(reads, far);

        a.inc(thread(memory_.forwarded_.value()));
        a.shr(rsi, 56);
        a.lea(rcx, ptr[rcx + rsi + l1d_.latency]);
        floats ? a.mov(eax, 1) : a.movzx(eax, byte[r11 + offsetof(Store, floats)]);
        a.imul(eax, eax, static_cast<int>(memory_.vector_forward_cycles_));
        a.add(rax, ptr[r11 + offsetof(Store, data_ready)]);
        a.add(rax, static_cast<u32>(memory_.forward_cycles_));
        a.maximum(rax, rcx);
        return_loaded();
    }

    a.L(slowly);
    call_model(transient() ? time_load<true> : time_load<false>);
    a.ret();
    if (transient()) {
        a.L(late);
        a.mov(rdx, never);
        a.L(untranslated);
        a.mov(rax, never);
        return_loaded();
    }
    a.place_asides();
}

// R10 gets the word that decides whether a store is in the way, as find_word() gives it.
void AccessCode::find_youngest_word(Label& slowly) {
    const Word& word = memory_.words_[0];
    find_word(r10, r8);
    a.cmp(r9d, 8);
    a.detour_if(If::NotBelow, [this, &slowly, &word] {
        Label first, last;
        a.cmp(r9d, line_size);
        a.jae(slowly, far);
        find_word(r9, rax);
        a.lea(eax, ptr[r10 + 8]);
        a.cmp(eax, r9d);
        a.jne(slowly, far);
        a.cmp(rdx, thread(word.queued_until, r9 * 2));
        a.jae(first);
        a.cmp(rdx, thread(word.queued_until, r10 * 2));
        a.jae(last);
        a.mov(eax, thread(word.youngest, r9 * 2));
        a.cmp(eax, thread(word.youngest, r10 * 2));
        a.jne(slowly, far);
        a.L(last);
        a.mov(r10d, r9d);
        a.L(first);
    });
}

// Where the address of an older store is not known yet, a load that the AliasPredictor has never
// heard of goes ahead.
void AccessCode::check_addresses(bool has_older, Label& slowly) {
    a.lea(r9, ptr[rcx + 1]);
    a.cmp(r9, thread(memory_.at_.addresses_known));
    a.detour_if(If::Below, [this, has_older, &slowly] {
        const x86::SystemState& system = frame_.cpu.system;
        const auto& loads = memory_.aliases_.loads_;
        using Slot = std::remove_cvref_t<decltype(loads)>::Slot;
        if (memory_.aliases_.kind == AliasPredictor::Kind::Never) a.jmp(slowly, far);
        if (has_older) a.cmp(r9, ptr[r11 + offsetof(Store, address_known)]), a.jb(slowly, far);
        a.test(thread(system.spec_ctrl), x86::spec_ctrl::ssbd);
        a.jnz(slowly, far);
        a.bt(thread(system.load_store_config), x86::older_ssbd_bit);
        a.jc(slowly, far);
        pc_into(rax);
        hinted(r9, loads, rax, thread);
        a.cmp(rax, ptr[r9 + offset<Slot>(&Slot::key)]);
        a.je(slowly, far);
    });
}

// RDX gets the cycle of issue.
void AccessCode::issue_load(bool floats, Label& late, Label& untranslated) {
    if (transient()) a.cmp(rcx, r13), a.jae(late, far);
    book(rcx, memory_.load_ports_[floats], rdx, rax, r9);
    a.dec(rcx);
    if (transient()) a.cmp(rcx, r13), a.jae(late, far);
    a.mov(rdx, rcx);
    translate(rcx, r9, Tlb::Use::Load);
    if (transient()) a.cmp(rcx, r13), a.jae(untranslated, far);
}

void AccessCode::read_cache() {
    Label slowly;
    find_line(slowly);
    a.lea(r9, ptr[rcx + l1d_.latency]);
    a.cmp(r9, ptr[r10 + offset<LineSlot>(&LineSlot::arrives)]);
    a.jb(slowly, far);
    a.cmp(byte[r10 + offset<LineSlot>(&LineSlot::prefetched)], 0);
    a.jne(slowly, far);
    use_line();
    static_assert(offsetof(Access, traits) + offsetof(LoadStoreUnit::Traits, load_delay) == 7);
    a.shr(rsi, 56);
    a.lea(rax, ptr[r9 + rsi]);
    return_loaded();
    a.L(slowly);
    call_model(transient() ? finish_load<true> : finish_load<false>);
    a.ret();
}

void AccessCode::return_loaded() {
    if (!transient() && memory_.renamed_stores_) a.mov(thread(frame_.loaded), rax);
    if (frame_.pipeline.lowering_.loads_wait_for_data()) {
        a.mov(rdx, rax);
        if (transient()) a.cmp(rdx, r13), a.cmovae(rdx, a.constant(never));
    }
    a.ret();
}

} // namespace wp::jit
