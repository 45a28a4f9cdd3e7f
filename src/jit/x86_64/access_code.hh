#pragma once

#include "jit/x86_64/timing_code.hh"

namespace wp::jit {

// The generated twin of the LoadStoreUnit, for accesses to memory within a line. A load that the
// youngest store to its word does not simply contain is left to the C++.
class AccessCode : public TimingCode {
public:
    using TimingCode::TimingCode;

    // These take the next of Frame::effects, and a Whereabouts in ESI. RCX has when the address is
    // ready. This one takes the earliest cycle in RDX. It leaves the value's cycle in RAX, and in
    // RDX the cycle that frees its scheduler. After it has passed a store, they have all ones and
    // its index.
    void load(const Step& step);
    // This one takes the data's cycle in RDX, leaves that of issue there, and commits the store.
    void store(const Step& step);
    // The twin of LoadStoreUnit::room(). It holds R12 back, and uses RAX.
    void wait_for_room();
    // The twin of LoadStoreUnit::touch(), while warming.
    void warm(x86::Effect::Kind kind);

private:
    using Store = LoadStoreUnit::Store;
    using Word = LoadStoreUnit::Word;
    using LineSlot = Cache::Lines::Slot;

    // What a subroutine has to know of an access, in RSI.
    struct Access {
        Whereabouts where;
        LoadStoreUnit::Traits traits;
    };
    struct StoreKind {
        u32 address_ports;
        int floats; // with no padding, since its bytes are compared
    };
    struct Pair {
        u64 first;
        Cycle issued;
    };

    void add_traits(const Step& step);
    void find_effect();
    void find_word(const Reg64& word, const Reg64& physical);
    void find_store(const Reg64& number);
    void translate(const Reg64& time, const Reg64& spare, Tlb::Use purpose);
    void find_line(Label& absent);
    void use_line();
    void pc_into(const Reg64& to);

    void write_load(bool floats);
    void find_youngest_word(Label& slowly);
    void check_addresses(bool has_older, Label& slowly);
    void issue_load(bool floats, Label& late, Label& untranslated);
    void read_cache();
    void return_loaded();

    void write_store(const StoreKind& kind);
    void keep_more_replaced();
    void fill_in_store();
    void commit(Label& slowly, Label& owned);
    void mark_words();

    void write_warming(x86::Effect::Kind kind);

    // See access_calls.cc.
    static LoadStoreUnit::Request request(const Frame& frame, Access access, Cycle earliest,
                                          Cycle address_ready);
    template <bool Transient>
    static Pair loaded(Frame& frame, Access access, const LoadStoreUnit::Loaded& loaded);
    template <bool Transient>
    static Pair time_load(Frame& frame, Access access, Cycle earliest, Cycle address_ready);
    template <bool Transient>
    static Pair finish_load(Frame& frame, Access access, Cycle issued, Cycle translated);
    template <bool Transient>
    static Pair time_store(Frame& frame, Access access, Cycle data_ready, Cycle address_ready,
                           Fine retired);
    static Cycle translate_slowly(Frame& frame, VirtAddr address, Cycle issued, Tlb::Use use);
    static void load_slowly(Frame& frame, PhysAddr address, Cycle asked);
    static Cycle own_slowly(Frame& frame, PhysAddr address, Cycle asked);

    const LoadStoreUnit& memory_ = frame_.pipeline.memory;
    const Cache& l1d_ = frame_.core.caches.l1d_;
};

} // namespace wp::jit
