#pragma once

// The parts of the extension module wrongpath._engine. Its types are declared in _engine.pyi.

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "cpu/pred/core_predictor.hh"

namespace wp {

namespace nb = nanobind;

class Machine;

void bind_services(nb::module_& module, nb::class_<Machine>& machine);
void bind_python_policies(nb::module_& module, nb::class_<pred::CorePredictor>& predictor);
void bind_constants(nb::module_& module);
void bind_predictors(nb::module_& module);

} // namespace wp
