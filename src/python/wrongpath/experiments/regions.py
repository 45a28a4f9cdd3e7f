"""Runs a workload so that the part which its manifest names is what is measured."""

from dataclasses import replace

from wrongpath.guest.manifest import Manifest
from wrongpath.machine.simulation import Outcome, Simulation, Status


def run_region(simulation: Simulation, manifest: Manifest) -> Outcome:
    simulation.meter.heeds_work = not (manifest.has_window or manifest.programs)
    if manifest.has_window:
        return _run_window(simulation, manifest)
    if simulation.setup.detailed and manifest.untimed_preparation:
        return _run_prepared(simulation)
    return simulation.run()


def _run_prepared(simulation: Simulation) -> Outcome:
    simulation.run_to(0)
    simulation.machine.start_warming()
    while not (simulation.meter.marks.work_began or simulation.finished):
        simulation.advance()
    simulation.machine.detailed = True
    outcome = simulation.run()
    if simulation.meter.marks.work:
        return outcome
    return _unless_failed(
        outcome, "its manifest says untimed_preparation, but it never called m5_work_begin"
    )


def _run_window(simulation: Simulation, manifest: Manifest) -> Outcome:
    machine, skip = simulation.machine, manifest.skip or 0
    simulation.run_to(0)
    first = machine.user_instructions

    def reaches(position: int) -> bool:
        while not simulation.program_is_over:
            if (left := first + position - machine.user_instructions) <= 0:
                return True
            simulation.advance(most_user=left)
        return False

    machine.detailed = False
    reaches(skip - manifest.warming)
    machine.start_warming()
    if whole := reaches(skip):
        machine.detailed = simulation.setup.detailed
        simulation.meter.reset()
    if whole and manifest.measure and (whole := reaches(manifest.window_end)):
        simulation.end(Status.OK, "")
    ran = machine.user_instructions - first
    outcome = simulation.run()
    needs = "skip and measure need" if manifest.measure else "skip needs"
    wanted = f"{needs} {manifest.window_end:,}"
    return (
        outcome
        if whole
        else _unless_failed(outcome, f"it ended after {ran:,} user instructions, and {wanted}")
    )


def _unless_failed(outcome: Outcome, problem: str) -> Outcome:
    """A program's own failure is the better explanation."""
    if outcome.status != Status.OK or outcome.exit_status:
        return outcome
    return replace(outcome, status=Status.FAILED, message=problem)
