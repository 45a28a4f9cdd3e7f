// Loads and stores of those elements whose mask has its sign set. The others cannot fault.

#include "arch/x86/insts/handlers.hh"

namespace wp::x86 {

namespace {

// The chosen bytes, and the shortest run that has them all. It touches no page that they do not.
struct Choice {
    template <class Element> static Choice of(const Wide& mask, unsigned bytes) {
        u64 chosen = 0;
        for (unsigned n = 0; n < bytes / sizeof(Element); ++n)
            if (sign_of(mask.get<Element>(n)))
                chosen |= low_bits(sizeof(Element)) << n * sizeof(Element);
        const auto first = static_cast<unsigned>(chosen ? std::countr_zero(chosen) : 0);
        return {static_cast<u32>(chosen), first,
                static_cast<unsigned>(std::bit_width(chosen)) - first};
    }

    u32 chosen;
    unsigned first;
    unsigned length;
};

void store(General& x, VirtAddr address, const Wide& data, const Choice& choice) {
    if (!choice.chosen) return;
    x.cpu.mmu.write_masked(address + choice.first,
                           reinterpret_cast<const u8*>(&data) + choice.first, choice.length,
                           choice.chosen >> choice.first);
}

void store_bytes_at_rdi(General& x) {
    const VirtAddr address = x.regs[x.insn.segment] + (x.regs[Rdi] & x.address_mask());
    store(x, address, get<Wide>(x, 0), Choice::of<u8>(get<Wide>(x, 1), x.vector_bytes()));
}

template <class Element> void move(General& x) {
    const auto choice = Choice::of<Element>(x.ymm(x.insn.first_source()), 16 * x.lanes());
    if (x.in_memory(0)) return store(x, x.address(), get<Wide>(x, 1), choice);
    Wide loaded;
    if (choice.chosen)
        x.cpu.mmu.read_masked(x.address() + choice.first,
                              reinterpret_cast<u8*>(&loaded) + choice.first, choice.length);
    for (unsigned n = 0; n < sizeof loaded; ++n)
        if (!(choice.chosen >> n & 1)) loaded.set(n, u8{0});
    x.set(0, loaded);
}

// After a fault it starts again from its first element. Hardware keeps those that it has loaded.
template <class Index, class Element> void gather(General& x) {
    const unsigned target = x.insn.reg[0], masks = x.insn.reg[2];
    const auto indices = static_cast<unsigned>(x.insn.imm);
    if (target == masks || target == indices || masks == indices)
        x.cpu.raise(Vector::InvalidOpcode);
    Wide result;
    for (unsigned n = 0; n < x.lanes() * (16 / std::max(sizeof(Index), sizeof(Element))); ++n) {
        auto element = x.ymm(target).get<Element>(n);
        x.displaced = static_cast<u64>(i64{x.ymm(indices).get<Index>(n)}) << x.insn.scale;
        if (sign_of(x.ymm(masks).get<Element>(n)))
            x.cpu.mmu.read_masked(x.address(), &element, sizeof element);
        result.set(n, element);
    }
    x.set_ymm(target, result);
    x.set_ymm(masks, {});
}

template <class Index, class Element> Handler gathering(const Shape& shape) {
    return shape.index_bytes ? plain_vector<gather<Index, Element>>(shape) : nullptr;
}

using namespace implicit;
using namespace trait;

constexpr Row rows[] = {
    {"maskmovq", plain_vector<store_bytes_at_rdi>, "rr", 0, rdi, NoVex | Pushes | ComputesAddress},
    {"maskmovdqu", plain_vector<store_bytes_at_rdi>, "rr", 0, rdi, Pushes | ComputesAddress},
    {"vpmaskmovd,vmaskmovps", plain_vector<move<u32>>, "wrr", 0, 0, ComputesAddress},
    {"vpmaskmovq,vmaskmovpd", plain_vector<move<u64>>, "wrr", 0, 0, ComputesAddress},
    {"vpgatherdd,vgatherdps", gathering<i32, u32>, "mrm", 0, 0, ComputesAddress},
    {"vpgatherdq,vgatherdpd", gathering<i32, u64>, "mrm", 0, 0, ComputesAddress},
    {"vpgatherqd,vgatherqps", gathering<i64, u32>, "mrm", 0, 0, ComputesAddress},
    {"vpgatherqq,vgatherqpd", gathering<i64, u64>, "mrm", 0, 0, ComputesAddress},
};

} // namespace

std::span<const Row> vector_masked_rows() { return rows; }

} // namespace wp::x86
