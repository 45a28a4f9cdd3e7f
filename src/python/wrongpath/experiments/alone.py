"""One program on one machine, outside any matrix: from power-on, from a checkpoint, or sampled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wrongpath.experiments.description import describe_cell, write_one_cell
from wrongpath.folder import claimed
from wrongpath.machine.power_on import Guest, booted
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Outcome, Simulation
from wrongpath.machine.streams import Streams
from wrongpath.sampling.options import Sampling

if TYPE_CHECKING:  # a plain run does not wait for pydantic
    from wrongpath.machine.checkpoint import Checkpoint

POLICY_AT_REST = "fast timing consults no predictor, so the policy acts only after `m5 switchcpu`"


@dataclass(frozen=True, order=True)
class Halt:
    """A place in the program at which to save a checkpoint, or from which to trace."""

    position: int  # in instructions
    traced: int = 0


@dataclass(frozen=True)
class Finished:
    outcome: Outcome
    cell: dict[str, Any]  # as results.json has it


def run_alone(
    setup: Setup,
    folder: Path,
    streams: Streams,
    halts: Sequence[Halt] = (),
    checkpoint: "Checkpoint | None" = None,
) -> Finished:
    """A request that is refused leaves the folder as it was."""
    guest = None if checkpoint else Guest.of(setup)
    if checkpoint:
        checkpoint.check(setup)
    if setup.policy:
        setup.policy.load()
    setup = replace(setup, designs=setup.designs_in_use)
    with claimed(folder, None):
        if checkpoint:
            simulation = checkpoint.restore(setup, folder, streams)
        else:
            simulation = booted(setup, folder, streams, guest)
        if setup.policy and not setup.detailed:
            simulation.warn_once(POLICY_AT_REST)
        for halt in sorted(halts):
            _visit(simulation, halt)
        outcome = simulation.run()
        cell = describe_cell(simulation.setup, outcome, Path(simulation.setup.job.program).name)
        write_one_cell(cell, folder)
    return Finished(outcome, cell)


def sample_alone(
    setup: Setup, folder: Path, streams: Streams, sampling: Sampling, jobs: int | None = None
) -> Finished:
    from wrongpath.experiments.sampled import sampled_cell
    from wrongpath.sampling.sampler import sample
    from wrongpath.workers import available_cpus

    sampling.check(setup.cpus)
    setup = Guest.of(setup).pin(setup)
    with claimed(folder, None):
        jobs = jobs or available_cpus()
        (result,) = sample(setup, [setup.mode], sampling, folder, jobs, streams).values()
        name = Path(setup.job.program).name
        cell = sampled_cell(setup, result, name, sampling).model_dump(mode="json")
        write_one_cell(cell, folder)
    return Finished(result.outcome, cell)


def _visit(simulation: Simulation, halt: Halt) -> None:
    from wrongpath.machine.checkpoint import save_checkpoint
    from wrongpath.machine.trace import trace

    simulation.run_to(halt.position)
    state, say = simulation.state, simulation.streams.warn
    if simulation.program_is_over or state.executed != halt.position:
        what = "trace" if halt.traced else "checkpoint"
        say(f"no {what} at {halt.position:,}: the program is at {state.executed:,}")
    elif halt.traced:
        with (simulation.folder / "trace.txt").open("w", errors="backslashreplace") as file:
            trace(simulation, halt.traced, file)
    else:
        say(f"saved {save_checkpoint(simulation)}")
