// The machine, and the module itself.

#include "sim/machine.hh"

#include "arch/x86/vm/two_stages.hh"
#include "sim/binding/binding.hh"

using namespace nanobind::literals;

namespace wp {

namespace {

nb::bytes to_python(std::string_view bytes) { return nb::bytes{bytes.data(), bytes.size()}; }
std::string_view from_python(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

x86::Decoder& decoder() {
    static x86::Decoder shared;
    return shared;
}

std::span<const u8> code_of(const nb::bytes& code) {
    return {static_cast<const u8*>(code.data()), code.size()};
}

x86::CodeSize code_size(unsigned bits) {
    return static_cast<x86::CodeSize>(std::min(bits / 32, 2U));
}

std::string disassemble(const nb::bytes& code, u64 address, unsigned bits) {
    return decoder().disassemble(code_of(code), address, code_size(bits));
}

// The instruction's name in the engine's table, if the engine implements it.
std::optional<std::string> table_name(const nb::bytes& code, unsigned bits) {
    const x86::Mnemonic* mnemonic = decoder().decode(code_of(code), 0, code_size(bits)).mnemonic;
    return mnemonic ? std::optional{std::string{mnemonic->name}} : std::nullopt;
}

// Its name in the tables of micro-ops, which is empty if the engine does not implement it.
std::string form_name(const nb::bytes& code) {
    return decoder().form(decoder().decode(code_of(code), 0, x86::CodeSize::Bits64).flow.form);
}

unsigned checked_register(unsigned number) {
    if (number >= 16) throw std::out_of_range("no such register");
    return number;
}

nb::dict save(Machine& machine, bool timing, bool memory) {
    Archive::Fields fields;
    machine.serialize({fields, Archive::Direction::Save}, timing, memory);
    nb::dict saved;
    for (auto& [name, value] : fields) saved[name.c_str()] = to_python(std::exchange(value, {}));
    return saved;
}

void restore(Machine& machine, const nb::dict& saved, bool timing, bool memory) {
    Archive::Fields fields;
    for (const auto [name, value] : saved)
        fields[nb::cast<std::string>(name)] = from_python(nb::cast<nb::bytes>(value));
    machine.serialize({fields, Archive::Direction::Restore}, timing, memory);
}

nb::list witnessed(const Machine& machine) {
    nb::list reads;
    for (const auto& [key, count] : machine.instruments.witness.reads()) {
        const Witness::Cause& cause = key.second;
        nb::dict read;
        read["reads"] = count;
        read["reader"] = key.first;
        read["branch"] = cause.branch;
        read["user"] = cause.user;
        read["predictor"] = Witness::start_names[static_cast<std::size_t>(cause.start)];
        read["trainer"] = cause.trainer;
        read["trained_by_user"] = cause.trained_by_user;
        read["trained_in_other_address_space"] = cause.trained_in_other_address_space;
        read["trained_by_sibling"] = cause.trained_by_sibling;
        if (cause.machine || cause.trained_in_machine) {
            read["machine"] = cause.machine;
            read["trained_in_machine"] = cause.trained_in_machine;
        }
        reads.append(read);
    }
    return reads;
}

void listen(Machine& machine, const std::optional<std::string>& what) {
    if (what && what != "trace" && what != "blocks" && what != "glimpses")
        throw std::invalid_argument("no such listener");
    BlockListener* chosen = &machine.block_counter;
    if (what == "trace") chosen = &machine.tracer;
    machine.set_listener(what ? chosen : nullptr);
    if (what == "glimpses") machine.glimpse_blocks();
}

nb::tuple collect_blocks(Machine& machine) {
    const auto [blocks, instructions, indirect_branches] = machine.block_counter.collect();
    return nb::make_tuple(nb::bytes{blocks.data(), blocks.size() * sizeof(BlockCounter::Count)},
                          instructions, indirect_branches);
}

nb::list collect_trace(Machine& machine) {
    nb::list records;
    for (const Tracer::Record& record : machine.tracer.collect())
        records.append(nb::make_tuple(record.cycle, record.cpu, record.rip, record.address.value(),
                                      16 << static_cast<int>(record.code_size),
                                      to_python(record.bytes)));
    return records;
}

template <u64 (Thread::*Count)() const> u64 total(const Machine& machine) {
    u64 sum = 0;
    for (const Processor& processor : machine.processors) sum += (processor.thread.*Count)();
    return sum;
}

void bind_execution(nb::class_<Machine>& machine) {
    machine
        .def("__init__",
             [](Machine* self, std::map<std::string, u64> params, x86::CpuidTable cpuid,
                UopTable::Source uops) {
                 new (self) Machine(Params{std::move(params)}, std::move(cpuid), std::move(uops));
             })
        .def("start",
             [](Machine& self, u64 rip, u64 page_tables, u64 gdt, u32 gdt_limit) {
                 self.start(rip, PhysAddr{page_tables}, {gdt, gdt_limit});
             })
        .def(
            "run",
            [](Machine& self, u64 instructions, u64 user_instructions, Cycle idle_until) {
                const Stop stop = self.run({instructions, user_instructions, idle_until});
                return std::pair{stop.reason, stop.detail};
            },
            "instructions"_a, "user_instructions"_a = ~u64{0}, "idle_until"_a = never)
        .def_prop_rw(
            "detailed", [](const Machine& self) { return self.timing() == Timing::Detailed; },
            [](Machine& self, bool detailed) {
                self.set_timing(detailed ? Timing::Detailed : Timing::Fast);
            })
        .def("start_warming", [](Machine& self) { self.set_timing(Timing::Warming); })
        .def("begin_epoch", &Machine::begin_epoch)
        .def("assume_recent_pages", &Machine::assume_recent_pages)
        .def_prop_ro("cycle", &Machine::now)
        .def_prop_ro("instructions", total<&Thread::instructions>)
        .def_prop_ro("user_instructions", total<&Thread::user_instructions>)
        .def_prop_ro("empty_steps", total<&Thread::stalls>)
        .def_prop_ro("generated_bytes", &Machine::generated_bytes)
        .def_prop_ro("routine_instructions",
                     [](const Machine& self) {
                         u64 sum = 0;
                         for (const Processor& each : self.processors)
                             sum += each.runner.instructions();
                         return sum;
                     })
        .def("save", save, "timing"_a, "memory"_a = true)
        .def("restore", restore, "fields"_a, "timing"_a, "memory"_a = true);
}

void bind_inspection(nb::class_<Machine>& machine) {
    machine
        .def("register",
             [](Machine& self, unsigned n) { return self.current().cpu.regs[checked_register(n)]; })
        .def("set_register",
             [](Machine& self, unsigned n, u64 value) {
                 self.current().cpu.regs[checked_register(n)] = value;
             })
        .def_prop_ro("rip", [](Machine& self) { return self.current().cpu.regs.rip; })
        .def("translate",
             [](Machine& self, u64 address) -> std::optional<u64> {
                 const auto physical = self.translate(address);
                 return physical ? std::optional{physical->value()} : std::nullopt;
             })
        .def("real_address",
             [](Machine& self, u64 physical) -> std::optional<u64> {
                 const x86::GuestState& guest = self.current().cpu.system.guest;
                 if (guest.nesting == x86::Nesting::None) return physical;
                 const x86::PageWalk walk = x86::walk_second_stage(self.ram, guest, physical);
                 return walk.mapped() ? std::optional{walk.address.value()} : std::nullopt;
             })
        .def("read",
             [](const Machine& self, u64 address, u64 length) {
                 if (!self.ram.holds(PhysAddr{address}, length))
                     throw std::out_of_range("not in the guest's memory");
                 return nb::bytes{self.ram.at(PhysAddr{address}), length};
             })
        .def("write",
             [](Machine& self, u64 address, const nb::bytes& data) {
                 self.load(PhysAddr{address}, from_python(data));
             })
        .def("take_console", [](Machine& self) { return to_python(self.uart.take_output()); })
        .def("type",
             [](Machine& self, const nb::bytes& text) {
                 self.uart.receive(std::string{from_python(text)});
             })
        .def("watch", [](Machine& self, u64 address,
                         u64 length) { self.instruments.witness.watch(PhysAddr{address}, length); })
        .def("witnessed", witnessed)
        .def("listen", listen, "what"_a.none())
        .def("collect_trace", collect_trace)
        .def("collect_blocks", collect_blocks)
        .def("counters",
             [](const Machine& self) {
                 nb::dict values;
                 for (const StatEntry& entry : self.stats)
                     values[entry.name.c_str()] = entry.value();
                 return values;
             })
        .def("descriptions", [](const Machine& self) {
            nb::dict texts;
            for (const StatEntry& entry : self.stats) texts[entry.name.c_str()] = entry.description;
            return texts;
        });
}

nb::bytes take_events(Machine& machine) {
    std::vector<Event>& events = machine.instruments.log.events;
    nb::bytes taken{events.data(), events.size() * sizeof(Event)};
    events.clear();
    return taken;
}

void bind_speculation(nb::class_<Machine>& machine) {
    machine
        .def(
            "predictor",
            [](Machine & self, u64 core) -> auto& { return self.cores().at(core).predictor; },
            nb::rv_policy::reference_internal)
        .def("define_spec_ctrl_bits",
             [](Machine& self, u64 bits) { self.identity.spec_ctrl_bits |= bits; })
        .def("record_events", [](Machine& self, bool on) { self.instruments.log.on = on; })
        .def("take_events", take_events)
        .def("count_crossings", [](Machine& self, bool on) { self.instruments.crossings.on = on; })
        .def("take_crossings", [](Machine& self) {
            Crossings& all = self.instruments.crossings;
            return std::pair{std::exchange(all.predictions, 0), std::exchange(all.uses, {})};
        });
}

} // namespace

} // namespace wp

NB_MODULE(_engine, module) {
    using namespace wp;
    nb::enum_<StopReason>(module, "Stop")
        .value("LIMIT", StopReason::Limit)
        .value("HYPERCALL", StopReason::Hypercall)
        .value("IDLE", StopReason::Idle)
        .value("DEADLOCK", StopReason::Deadlock)
        .value("TRIPLE_FAULT", StopReason::TripleFault)
        .value("RESET", StopReason::Reset)
        .value("UNIMPLEMENTED", StopReason::Unimplemented)
        .value("HELD", StopReason::Held);

    module.def("disassemble", disassemble, "code"_a, "address"_a, "bits"_a = 64);
    module.def("table_name", table_name, "code"_a, "bits"_a = 64);
    module.def("form_name", form_name, "code"_a);

    // A policy's traceback can keep a machine alive until the interpreter exits.
    nb::set_leak_warnings(false);
    bind_constants(module);
    bind_predictors(module);

    nb::class_<Machine> machine(module, "Machine");
    bind_execution(machine);
    bind_services(module, machine);
    bind_inspection(machine);
    bind_speculation(machine);
}
