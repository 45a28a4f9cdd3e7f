"""The mode matrix: what each mode costs, and what still leaks under it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from wrongpath.errors import RequestError
from wrongpath.experiments import trials
from wrongpath.experiments.plan import Plan
from wrongpath.experiments.plan import record as record
from wrongpath.experiments.plan import with_references as with_references
from wrongpath.experiments.results import SEED, Results
from wrongpath.experiments.runner import Progress, Runner
from wrongpath.experiments.stored_plan import Wanted
from wrongpath.experiments.tasks import Task
from wrongpath.guest.programs import GuestProgram
from wrongpath.machine.kernel_options import PTI_OPTIONS, options_in
from wrongpath.machine.linux_rows import ROWS, parse_linux_row
from wrongpath.machine.modes import MODES, parse_mode
from wrongpath.machine.setup import Setup
from wrongpath.machine.setup_options import AS_NEEDED
from wrongpath.parameters import Profile
from wrongpath.policies import PolicySource
from wrongpath.sampling.options import Sampling

# The fields of Setup that differ between its cells.
AXES = ("profile", "policy", "pti", "mode", "linux")
MOST_SEEDS = 1000


@dataclass(frozen=True)
class Matrix:
    profiles: Sequence[Profile]
    workloads: Sequence[GuestProgram] = ()
    attacks: Sequence[GuestProgram] = ()
    modes: Sequence[int] = tuple(MODES)
    pti: Sequence[bool] = (False,)
    cmdline: str = ""
    native_topology: bool = False
    seed: int = 0
    linux: Sequence[str] = ()  # rows of Linux's own mitigations, after the modes
    policies: Sequence[PolicySource | None] = (None,)  # every row runs under each
    firmness: bool = True  # an attack that finds nothing runs again, under what is in doubt
    # Any other fields of Setup or Job, such as {"threads": 2}, for every cell.
    common: Mapping[str, Any] = field(default_factory=dict, hash=False)
    seeds: int = 1  # each workload runs under so many, from `seed` on

    def __post_init__(self) -> None:
        for name in self.common.keys() & {*AXES, *(each.name for each in fields(self))}:
            raise RequestError(f"a matrix has its own {name}, so that cannot be in `common`")
        if not 1 <= self.seeds <= MOST_SEEDS:
            raise RequestError(f"there can be from 1 to {MOST_SEEDS:,} seeds, not {self.seeds:,}")
        for mode in self.modes:
            parse_mode(str(mode))
        for row in self.linux:
            parse_linux_row(row)
        if not (self.modes or self.linux):
            raise RequestError("nothing to run: name at least one mode or --linux row")
        programs = [*self.workloads, *self.attacks]
        if not programs:
            raise RequestError("nothing to run: name at least one workload or attack")
        for things in (self.profiles, programs, filter(None, self.policies)):
            names = [thing.name for thing in things]
            if twice := [name for name in names if names.count(name) > 1]:
                raise RequestError(f"two different things are both called {twice[0]}")

    def tasks(self) -> Iterator[Task]:
        programs = [(p, False) for p in self.workloads] + [(p, True) for p in self.attacks]
        shared = {"cmdline": self.cmdline, "seed": self.seed, **self.common}
        jobs = {each: trials.job_for(each, self.common.get("root")) for each, _ in programs}
        for profile, policy, (pti, mode, linux), (program, is_attack) in itertools.product(
            self.profiles, self.policies, self._rows(), programs
        ):
            cores, threads = program.manifest.cores, program.manifest.threads_needed
            if self.native_topology and not is_attack:
                cores = profile.number("topology.cores")
                threads = max(
                    profile.number("topology.threads"), threads * bool(program.manifest.share)
                )
            row = dict(zip(AXES, (profile, policy, pti, mode, linux), strict=True))
            setup = Setup.of(jobs[program], shared | row).only_as_asked()
            # Linux is left no choice that depends on siblings, once its mitigations are off.
            setup = replace(setup, threads=shared.get("threads", AS_NEEDED))
            setup = setup.with_at_least(cores, threads)
            if program.manifest.window_end > setup.max_instructions:
                most = f"the limit of {setup.max_instructions:,} instructions; raise --max-insts"
                raise RequestError(f"{program.origin}: skip and measure go beyond {most}")
            for seed in range(self.seed, self.seed + (1 if is_attack else self.seeds)):
                firmness = is_attack and self.firmness
                yield Task(replace(setup, seed=seed), program, is_attack, firmness=firmness)

    def wanted(self) -> Wanted:
        """Each task, with its seed if that is one of several."""
        several = self.seeds > 1
        return [
            (task, {SEED: task.setup.seed} if several and not task.is_attack else {})
            for task in self.tasks()
        ]

    def _rows(self) -> list[tuple[bool, int, str | None]]:
        """PTI, the mode and the Linux row. One that decides on PTI by itself runs once."""
        rows: list[tuple[bool, int, str | None]] = []
        for pti in self.pti:
            rows += [(pti, mode, None) for mode in self.modes]
            for name in map(parse_linux_row, self.linux):
                decides = PTI_OPTIONS & set(options_in(ROWS[name].options))
                rows.append((pti and not decides, 0, name))
        return list(dict.fromkeys(rows))

    def run(
        self,
        folder: Path | str,
        jobs: int | None = None,
        progress: Progress = lambda done, total: None,
        *,
        scheduler: str | None = None,
        sampling: Sampling | None = None,
    ) -> Results:
        """Runs every cell, and writes results.json into `folder`. Attacks are never sampled."""
        return run_together([self], folder, jobs, progress, scheduler=scheduler, sampling=sampling)

    def overrides(self) -> dict[str, object]:
        return {k: v for profile in self.profiles for k, v in profile.overrides().items()}


def run_together(
    matrices: Sequence[Matrix],
    folder: Path | str,
    jobs: int | None = None,
    progress: Progress = lambda done, total: None,
    *,
    scheduler: str | None = None,
    sampling: Sampling | None = None,
) -> Results:
    """For rows that are no grid. They share their baselines and controls, and one results.json."""
    plan = Plan(
        [each for matrix in matrices for each in matrix.wanted()],
        {k: v for each in matrices for k, v in each.overrides().items()},
        sampling,
        max((matrix.seeds for matrix in matrices), default=1),
    )
    return plan.run(Runner(Path(folder), jobs, scheduler, progress))
