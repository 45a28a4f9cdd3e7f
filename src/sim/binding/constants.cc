// The enumerations, layouts and addresses that Python shares with the engine.

#include "arch/x86/state.hh"
#include "cpu/pred/predictor.hh"
#include "dev/local_apic.hh"
#include "dev/uart.hh"
#include "sim/binding/binding.hh"

namespace wp {

namespace {

void bind_events(nb::module_& module) {
    nb::enum_<Event::Kind>(module, "EventKind", nb::is_arithmetic())
        .value("INSTRUCTION", Event::Instruction)
        .value("FETCH", Event::Fetch)
        .value("PREDICTION", Event::Prediction)
        .value("TRAINING", Event::Training)
        .value("SQUASH", Event::Squash)
        .value("SPEC_CTRL", Event::SpecCtrl)
        .value("PRED_CMD", Event::PredCmd)
        .value("PRIVILEGE", Event::Privilege)
        .value("ADDRESS_SPACE", Event::AddressSpace)
        .value("FAULT", Event::Fault)
        .value("BYPASS", Event::Bypass)
        .value("INTERRUPT", Event::Interrupt)
        .value("MACHINE", Event::Machine);
    nb::enum_<Event::Flag>(module, "EventFlag", nb::is_arithmetic(), nb::is_flag())
        .value("USER", Event::User)
        .value("LOADS", Event::Loads)
        .value("STORES", Event::Stores)
        .value("FILLED", Event::Filled)
        .value("WATCHED", Event::Watched)
        .value("FAULTED", Event::Faulted)
        .value("MADE", Event::Made)
        .value("FLUSHED", Event::Flushed)
        .value("OTHER_PRIVILEGE", Event::OtherPrivilege)
        .value("OTHER_PROCESS", Event::OtherProcess)
        .value("OTHER_THREAD", Event::OtherThread)
        .value("FLUSHES", Event::Flushes)
        .value("READS_TIME", Event::ReadsTime)
        .value("HELD", Event::Held)
        .value("QUIET", Event::Quiet)
        .value("PHANTOM", Event::Phantom)
        .value("OTHER_MACHINE", Event::OtherMachine);
    nb::enum_<x86::Value>(module, "Value", nb::is_arithmetic())
        .value("RSP", static_cast<x86::Value>(x86::Rsp))
        .value("CARRY", x86::Carry)
        .value("OTHER_FLAGS", x86::OtherFlags)
        .value("FLOAT_STATUS", x86::FloatStatus)
        .value("NO_SOURCE", x86::NoSource);

#define WP_EVENT_NAME(name) #name,
    module.attr("EVENT_FIELDS") =
        nb::tuple(nb::cast(std::vector<std::string>{WP_EVENT_FIELDS(WP_EVENT_NAME)}));
    module.attr("EVENT_TEXT_BYTES") = sizeof(Event::text);
    module.attr("EVENT_KIND_BITS") = Event::kind_bits;
    module.attr("EVENT_VALUE_BITS") = Event::value_bits;
    module.attr("EVENT_SOURCES") = Event::sources;
    module.attr("EVENT_TARGETS") = Event::targets;
}

} // namespace

void bind_constants(nb::module_& module) {
    bind_events(module);
    module.attr("NEVER") = never;
    module.attr("PAGE") = page_size;
    module.attr("LINE_BITS") = line_bits;
    module.attr("LONGEST_INSTRUCTION") = x86::max_insn_bytes;
    module.attr("GEM5_BRANCH_KINDS") = nb::tuple(nb::cast(std::vector<std::string>(
        std::begin(pred::branch_kind_names), std::end(pred::branch_kind_names))));

    module.attr("MACHINE_SHIFT") = pred::machine_shift;
    module.attr("EXIT_VECTOR") = static_cast<u8>(x86::Vector::Exit);
    module.attr("IBRS") = x86::spec_ctrl::ibrs;
    module.attr("STIBP") = x86::spec_ctrl::stibp;
    module.attr("SSBD") = x86::spec_ctrl::ssbd;

    module.attr("BRANCHES") = pred::shadow::branches;
    module.attr("STORES") = pred::shadow::stores;
    module.attr("FAULTS") = pred::shadow::faults;
    module.attr("LOADS") = pred::shadow::loads;

    module.attr("LOCAL_APIC") = LocalApic::base;
    module.attr("IO_APIC") = IoApic::base;
    module.attr("COM1_PORT") = Uart::base;
    module.attr("COM1_IRQ") = Uart::irq;
}

} // namespace wp
