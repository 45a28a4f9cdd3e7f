// Entering and leaving a guest.

#include "arch/x86/vm/vmx.hh"

#include "arch/x86/system_registers.hh"

namespace wp::x86 {

using namespace vmcs;

namespace {

constexpr u32 invalid_guest_state = 33, failed_msr_load = 34, entry_failed = bit(31);
constexpr u64 long_mode_bits = efer::lme | efer::lma;
constexpr u64 halted = 1; // of Activity
constexpr std::pair<Field, u64 World::*> words[] = {
    {GuestCr0, &World::cr0}, {GuestCr3, &World::cr3}, {GuestCr4, &World::cr4},
    {GuestRsp, &World::rsp}, {GuestRip, &World::rip}, {GuestRflags, &World::rflags}};
constexpr Field guest_sysenter[] = {GuestSysenterCs, GuestSysenterEsp, GuestSysenterEip};

World guest_world(const Structure& fields, u32 controls, World world) {
    for (unsigned n = Es; n <= Tr; ++n) {
        const u64 attributes = fields[GuestAttributes + 2 * n];
        const u64 absent = attributes & unusable_segment ? SegmentCache::present : 0;
        world.segments[n] = {fields[GuestBases + 2 * n],
                             static_cast<u32>(fields[GuestLimits + 2 * n]),
                             static_cast<u16>(fields[GuestSelectors + 2 * n]),
                             static_cast<u16>(attributes & 0xf0ff & ~absent)};
    }
    for (const auto& [field, word] : words) world.*word = fields[field];
    for (unsigned n = 0; n < 3; ++n) world.sysenter[n] = fields[guest_sysenter[n]];
    world.gdt = {fields[GuestGdtBase], fields.word(GuestGdtLimit)};
    world.idt = {fields[GuestIdtBase], fields.word(GuestIdtLimit)};
    world.cpl = world.segments[Ss].attributes >> 5 & 3;
    world.interrupt_shadow =
        fields[Interruptibility] & (blocking::by_sti | blocking::by_stack_segment);
    if (controls & on_entry::load_debug) world.dr7 = fields[GuestDr7];
    if (controls & on_entry::load_pat) world.pat = fields[GuestPat];
    if (controls & on_entry::load_efer)
        world.efer = fields[GuestEfer];
    else if (!(controls & on_entry::long_mode))
        world.efer &= world.cr0 & cr0::pg ? ~long_mode_bits : ~efer::lma;
    return world;
}

void save_guest(const Structure& fields, u32 controls, World world) {
    u16& stack = world.segments[Ss].attributes;
    stack = static_cast<u16>((stack & ~0x60) | world.cpl << 5);
    for (unsigned n = Es; n <= Tr; ++n) {
        const auto [base, limit, selector, attributes] = world.segments[n];
        fields.set(GuestBases + 2 * n, base);
        fields.set(GuestLimits + 2 * n, limit);
        fields.set(GuestSelectors + 2 * n, selector);
        fields.set(GuestAttributes + 2 * n,
                   attributes | (attributes & SegmentCache::present ? 0 : unusable_segment));
    }
    for (const auto& [field, word] : words) fields.set(field, world.*word);
    for (unsigned n = 0; n < 3; ++n) fields.set(guest_sysenter[n], world.sysenter[n]);
    fields.set(GuestGdtBase, world.gdt.base);
    fields.set(GuestGdtLimit, world.gdt.limit);
    fields.set(GuestIdtBase, world.idt.base);
    fields.set(GuestIdtLimit, world.idt.limit);
    if (controls & on_exit::save_debug) fields.set(GuestDr7, world.dr7);
    if (controls & on_exit::save_pat) fields.set(GuestPat, world.pat);
    if (controls & on_exit::save_efer) fields.set(GuestEfer, world.efer);
}

World host_world(const Structure& fields, u32 controls, const SystemState& system) {
    const auto selector = [&](unsigned n) {
        return static_cast<u16>(fields[HostSelectors + 2 * n]);
    };
    World host{
        .segments = {},
        .gdt = {fields[HostGdtBase], 0xffff},
        .idt = {fields[HostIdtBase], 0xffff},
        .cr0 = fields[HostCr0],
        .cr3 = fields[HostCr3],
        .cr4 = fields[HostCr4],
        .efer = controls & on_exit::load_efer ? fields[HostEfer] : system.efer,
        .pat = fields[HostPat],
        .dr7 = 0,
        .rip = fields[HostRip],
        .rsp = fields[HostRsp],
        .rflags = 0,
        .sysenter = {fields[HostSysenterCs], fields[HostSysenterEsp], fields[HostSysenterEip]},
        .cpl = 0,
        .interrupt_shadow = false};
    for (unsigned n = Es; n <= Gs; ++n)
        host.segments[n] = {0, ~u32{0}, selector(n),
                            static_cast<u16>(n == Cs       ? 0xa09b
                                             : selector(n) ? 0xc093
                                                           : 0)};
    host.segments[Fs].base = fields[HostFsBase];
    host.segments[Gs].base = fields[HostGsBase];
    host.segments[Tr] = {fields[HostTrBase], 0x67, selector(Ldtr), SegmentCache::busy_tss};
    return host;
}

bool has_canonical_addresses(const World& world) {
    return std::ranges::all_of(std::array{world.segments[Fs].base, world.segments[Gs].base,
                                          world.segments[Tr].base, world.gdt.base, world.idt.base,
                                          world.sysenter[1], world.sysenter[2]},
                               canonical);
}

bool is_sound_host(const Cpu& cpu, const World& host, u32 controls) {
    const auto plain = [](const Segment& segment) { return segment.selector % 8 == 0; };
    return controls & on_exit::long_mode && is_runnable(cpu, host) &&
           (host.cr0 & fixed_cr0) == fixed_cr0 && host.cr4 & cr4::vmxe && host.efer & efer::lma &&
           std::ranges::all_of(host.segments, plain) && host.segments[Cs].selector &&
           host.segments[Tr].selector && has_canonical_addresses(host) && canonical(host.rip);
}

// Nothing if the fields are not valid.
std::optional<Event> injection_of(const Structure& fields) {
    const u32 field = fields.word(Injection);
    if (!(field & valid_event)) return Event{};
    Event event{static_cast<Event::Kind>(field >> 8 & 7), static_cast<u8>(field),
                (field & has_error_code) != 0, fields.word(InjectedErrorCode)};
    const u64 length = event.from_software() ? fields[InjectedLength] : 1;
    if (event.from_software()) event.length = static_cast<u8>(length);
    const bool sound = event.kind != Event::None && event.kind <= Event::SoftwareException &&
                       !(field & 0x7ffff000) && length - 1 < max_insn_bytes &&
                       (event.kind != Event::Nmi || event.vector == static_cast<u8>(Vector::Nmi)) &&
                       (event.kind == Event::Exception ? event.vector < 32 : !event.has_error_code);
    return sound ? std::optional{event} : std::nullopt;
}

} // namespace

bool Vmx::has_sound_controls(const Controls& controls) const {
    const Structure fields = structure();
    const auto needs = [](bool wanted, bool given) { return !wanted || given; };
    const auto is_list = [&](Field address, Field count) {
        return needs(fields[count], fields[count] <= most_listed_msrs &&
                                        fields[address] % 16 == 0 &&
                                        fields[address] >> physical_bits == 0);
    };
    return are_offered(controls) && fields[Cr3TargetCount] == 0 &&
           needs(controls.pin & pin::virtual_nmis, controls.pin & pin::nmis) &&
           needs(controls.primary & primary::nmi_window, controls.pin & pin::virtual_nmis) &&
           needs(controls.primary & primary::port_bitmaps,
                 is_page_address(fields[PortBitmaps] | fields[PortBitmaps + 2])) &&
           needs(controls.primary & primary::msr_bitmaps, is_page_address(fields[MsrBitmaps])) &&
           needs(controls.secondary & secondary::vpid, fields[Vpid]) &&
           needs(controls.secondary & secondary::ept, is_ept_pointer(fields[EptPointer])) &&
           needs(controls.secondary & secondary::unrestricted,
                 controls.secondary & secondary::ept) &&
           is_list(ExitStoreAddress, ExitStoreCount) && is_list(ExitLoadAddress, ExitLoadCount) &&
           is_list(EntryLoadAddress, EntryLoadCount);
}

// Of the manual's checks on segments, only those of CS and TR are made.
bool Vmx::is_sound_guest(const World& world) const {
    const Structure fields = structure();
    const Controls& controls = state_.controls;
    const u64 fixed = controls.secondary & secondary::unrestricted ? cr0::ne : fixed_cr0;
    const bool long_mode = controls.entry & on_entry::long_mode;
    const bool is_64_bit = long_mode && world.segments[Cs].attributes & SegmentCache::is_64_bit;
    const bool injects_interrupt = (fields[Injection] & (valid_event | 0x700)) == valid_event;
    constexpr u64 known_blocking = blocking::by_sti | blocking::by_stack_segment | blocking::by_nmi;
    return is_runnable(cpu_, world) && (world.cr0 & fixed) == fixed && world.cr4 & cr4::vmxe &&
           long_mode == ((world.cr0 & cr0::pg) != 0) &&
           long_mode == ((world.efer & efer::lma) != 0) &&
           (world.rflags & ~(rflags::status | rflags::control | 3 << 19)) == rflags::fixed &&
           has_canonical_addresses(world) && (is_64_bit || world.rip >> 32 == 0) &&
           world.segments[Cs].attributes & world.segments[Tr].attributes & SegmentCache::present &&
           (world.gdt.limit | world.idt.limit) <= 0xffff && fields[Activity] <= halted &&
           !(fields[Interruptibility] & ~known_blocking) && fields[LinkPointer] == none &&
           (!injects_interrupt || (world.rflags & rflags::interrupt && !world.interrupt_shadow));
}

Vmx::Error Vmx::enter(bool resumes) {
    const Structure fields = structure();
    if (fields.launched() != resumes) return resumes ? Error::NotLaunched : Error::LaunchedAlready;
    const u32 first = fields.word(PrimaryControls);
    const Controls controls{fields.word(PinControls), first,
                            first & primary::secondary ? fields.word(SecondaryControls) : 0,
                            fields.word(ExitControls), fields.word(EntryControls)};
    const std::optional<Event> injection = injection_of(fields);
    if (!injection || !has_sound_controls(controls)) return Error::BadControls;
    const World host = host_world(fields, controls.exit, cpu_.system);
    if (!is_sound_host(cpu_, host, controls.exit)) return Error::BadHostState;
    state_.controls = controls;
    state_.host = host;

    const World world = guest_world(fields, controls.entry, world_of(cpu_));
    if (!is_sound_guest(world)) {
        fail_entry(invalid_guest_state, 0);
        return Error::None;
    }
    const bool nested = controls.secondary & secondary::ept;
    const u64 root = nested ? fields[EptPointer] & ~page_mask : 0;
    const auto tag = static_cast<u16>(controls.secondary & secondary::vpid ? fields[Vpid] : 0);
    if (tag == 0) cpu_.observer->translations_invalidated(true);
    switch_world(cpu_, world,
                 {.nested_root = root,
                  .tsc_offset = controls.primary & primary::tsc_offset ? fields[TscOffset] : 0,
                  .injection = *injection,
                  .tag = tag,
                  .machine = cpu_.board.machine_number(nested ? root | 1 : u64{tag} << 1),
                  .nesting = nested ? Nesting::Ept : Nesting::None});
    cpu_.system.nmi_blocked =
        fields[Interruptibility] & blocking::by_nmi || injection->kind == Event::Nmi;
    cpu_.system.halted = fields[Activity] == halted;
    if (const u32 refused = load_msrs(EntryLoadAddress, EntryLoadCount))
        fail_entry(failed_msr_load, refused);
    else
        fields.set_launched(true);
    return Error::None;
}

void Vmx::fail_entry(u32 reason, u64 qualification) {
    structure().set(ExitReason, entry_failed | reason);
    structure().set(Qualification, qualification);
    return_to_host(true);
}

void Vmx::leave(const Exit& exit, const Event* interrupted) {
    const Structure fields = structure();
    const SystemState& system = cpu_.system;
    save_guest(fields, state_.controls.exit, world_of(cpu_));
    const bool blocks_nmis =
        system.nmi_blocked && !(interrupted && interrupted->kind == Event::Nmi);
    const u32 shadow =
        cpu_.regs.control_flags & rflags::interrupt ? blocking::by_sti : blocking::by_stack_segment;
    fields.set(Interruptibility,
               (system.interrupt_shadow ? shadow : 0) | (blocks_nmis ? blocking::by_nmi : 0));
    fields.set(Activity, system.halted);
    fields.set(EntryControls, (state_.controls.entry & ~on_entry::long_mode) |
                                  (system.efer & efer::lma ? on_entry::long_mode : 0));
    fields.set(Injection, fields[Injection] & ~valid_event);
    cpu_.system.nmi_blocked = false;
    report(exit, interrupted);
    return_to_host(store_msrs());
}

// After an abort the CPU sleeps until a reset.
void Vmx::return_to_host(bool sound) {
    SystemState& system = cpu_.system;
    World host = state_.host;
    if (!(state_.controls.exit & on_exit::load_efer)) host.efer = system.efer | long_mode_bits;
    if (!(state_.controls.exit & on_exit::load_pat)) host.pat = system.pat;
    const bool untagged = system.guest.tag == 0;
    switch_world(cpu_, host, {});
    if (untagged) cpu_.observer->translations_invalidated(true);
    if (sound && !load_msrs(ExitLoadAddress, ExitLoadCount)) return;
    structure().set_abort(sound ? 4 : 1);
    system.halted = system.holds_events = true;
}

// Returns the number of the entry that was refused, from 1.
u32 Vmx::load_msrs(Field address, Field count) {
    constexpr u32 fs_base = 0xc0000100;
    const PhysicalView list{cpu_, structure()[address] & ~u64{15}};
    for (u32 n = 0; n < std::min(structure().word(count), most_listed_msrs); ++n) {
        const auto entry = list.get<std::array<u64, 2>>(u64{16} * n);
        const bool allowed = entry[0] >> 32 == 0 && entry[0] - fs_base > 1;
        const auto write = [&] { x86::write_msr(cpu_, static_cast<u32>(entry[0]), entry[1]); };
        if (!allowed || !cpu_.gate.guard_within(write)) return n + 1;
    }
    return 0;
}

bool Vmx::store_msrs() {
    const PhysicalView list{cpu_, structure()[ExitStoreAddress] & ~u64{15}};
    for (u64 n = 0; n < std::min(structure().word(ExitStoreCount), most_listed_msrs); ++n) {
        const auto store = [&] {
            list.put(16 * n + 8, x86::read_msr(cpu_, list.get<u32>(16 * n)));
        };
        if (!cpu_.gate.guard_within(store)) return false;
    }
    return true;
}

} // namespace wp::x86
