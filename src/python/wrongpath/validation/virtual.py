"""What exits from a virtual machine cost, and page walks within one."""

from wrongpath.experiments.matrix import Matrix
from wrongpath.experiments.published import published
from wrongpath.files import ROOT
from wrongpath.guest.programs import find_program
from wrongpath.machine.setup import Setup
from wrongpath.parameters import load_profile
from wrongpath.validation import probe
from wrongpath.validation.comparisons import Bench, Figures, compare
from wrongpath.validation.record import shipped_records
from wrongpath.validation.table import Comparison

NAME = "virtual"
EXITS = ROOT / "guest" / "exits"
# Intel's figure is from before Spectre.
ROWS = {"haswell": None, "skylake": None, "zen5": "default"}
FITTED_ON = "zen3-epyc"


def compare_virtual(bench: Bench) -> list[Comparison]:
    return [*compare(NAME, _exits(bench)), *_walks(bench)]


def _exits(bench: Bench) -> Figures:
    figures: Figures = {}
    for cpu in bench.among(*ROWS):
        row = ROWS[cpu]
        for name in published(NAME, cpu):
            program = find_program("workload", str(EXITS))
            programs = [program.changed(arguments=[name.removeprefix("exit_to_")])]
            plan = Matrix(
                [load_profile(cpu)],
                programs,
                modes=[] if row else [0],
                linux=[row] if row else [],
                common={"threads": 1},
            )
            (cell,) = bench.cells(f"{name}-{cpu}", plan)
            figures[cpu, name] = cell.cycles / cell.iterations
    return figures


def _walks(bench: Bench) -> list[Comparison]:
    """The recorded parts are virtual machines. The profiles' fixed delay for that is left out."""
    nested = {"stlb.walk_cycles": 0, "vm.walk_cycles": load_profile("zen3")["vm.walk_cycles"]}
    records = shipped_records()
    profiles = [load_profile(cpu).changed(nested) for cpu in bench.among(*records)]
    setups = {
        each.name: Setup(each, probe.guest_job(each, "memory"), virtual=True) for each in profiles
    }
    return [
        Comparison(
            experiment=NAME,
            cpu=cpu,
            name=name,
            simulated=figures[name],
            hardware=records[cpu].probes.microbenchmarks[name],
            basis="fitted" if cpu == FITTED_ON else "predicted",
            note="vm.walk_cycles" * (cpu == FITTED_ON),
        )
        for cpu, figures in sorted(bench.probes(setups).items())
        for name in ("page_walk", "parallel_page_walk")
    ]
