// What the host needs in order to answer m5ops, and to get the attention of the guest's launcher.

#include "sim/binding/binding.hh"
#include "sim/machine.hh"

using namespace nanobind::literals;

namespace wp {

namespace {

void hold_system_calls(Machine& machine, const std::map<u64, u32>& calls, u32 exempt) {
    machine.call_gate = {};
    machine.call_gate.exempt = exempt;
    for (const auto& [number, second_argument] : calls) {
        machine.call_gate.held.set(number);
        machine.call_gate.only_with[number] = second_argument;
    }
}

} // namespace

void bind_services(nb::module_& module, nb::class_<Machine>& machine) {
    nb::enum_<Uart::Line>(module, "Line")
        .value("DATA_SET_READY", Uart::Line::DataSetReady)
        .value("RING", Uart::Line::Ring);
    module.attr("M5_WINDOW_BYTES") = Processor::m5_window_bytes;
    module.attr("DEVICES") = Ram::devices;
    module.attr("ABOVE_DEVICES") = Ram::above_devices;
    module.attr("HELD_NUMBERS") = CallGate::numbers;

    machine.def("answer", [](Machine& self, u64 result) { self.current().answer(result); })
        .def("quiesce", [](Machine& self, Cycle cycles) { self.current().quiesce(cycles); })
        .def("wake", &Machine::wake)
        .def_prop_ro("last_quiescence",
                     [](Machine& self) { return self.current().last_quiescence(); })
        .def("redirect_to_m5_window",
             [](Machine& self, u64 page, u64 offset) {
                 self.redirect_to_m5_window(PhysAddr{page}, offset);
             })
        .def_prop_ro("address_space",
                     [](Machine& self) { return self.current().thread.address_space(); })
        .def("hold_system_calls", hold_system_calls, "calls"_a, "exempt"_a)
        .def("pulse", [](Machine& self, Uart::Line line) { self.uart.pulse(line); })
        .def("holds", [](const Machine& self, u64 address,
                         u64 length) { return self.ram.holds(PhysAddr{address}, length); })
        .def("take_missing_paths",
             [](Machine& self) {
                 nb::list paths;
                 for (const std::string& path : std::exchange(self.missing_paths.paths, {}))
                     paths.append(nb::bytes{path.data(), path.size()});
                 return paths;
             })
        .def_prop_ro("counted_blindly",
                     [](const Machine& self) {
                         return std::ranges::any_of(self.processors,
                                                    &PerformanceCounters::went_blind,
                                                    &Processor::counters);
                     })
        .def_prop_ro("timed_loads", [](const Machine& self) {
            return std::ranges::any_of(self.processors, &Thread::timed_loads, &Processor::thread);
        });
}

} // namespace wp
