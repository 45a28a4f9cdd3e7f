"""What is explained, audited or traced: an attack, a workload, or one of the host's programs."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.experiments import trials
from wrongpath.experiments.tasks import Task
from wrongpath.guest.programs import GuestProgram
from wrongpath.machine.power_on import Guest, Software
from wrongpath.machine.setup import Setup
from wrongpath.machine.shared_boot import RecentBoots
from wrongpath.machine.simulation import Simulation, Status
from wrongpath.machine.streams import Streams


@dataclass(frozen=True)
class Subject:
    name: str
    setup: Setup
    control: Setup  # the same with all protection off

    @classmethod
    def of_program(
        cls, program: GuestProgram, setup: Setup, more: Mapping[str, Any] | None = None
    ) -> "Subject":
        """`setup`'s own job is replaced, and its CPUs are raised to what the manifest needs.

        `more` is added to the program's job.
        """
        setup = setup.with_at_least(program.manifest.cores, program.manifest.threads_needed)
        more = more or {}
        setup = replace(setup, job=trials.job_for(program, more.get("root")).extended(more))
        return cls(program.name, setup, Task(setup, program, True).reference.setup)

    @classmethod
    def of_job(cls, setup: Setup) -> "Subject":
        return cls(Path(setup.job.program).name, setup, trials.control_for(setup))

    @property
    def second_control(self) -> Setup:
        return trials.second_control_for(self.control)

    @property
    def title(self) -> str:
        setup = self.setup
        row = f"Linux's {setup.linux}" if setup.linux else f"mode {setup.mode}"
        words = [setup.profile.name, row, "PTI" * setup.pti, setup.cmdline]
        words += ["virtual" * setup.nests, setup.host_cmdline]
        words += [f"policy {setup.policy.name}"] if setup.policy else []
        return f"{self.name} on {', '.join(word for word in words if word)}"

    @property
    def slug(self) -> str:
        return re.sub(r"[^\w=]+", "-", self.title, flags=re.ASCII)[:200]

    def planted(self, setup: Setup | None = None, number: int = 0) -> Setup:
        """With a secret, and with a host's program at the same addresses in every run."""
        setup = setup or self.setup
        cmdline = f"{setup.cmdline} norandmaps".strip() if setup.job.from_host else setup.cmdline
        return replace(setup, secret=trials.secret_for(setup.seed, number), cmdline=cmdline)

    @functools.cached_property
    def _guest(self) -> Guest:
        return Guest.of(self.setup)

    @functools.cached_property
    def _boots(self) -> RecentBoots:
        return RecentBoots()

    def boot(self, setup: Setup, folder: Path) -> Simulation:
        return self._boots.start(setup, folder, Streams(), self._guest_for(setup))

    def _guest_for(self, setup: Setup) -> Guest | None:
        return self._guest if Software.of(setup) == Software.of(self.setup) else None

    def control_recovers_secret(self, folder: Path) -> bool:
        """By what it prints, as a verdict would have it."""
        setup, (streams, output) = self.planted(self.control), trials.captured()
        self._boots.start(setup, folder, streams, self._guest_for(setup)).run()
        report = output.getvalue().decode(errors="replace")
        return trials.bytes_right(report, setup.secret) >= trials.LEAKS_FROM

    def started(self, folder: Path) -> Simulation:
        """At the program's first instruction."""
        simulation = self.boot(self.planted(), folder)
        simulation.run_to(0)
        if simulation.finished:
            self.check_ending(simulation)
        return simulation

    def check_ending(self, simulation: Simulation) -> None:
        """That nothing was seen means nothing unless the program ran to its end."""
        outcome = simulation.run()
        if outcome.status == Status.UNSUPPORTED:
            raise RequestError(outcome.message)
        crashed = outcome.exit_status > 128 or (
            outcome.exit_status and not self.setup.job.from_host
        )
        if outcome.status != Status.OK or crashed:
            raise WrongpathError(
                outcome.message or f"{self.name} ended with status {outcome.exit_status}"
            )
