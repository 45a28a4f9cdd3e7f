// Entering and leaving a guest.

#include "arch/x86/vm/svm.hh"

#include "arch/x86/system_registers.hh"
#include "arch/x86/vm/vmcb.hh"

namespace wp::x86 {

using namespace vmcb;

namespace {

constexpr u32 vm_control_msr = 0xc0010114, host_save_area_msr = 0xc0010117;
constexpr SegmentId switched[] = {Es, Cs, Ss, Ds}, extras[] = {Fs, Gs, Ldtr, Tr};
constexpr std::pair<Offset, u64 World::*> words[] = {
    {Efer, &World::efer}, {Cr4, &World::cr4},       {Cr3, &World::cr3}, {Cr0, &World::cr0},
    {Dr7, &World::dr7},   {Rflags, &World::rflags}, {Rip, &World::rip}, {GuestRsp, &World::rsp}};
constexpr std::pair<Offset, SystemTable World::*> tables[] = {{Gdtr, &World::gdt},
                                                              {Idtr, &World::idt}};

std::array<u64*, 8> system_call_msrs(SystemState& system) {
    return {&system.star,           &system.lstar,       &system.cstar,       &system.syscall_mask,
            &system.kernel_gs_base, &system.sysenter[0], &system.sysenter[1], &system.sysenter[2]};
}

World guest_world(const PhysicalView& block, World world) {
    for (const SegmentId which : switched)
        world.segments[which] = get_segment(block, offset_of(which));
    for (const auto& [offset, word] : words) world.*word = block.get<u64>(offset);
    for (const auto& [offset, table] : tables) {
        const Segment stored = get_segment(block, offset);
        world.*table = {stored.base, stored.limit & 0xffff};
    }
    world.cpl = block.get<u8>(Cpl);
    world.interrupt_shadow = block.get<u8>(InterruptState) & 1;
    return world;
}

void save_guest(const PhysicalView& block, const World& world) {
    for (const SegmentId which : switched)
        put_segment(block, offset_of(which), world.segments[which]);
    for (const auto& [offset, word] : words) block.put(offset, world.*word);
    for (const auto& [offset, table] : tables)
        put_segment(block, offset, {(world.*table).base, (world.*table).limit});
    block.put(Cpl, world.cpl);
    block.put(InterruptState, u64{world.interrupt_shadow});
}

// Nothing if the field is not valid.
std::optional<Event> injection_of(const PhysicalView& block, const World& guest) {
    const auto field = block.get<u64>(Injection);
    if (!(field & valid_event)) return Event{};
    Event event{static_cast<Event::Kind>(field >> 8 & 7), static_cast<u8>(field),
                (field & has_error_code) != 0, static_cast<u32>(field >> 32)};
    if (event.kind == Event::Nmi) event.vector = static_cast<u8>(Vector::Nmi);
    if (event.kind == Event::Exception) {
        if (event.vector == static_cast<u8>(Vector::Nmi) || event.vector >= 32) return std::nullopt;
        if (event.vector == 3 || event.vector == 4) event.kind = Event::SoftwareException;
    } else if (event.kind != Event::External && event.kind != Event::Nmi &&
               event.kind != Event::Software) {
        return std::nullopt;
    }
    const u64 length = block.get<u64>(NextRip) - guest.rip;
    if (event.from_software() && length <= max_insn_bytes) event.length = static_cast<u8>(length);
    return event;
}

u64 field_of(const Event& event) {
    const Event::Kind kind = event.kind > Event::Software ? Event::Exception : event.kind;
    return event.vector | u64{kind} << 8 | valid_event |
           (event.has_error_code ? has_error_code | u64{event.error_code} << 32 : 0);
}

} // namespace

void Svm::run(u64 address, VirtAddr next_rip) {
    constexpr u64 cache_bits = bit(29) | bit(30), write_back_without_cache = bit(29);
    SystemState& system = cpu_.system;
    const PhysicalView block{cpu_, address};
    cpu_.regs.rip = next_rip;
    state_ = {.host = world_of(cpu_),
              .host_rax = cpu_.regs[Rax],
              .host_save_area = state_.host_save_area,
              .block = address,
              .intercepts = block.get<decltype(State::intercepts)>(Intercepts),
              .port_map = block.get<u64>(PortMap) & ~page_mask,
              .msr_map = block.get<u64>(MsrMap) & ~page_mask,
              .interrupt_control = block.get<u64>(InterruptControl)};
    World world = guest_world(block, state_.host);
    const std::optional<Event> injection = injection_of(block, world);
    const auto asid = block.get<u32>(Asid);
    const bool nested = block.get<u8>(NestedControl) & 1;
    const u64 root = nested ? block.get<u64>(NestedRoot) : 0;
    const auto dr6 = block.get<u64>(Dr6);
    if (!is_runnable(cpu_, world) || !(world.efer & efer::svme) || !injection || asid == 0 ||
        !intercepts(Vmrun) || (world.cr0 & cache_bits) == write_back_without_cache || dr6 >> 32 ||
        (root | state_.port_map | state_.msr_map) >> physical_bits) {
        block.put(ExitCode, ~u64{0});
        system.holds_events = true;
        return;
    }

    GuestState guest{.nested_root = root,
                     .tsc_offset = block.get<u64>(TscOffset),
                     .injection = *injection,
                     .tag = static_cast<u16>(asid),
                     .machine = cpu_.board.machine_number(nested ? root | 1 : u64{asid} << 1),
                     .nesting = nested ? Nesting::Npt : Nesting::None};
    if (nested) world.pat = block.get<u64>(Pat);
    if (cpu_.identity.has_guest_spec_ctrl) {
        guest.host_spec_ctrl = system.spec_ctrl;
        guest.spec_ctrl = block.get<u64>(SpecCtrl) & cpu_.identity.spec_ctrl_bits;
        system.spec_ctrl |= guest.spec_ctrl;
    }
    if (const auto flush = block.get<u8>(TlbControl))
        cpu_.observer->guest_translations_invalidated(flush == 1 ? 0 : guest.tag);
    system.cr2 = block.get<u64>(Cr2);
    system.dr[6] = as_dr6(dr6);
    system.holds_events = false;
    cpu_.regs[Rax] = block.get<u64>(GuestRax);
    switch_world(cpu_, world, guest);
}

void Svm::leave(const Exit& exit, const Event* interrupted) {
    SystemState& system = cpu_.system;
    const PhysicalView block{cpu_, state_.block};
    const World world = world_of(cpu_);
    report(block, exit);
    const u8 length = interrupted ? interrupted->length : exit.length;
    block.put(NextRip, length ? world.rip + length : 0);
    block.put(InterruptedEvent, interrupted ? field_of(*interrupted) : 0);
    block.put(Injection, u64{0});
    block.put(InterruptControl, state_.interrupt_control);
    save_guest(block, world);
    block.put(GuestRax, cpu_.regs[Rax]);
    block.put(Cr2, system.cr2);
    block.put(Dr6, system.dr[6]);
    if (system.guest.nesting == Nesting::Npt) block.put(Pat, world.pat);
    if (cpu_.identity.has_guest_spec_ctrl) {
        block.put(SpecCtrl, system.guest.spec_ctrl);
        system.spec_ctrl = system.guest.host_spec_ctrl;
    }
    return_to_host();
}

void Svm::return_to_host() {
    World host = state_.host;
    for (const SegmentId which : extras) host.segments[which] = segment_of(cpu_, which);
    std::ranges::copy(cpu_.system.sysenter, host.sysenter);
    host.dr7 = 0;
    cpu_.regs[Rax] = state_.host_rax;
    cpu_.system.holds_events = true;
    switch_world(cpu_, host, {});
}

void Svm::load_extras(u64 address) {
    const PhysicalView block{cpu_, address};
    for (const SegmentId which : extras)
        install_segment(cpu_, which, get_segment(block, offset_of(which)));
    u64 offset = SystemCalls;
    for (u64* msr : system_call_msrs(cpu_.system))
        *msr = block.get<u64>(std::exchange(offset, offset + 8));
}

void Svm::save_extras(u64 address) {
    const PhysicalView block{cpu_, address};
    for (const SegmentId which : extras)
        put_segment(block, offset_of(which), segment_of(cpu_, which));
    u64 offset = SystemCalls;
    for (const u64* msr : system_call_msrs(cpu_.system))
        block.put(std::exchange(offset, offset + 8), *msr);
}

std::optional<u64> Svm::read_msr(u32 number) const {
    if (number == vm_control_msr) return bit(3); // locked, with SVM enabled
    return number == host_save_area_msr ? std::optional{state_.host_save_area} : std::nullopt;
}

bool Svm::write_msr(u32 number, u64 value) {
    if (number != host_save_area_msr || !is_page_address(value)) return false;
    state_.host_save_area = value;
    return true;
}

} // namespace wp::x86
