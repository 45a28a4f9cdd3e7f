// A core's predictors, plug-ins for them, and the bench that drives them alone.

#include "cpu/pred/bench.hh"
#include "sim/binding/binding.hh"
#include "sim/design_plugin.hh"
#include "sim/plugin.hh"
#include "sim/policy_hooks.hh"

namespace wp {

namespace {

using namespace pred;
using Values = std::map<std::string, u64>;

PluginHost host_with(const PluginHost::Blame& blame) {
    return {blame, [] {
                if (PyErr_CheckSignals() != 0) throw nb::python_error();
            }};
}

std::array<u64, 3> listed(const Subscriptions& masks) {
    return {masks.shape, masks.allow, masks.train};
}

void bind_plugin(nb::module_& module) {
    module.def("show_hook_calls_at", [](std::uintptr_t address) {
        HookCall::show_in(std::bit_cast<HookCall::Shown*>(address));
    });
    nb::class_<Plugin>(module, "Plugin")
        .def("__init__",
             [](Plugin* self, const std::string& path, const PluginHost::Blame& blame) {
                 new (self) Plugin(path, host_with(blame));
             })
        .def_prop_ro("by_default",
                     [](const Plugin& self) { return listed(self.table().by_default); })
        .def_prop_ro("spec_ctrl_bits",
                     [](const Plugin& self) { return self.table().spec_ctrl_bits; })
        .def_prop_ro("cmdline", [](const Plugin& self) { return self.table().cmdline; })
        .def_prop_ro("cpuid",
                     [](const Plugin& self) {
                         return std::vector(self.table().cpuid.begin(), self.table().cpuid.end());
                     })
        .def("add_to", [](const Plugin& self, CorePredictor& core, Values values,
                          const PluginHost::Blame& blame) {
            const auto added = self.add_to(core, Params{std::move(values)}, host_with(blame));
            return std::pair{added.storage_bits, listed(added.wanted)};
        });
}

void bind_design(nb::module_& module) {
    nb::class_<DesignPlugin>(module, "DesignPlugin")
        .def("__init__",
             [](DesignPlugin* self, const std::string& path, const PluginHost::Blame& blame) {
                 new (self) DesignPlugin(path, host_with(blame));
             })
        .def_prop_ro("structure",
                     [](const DesignPlugin& self) {
                         return structure_names[static_cast<u8>(self.structure())];
                     })
        .def("add_to", [](const DesignPlugin& self, CorePredictor& core, Values values,
                          const PluginHost::Blame& blame) {
            self.add_to(core, Params{std::move(values)}, host_with(blame));
        });
}

template <class Result, class Value> auto on_thread(Result (ThreadPredictor::*event)(Value)) {
    return
        [event](Bench& self, unsigned thread, Value value) { (self.thread(thread).*event)(value); };
}

void bind_bench(nb::module_& module) {
    nb::class_<Bench>(module, "PredictorBench")
        .def("__init__",
             [](Bench* self, Values values) { new (self) Bench(Params{std::move(values)}); })
        .def_prop_ro("predictor", [](Bench& self) -> CorePredictor& { return self.core; })
        .def("set_privilege", on_thread(&ThreadPredictor::set_privilege))
        .def("set_address_space", on_thread(&ThreadPredictor::set_address_space))
        .def("set_machine",
             [](Bench& self, unsigned thread, u8 machine, u32 frame, bool user) {
                 Domain domain = self.thread(thread).domain();
                 domain.address_space = address_space_of(machine, frame);
                 domain.user = user;
                 self.thread(thread).set_machine(domain);
             })
        .def("write_spec_ctrl", on_thread(&ThreadPredictor::write_spec_ctrl))
        .def("write_pred_cmd", on_thread(&ThreadPredictor::write_pred_cmd))
        .def("execute", [](Bench& self, unsigned thread, u8 kind, VirtAddr pc, VirtAddr target,
                           VirtAddr direct_target) {
            if (kind == 0 || BranchKind{kind} >= BranchKind::Count)
                throw std::invalid_argument("no such kind of branch");
            return self.execute(thread, {BranchKind{kind}, pc, direct_target}, target);
        });
}

} // namespace

void bind_predictors(nb::module_& module) {
    nb::class_<CorePredictor> predictor(module, "Predictor");
    bind_python_policies(module, predictor);
    predictor.def("storage_bits", [](const CorePredictor& self) {
        return std::pair{self.storage_bits(Structure::Direction),
                         self.storage_bits(Structure::Indirect)};
    });
    bind_plugin(module);
    bind_design(module);
    bind_bench(module);
}

} // namespace wp
