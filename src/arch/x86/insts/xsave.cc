// FXSAVE, and the XSAVE family that extends it.

#include "arch/x86/insts/handlers.hh"
#include "arch/x86/soft_float.hh"

namespace wp::x86 {

namespace {

struct Legacy {
    u16 control = X87State{}.control;
    u16 status = 0;
    u16 in_use = 0;
    u16 opcode = 0;
    u64 instruction_pointer = 0;
    u64 data_pointer = 0;
    u32 mxcsr = mxcsr::initial;
    u32 mxcsr_mask = mxcsr::defined;
    Float80 stack[8];
    Vec xmm[16];
};

struct Header {
    u64 present = 0;
    u64 compacted = 0; // the parts that have a place, and bit 63
    u64 reserved[6] = {};
};

// With AVX as the only extension, the compact form has the same layout as the standard one. A new
// image is the initial state.
struct Image {
    Legacy legacy;
    u8 unused[96] = {};
    Header header;
    Vec upper[16];
};
static_assert(offsetof(Image, header) == 512 && sizeof(Image) == 832);

// Beside the bits of XCR0, for choosing bytes of an image.
constexpr u64 mxcsr_part = bit(8), legacy_parts = xcr0::x87 | xcr0::sse | mxcsr_part;

// Calls `visit(offset, bytes)` for each run of an image's bytes that belong to these parts.
template <class Visit> void for_each_run(u64 parts, const Visit& visit) {
    constexpr std::pair<u64, unsigned> ends[] = {
        {xcr0::x87, offsetof(Legacy, mxcsr)}, {mxcsr_part, offsetof(Legacy, stack)},
        {xcr0::x87, offsetof(Legacy, xmm)},   {xcr0::sse, sizeof(Legacy)},
        {0, offsetof(Image, upper)},          {xcr0::avx, sizeof(Image)}};
    unsigned start = 0, end = 0;
    for (const auto& [part, next] : ends) {
        if (!(parts & part)) {
            if (start < end) visit(start, end - start);
            start = next;
        }
        end = next;
    }
    if (start < end) visit(start, end - start);
}

Image image_of(General& x) {
    X87State& x87 = x.cpu.x87;
    const u64 pointer_mask = low_bits(x.insn.width == 8 ? 64 : 32);
    Image image;
    Legacy& legacy = image.legacy;
    legacy.control = x87.control;
    legacy.status = x87.status_word();
    legacy.in_use = x87.in_use;
    legacy.opcode = x87.opcode;
    legacy.instruction_pointer = x87.instruction_pointer & pointer_mask;
    legacy.data_pointer = x87.data_pointer & pointer_mask;
    legacy.mxcsr = x.regs.mxcsr;
    for (unsigned n = 0; n < 8; ++n) legacy.stack[n] = x87.st(n);
    std::ranges::copy(x.regs.xmm, legacy.xmm);
    std::ranges::copy(x.regs.upper, image.upper);
    return image;
}

// Those that are not in their initial state.
u64 parts_in_use(const Image& image) {
    static const Image initial;
    u64 used = 0;
    for (const u64 part : {xcr0::x87, xcr0::sse, xcr0::avx, mxcsr_part})
        for_each_run(part, [&](unsigned offset, unsigned bytes) {
            if (std::memcmp(reinterpret_cast<const u8*>(&image) + offset,
                            reinterpret_cast<const u8*>(&initial) + offset, bytes) != 0)
                used |= part;
        });
    return used;
}

void write_parts(General& x, const Image& image, u64 parts) {
    for_each_run(parts, [&](unsigned offset, unsigned bytes) {
        x.cpu.mmu.write(x.address() + offset, reinterpret_cast<const u8*>(&image) + offset, bytes);
    });
}

// The `restored` parts that are not `present` get their initial state.
void restore_parts(General& x, u64 restored, u64 present) {
    Image image;
    for_each_run(restored & present, [&](unsigned offset, unsigned bytes) {
        x.cpu.mmu.read(x.address() + offset, reinterpret_cast<u8*>(&image) + offset, bytes);
    });
    const Legacy& legacy = image.legacy;
    x.cpu.require(!(legacy.mxcsr & ~mxcsr::defined));
    if (restored & mxcsr_part) x.regs.mxcsr = legacy.mxcsr;
    if (restored & xcr0::sse) std::ranges::copy(legacy.xmm, x.regs.xmm);
    if (restored & xcr0::avx) std::ranges::copy(image.upper, x.regs.upper);
    if (!(restored & xcr0::x87)) return;
    X87State& x87 = x.cpu.x87;
    x87.set_control(legacy.control);
    x87.status = legacy.status;
    x87.in_use = legacy.in_use & 0xff;
    x87.opcode = legacy.opcode & 0x7ff;
    x87.instruction_pointer = legacy.instruction_pointer;
    x87.data_pointer = legacy.data_pointer;
    for (unsigned n = 0; n < 8; ++n)
        x87.st(n) = {legacy.stack[n].mantissa, legacy.stack[n].sign_exponent};
}

void check_image(General& x, unsigned alignment, unsigned bytes, Access access) {
    x.cpu.require(x.address() % alignment == 0);
    x.cpu.mmu.translate(x.address(), access);
    x.cpu.mmu.translate(x.address() + bytes - 1, access);
}

void save_legacy(General& x) {
    x.require_x87();
    check_image(x, 16, offsetof(Image, header), Access::Write);
    write_parts(x, image_of(x), legacy_parts);
}

void restore_legacy(General& x) {
    x.require_x87();
    check_image(x, 16, offsetof(Image, header), Access::Read);
    restore_parts(x, legacy_parts, legacy_parts);
}

void require_enabled(General& x) {
    if (!(x.cpu.system.cr4 & cr4::osxsave)) x.cpu.raise(Vector::InvalidOpcode);
}

enum class Layout : u8 { Standard, Optimised, Compact, Supervisor };

// Returns the parts that the instruction asks for.
u64 begin(General& x, Layout layout) {
    require_enabled(x);
    if (layout == Layout::Supervisor && !x.cpu.identity.has_supervisor_state)
        x.cpu.raise(Vector::InvalidOpcode);
    if (x.cpu.system.cr0 & cr0::ts) x.cpu.raise(Vector::DeviceNotAvailable);
    if (layout == Layout::Supervisor) {
        x.cpu.intercept({Exit::Xsaves});
        x.require_ring_0();
    }
    x.cpu.require(x.address() % 64 == 0);
    return x.regs[Rax] & x.cpu.system.xcr0;
}

// In the standard form MXCSR goes with either vector part. In the compact form it is part of SSE's.
u64 with_mxcsr(u64 parts, u64 asked, bool compact) {
    return parts | ((compact ? parts & xcr0::sse : asked & ~xcr0::x87) ? mxcsr_part : 0);
}

// Parts that have not changed since they were restored are written all the same.
template <Layout Form> void save(General& x) {
    constexpr bool compact = Form >= Layout::Compact;
    const u64 asked = begin(x, Form);
    const Image image = image_of(x);
    u64 used = parts_in_use(image);
    if (compact && used & mxcsr_part) used |= xcr0::sse;
    used &= asked;
    const u64 written = with_mxcsr(Form == Layout::Standard ? asked : used, asked, compact);
    check_image(x, 64, written & xcr0::avx ? sizeof image : offsetof(Image, upper), Access::Write);

    const VirtAddr header = x.address() + offsetof(Image, header);
    if (compact)
        x.cpu.mmu.write(header, std::array{used, asked | bit(63)});
    else
        x.cpu.mmu.write(header, (x.cpu.mmu.read<u64>(header) & ~asked) | used);
    write_parts(x, image, written);
}

template <Layout Form> void restore(General& x) {
    const u64 asked = begin(x, Form), enabled = x.cpu.system.xcr0;
    const auto header = x.cpu.mmu.read<Header>(x.address() + offsetof(Image, header));
    const bool compact = header.compacted >> 63;
    const auto is_zero = [](u64 word) { return word == 0; };
    if (compact) {
        const u64 placed = header.compacted & low_bits(63);
        x.cpu.require(x.cpu.identity.has_compact_state && !(placed & ~enabled) &&
                      !(header.present & ~placed) && std::ranges::all_of(header.reserved, is_zero));
    } else {
        x.cpu.require(Form == Layout::Standard && !(header.present & ~enabled) &&
                      !header.compacted && !header.reserved[0]);
    }
    restore_parts(x, with_mxcsr(asked, asked, compact), with_mxcsr(header.present, asked, compact));
}

void read_control(General& x) {
    require_enabled(x);
    const u32 number = x.reg<u32>(Rcx);
    x.cpu.require(number == 0 || (number == 1 && x.cpu.identity.tells_state_in_use));
    x.regs[Rax] = x.cpu.system.xcr0 & (number == 0 ? ~u64{0} : parts_in_use(image_of(x)));
    x.regs[Rdx] = 0;
}

void write_control(General& x) {
    require_enabled(x);
    x.require_ring_0();
    x.cpu.intercept({Exit::Xsetbv});
    const u64 value = x.regs[Rdx] << 32 | x.reg<u32>(Rax);
    x.cpu.require(x.reg<u32>(Rcx) == 0 && !(value & ~x.cpu.identity.xcr0_bits) &&
                  value & xcr0::x87 && (value & xcr0::sse || !(value & xcr0::avx)));
    x.cpu.system.xcr0 = value;
}

using namespace implicit;
using namespace trait;
using enum Layout;
constexpr u64 state = float_unit | vectors, mask = rax | rdx;

constexpr Row rows[] = {
    {"fxsave,fxsave64", plain<save_legacy>, "w", 0, state},
    {"fxrstor,fxrstor64", plain<restore_legacy>, "r", state, 0, ChangesMode},
    {"xsave,xsave64", plain<save<Standard>>, "m", 0, state | mask},
    {"xsaveopt,xsaveopt64", plain<save<Optimised>>, "m", 0, state | mask},
    {"xsavec,xsavec64", plain<save<Compact>>, "w", 0, state | mask},
    {"xsaves,xsaves64", plain<save<Supervisor>>, "w", 0, state | mask},
    {"xrstor,xrstor64", plain<restore<Standard>>, "r", state, mask, ChangesMode},
    {"xrstors,xrstors64", plain<restore<Supervisor>>, "r", state, mask, ChangesMode},
    {"xgetbv", plain<read_control>, "", mask, rcx},
    {"xsetbv", alone<write_control>, "", 0, mask | rcx, Privileged | Serialises},
};

} // namespace

std::span<const Row> xsave_rows() { return rows; }

} // namespace wp::x86
