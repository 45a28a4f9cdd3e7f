// What loads and stores have in common. In their subroutines RDI points at the effect, and R8 has
// its physical address.

#include "jit/x86_64/access_code.hh"

namespace wp::jit {

using x86::Effect;

void AccessCode::add_traits(const Step& step) {
    a.or_(rsi, a.constant(std::bit_cast<u64>(Access{{}, step})));
}

void AccessCode::load(const Step& step) {
    add_traits(step);
    a.call_shared<&AccessCode::write_load>(this, (step.flags & Step::Floats) != 0);
}

void AccessCode::store(const Step& step) {
    add_traits(step);
    a.call_shared<&AccessCode::write_store>(
        this, StoreKind{memory_.address_ports(step), step.flags & Step::Floats});
}

void AccessCode::warm(Effect::Kind kind) { a.call_shared<&AccessCode::write_warming>(this, kind); }

void AccessCode::write_warming(Effect::Kind kind) {
    Label slowly;
    a.mov(rdi, r15);
    a.add(r15, sizeof(Effect));
    a.mov(r8, ptr[rdi + offsetof(Effect, physical)]);
    a.mov(rdx, r12);
    translate(rdx, r9, LoadStoreUnit::use_of(kind));
    find_line(slowly);
    if (kind == Effect::Load) {
        a.lea(rax, ptr[rdx + l1d_.latency]);
        a.cmp(rax, ptr[r10 + offset<LineSlot>(&LineSlot::arrives)]);
        a.jb(slowly);
    } else {
        a.cmp(byte[r10 + offset<LineSlot>(&LineSlot::exclusive)], 0);
        a.je(slowly);
    }
    a.cmp(byte[r10 + offset<LineSlot>(&LineSlot::prefetched)], 0);
    a.jne(slowly);
    use_line();
    if (kind == Effect::Store) a.mov(byte[r10 + offset<LineSlot>(&LineSlot::dirty)], 1);
    a.ret();
    a.L(slowly);
    a.mov(rsi, r8);
    kind == Effect::Load ? call_model(load_slowly) : call_model(own_slowly);
    a.ret();
}

// RAX gets the physical address of the last byte, and R9 the bits in which the two differ.
void AccessCode::find_effect() {
    a.mov(rdi, thread(frame_.effects));
    a.add(thread(frame_.effects), sizeof(Effect));
    a.mov(r8, ptr[rdi + offsetof(Effect, physical)]);
    a.movzx(eax, byte[rdi + offsetof(Effect, bytes)]);
    a.lea(eax, ptr[r8 + rax - 1]);
    a.mov(r9d, eax);
    a.xor_(r9d, r8d);
}

// As an index from the first, to be scaled by 2.
void AccessCode::find_word(const Reg64& word, const Reg64& physical) {
    static_assert(sizeof(Word) == 2 * 8);
    a.mov(word.cvt32(), physical.cvt32());
    a.and_(word.cvt32(), page_mask & ~7);
}

// Turns the number of a store into the address of its entry in the queue.
void AccessCode::find_store(const Reg64& number) {
    a.and_(number.cvt32(), memory_.mask_);
    a.shl(number.cvt32(), std::countr_zero(sizeof(Store)));
    a.add(number, thread(frame_.tables.stores));
}

void AccessCode::pc_into(const Reg64& to) {
    a.mov(to.cvt32(), esi);
    a.shr(to.cvt32(), 8 * offsetof(Whereabouts, end));
    a.add(to, code_page());
}

// The twin of Translator::data(), on the cycle in `time`. It uses RAX.
void AccessCode::translate(const Reg64& time, const Reg64& spare, Tlb::Use purpose) {
    const Tlb& dtlb = frame_.core.dtlb;
    using Slot = decltype(dtlb.entries_)::Slot;
    const std::size_t key = offset<Slot>(&Slot::key);
    const Translator& translator = frame_.pipeline.translator;
    a.mov(rax, ptr[rdi + offsetof(Effect, address)]);
    a.sar(rax, page_bits);
    hinted(spare, dtlb.entries_, rax);
    a.xor_(rax, thread(translator.local_key_));
    a.cmp(rax, ptr[spare + key]);
    const std::size_t elsewhere = a.open_jump(If::Unequal);
    const u8* const found = a.getCurr();
    a.cmp(time, ptr[spare + offset<Slot>(&Slot::arrives)]);
    const std::size_t early = a.open_jump(If::Below);
    use(dtlb.entries_.uses_, spare + offset<Slot>(&Slot::used));
    a.inc(core(dtlb.accesses(purpose)));

    a.detour_from(elsewhere, [=, this, &translator] {
        // Most of the kernel's data is in large global pages.
        a.mov(rax, ptr[rdi + offsetof(Effect, address)]);
        a.sar(rax, Tlb::large_page_bits);
        a.xor_(rax, thread(translator.kernel_key_));
        a.cmp(rax, ptr[spare + key]);
        a.jump_if(If::Equal, found);
        a.land(early);
        call_model(translate_slowly, {rcx, rdx, rsi, rdi, r8, r10, r11}, [&] {
            a.mov(rdx, time);
            a.mov(rsi, ptr[rdi + offsetof(Effect, address)]);
            a.mov(ecx, static_cast<u32>(purpose));
        });
        a.mov(time, rax);
    });
}

// R10 gets the line's slot. It uses RAX.
void AccessCode::find_line(Label& absent) {
    a.mov(rax, r8);
    a.shr(rax, line_bits);
    hinted(r10, l1d_.lines_, rax);
    a.cmp(rax, ptr[r10 + offset<LineSlot>(&LineSlot::key)]);
    a.jne(absent, Assembler::T_NEAR);
}

void AccessCode::use_line() {
    use(l1d_.lines_.uses_, r10 + offset<LineSlot>(&LineSlot::used));
    a.inc(core(l1d_.accesses.value()));
}

} // namespace wp::jit
