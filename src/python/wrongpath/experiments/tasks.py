"""One simulation of a matrix or a sweep, and the name under which its result is kept."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from wrongpath import __version__
from wrongpath.experiments import trials
from wrongpath.experiments.results import Cell, Leak, as_text, describe
from wrongpath.guest.cache import digest
from wrongpath.guest.programs import GuestProgram
from wrongpath.machine.power_on import Guest
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Status
from wrongpath.parameters import Profile
from wrongpath.parameters.units import TABLES
from wrongpath.policies import PolicySource


class Estimates(BaseModel):
    """The cells of one sampled run."""

    format: Literal[1] = 1
    by_mode: dict[int, Cell]


Result = Cell | trials.Attempt | Estimates
PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Task:
    """Equal tasks run once, so mode 0 doubles as baseline and as control."""

    setup: Setup
    program: GuestProgram
    is_attack: bool
    role: str = field(default="", compare=False)
    firmness: bool = False  # an attack that finds nothing runs again, under what is in doubt

    @property
    def name(self) -> str:
        setup = self.setup
        row = f"linux-{setup.linux}" if setup.linux else f"mode{setup.mode}"
        policy = re.sub(r"[^\w.=]", "-", setup.policy.name) if setup.policy else ""
        words = [setup.profile.name, row, "pti" * setup.pti, policy, self.program.name, self.role]
        return re.sub(r"[/\0]", "-", "-".join(word[:60] for word in words if word))

    @property
    def bulk(self) -> tuple[bool, bool, int, bool]:
        """Larger for tasks that tend to take longer. Those start first, lest they end alone."""
        runs_host_programs = bool(self.program.manifest.needs or not self.program.manifest.sources)
        mitigated = self.setup != self.setup.unmitigated()
        return runs_host_programs, not self.is_attack, self.setup.cpus, self.firmness and mitigated

    @property
    def reference(self) -> "Task":
        """An attack's control, or a workload's baseline."""
        if self.is_attack:
            protections = self.program.manifest.protections
            job = self.setup.job
            job = replace(job, argv=tuple(a for a in job.argv if not a.startswith(protections)))
            control = replace(trials.control_for(self.setup), job=job)
            return replace(self, setup=control, role="control")
        return replace(self, setup=self.setup.unmitigated(), role="baseline")

    @property
    def second_control(self) -> "Task":
        """For an attack whose control finds nothing."""
        control = self.reference
        setup = trials.second_control_for(control.setup)
        return replace(control, setup=setup, role="second-control", firmness=False)

    def fingerprint(self, guest: Guest) -> str:
        """A hash of everything that affects the result."""
        program = [self.program.name, self.program.manifest.model_dump_json(), str(self.is_attack)]
        # Firmness goes by the profile's marks too, and quotes them.
        marks = repr(self.setup.profile.settings) if self.firmness else ""
        code = [source_digest(), _engine_digest()]
        return digest([guest.pin(self.setup).fingerprint(), *program, marks, *code])

    def with_pinned_policy(self, pin: Callable[[PolicySource], PolicySource]) -> "Task":
        policy = self.setup.policy
        return replace(self, setup=replace(self.setup, policy=pin(policy))) if policy else self

    def with_designs(self, known: dict[Profile, tuple[Any, ...]]) -> "Task":
        """It then carries its compiled predictors. `known` remembers them."""
        if not self.setup.has_designs:
            return self
        profile = self.setup.profile
        designs = known[profile] = known.get(profile) or self.setup.designs_in_use
        return replace(self, setup=replace(self.setup, designs=designs))

    def run(self, guest: Guest, folder: Path) -> Result:
        if self.is_attack:
            return trials.run_attack(self.setup, self.program, folder, guest, self.firmness)
        return trials.run_workload(self.setup, self.program, folder, guest)

    def failed(self, message: str) -> Result:
        fields = describe(self.setup, None)
        fields.update(status=Status.FAILED, message=as_text(message))
        if self.is_attack:
            return trials.Attempt(
                leak=Leak(**fields, attack=as_text(self.program.name)), doubt=as_text(message)
            )
        return Cell(**fields, workload=as_text(self.program.name))


@functools.cache
def source_digest() -> str:
    """Of the Python code and the tables of micro-ops, which one version has alike everywhere."""
    code = (path for path in sorted(PACKAGE.rglob("*.py")) if PACKAGE / "data" not in path.parents)
    tables = sorted(TABLES.glob("*.toml"))
    return digest([__version__, *(path.read_bytes() for path in (*code, *tables))])


@functools.cache
def _engine_digest() -> str:
    return digest(path.read_bytes() for path in sorted(PACKAGE.glob("_engine*.so")))
