// What loads and stores have in common. In their subroutines RDI points at the effect, and R8 has
// its physical address.

#include "jit/x86_64/access_code.hh"

namespace wp::jit {

using x86::Effect;

void AccessCode::write_subroutines() {
    for (const bool floats : {false, true}) {
        loads_[floats] = a.entry();
        write_load(floats);
    }
    for (const u16 flags :
         {u16{0}, u16{Step::Indexed}, u16{Step::Modifies}, u16{Step::Indexed | Step::Modifies}}) {
        const u32 ports = memory_.address_ports(Step{.flags = flags});
        if (stores_.try_emplace(ports, a.entry()).second) write_store(ports);
    }
}

void AccessCode::describe(const Step& step, unsigned effect) {
    a.mov(rsi,
          std::bit_cast<u64>(Access{static_cast<u16>(effect * sizeof(Effect)), step.end, step}));
}

void AccessCode::load(const Step& step, unsigned effect) {
    describe(step, effect);
    a.call(loads_[(step.flags & Step::Floats) != 0]);
}

void AccessCode::store(const Step& step, unsigned effect) {
    describe(step, effect);
    a.call(stores_.at(memory_.address_ports(step)));
}

// RAX gets the physical address of the last byte, and R9 the bits in which the two differ.
void AccessCode::find_effect() {
    a.movzx(edi, si);
    a.add(rdi, thread(frame_.effects));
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

void AccessCode::pc_into(const Reg64& to) {
    a.mov(to.cvt32(), esi);
    a.shr(to.cvt32(), 8 * offsetof(Access, end));
    a.add(to, code_page());
}

// The twin of Translator::data(), on the cycle in `time`. It uses RAX.
void AccessCode::translate(const Reg64& time, const Reg64& spare) {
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
    a.inc(core(dtlb.accesses_.value()));

    a.detour_from(elsewhere, [=, this, &translator] {
        // Most of the kernel's data is in large global pages.
        a.mov(rax, ptr[rdi + offsetof(Effect, address)]);
        a.sar(rax, Tlb::large_page_bits);
        a.xor_(rax, thread(translator.kernel_key_));
        a.cmp(rax, ptr[spare + key]);
        a.jump_if(If::Equal, found);
        a.land(early);
        keeping_registers(time, [&] {
            a.mov(rdx, time);
            a.mov(rsi, ptr[rdi + offsetof(Effect, address)]);
            call_with_frame(translate_slowly);
        });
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
