"""The engine's includes run one way. pyproject.toml has the same rule for the Python package."""

import graphlib
import re

import grimp
from wrongpath.files import ROOT

DOWNWARD = [
    "sim/binding",
    "sim",
    "dev",
    "jit/x86_64",
    "jit",
    "cpu",
    "cpu/pred",
    "arch/x86",
    "mem",
    "base",
]


def layer(path):
    return DOWNWARD.index(max((name for name in DOWNWARD if path.startswith(f"{name}/")), key=len))


def test_no_file_includes_one_from_a_layer_above_its_own():
    includes = [
        (str(path.relative_to(ROOT / "src")), included)
        for path in (ROOT / "src").rglob("*")
        if path.suffix in (".cc", ".hh")
        for included in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE)
    ]
    assert len(includes) > 100
    assert [(file, included) for file, included in includes if layer(included) < layer(file)] == []


def test_no_python_module_imports_itself_by_any_route():
    graph = grimp.build_graph("wrongpath", exclude_type_checking_imports=True, cache_dir=None)
    assert len(graph.modules) > 100
    # A package's own __init__ is loaded before any of its modules anyway.
    files = {name for name in graph.modules if not graph.find_children(name)}
    imports = {name: graph.find_modules_directly_imported_by(name) & files for name in files}
    graphlib.TopologicalSorter(imports).prepare()
