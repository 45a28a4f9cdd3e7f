"""Everything that decides what a simulation does."""

import functools
import random
from dataclasses import dataclass, replace
from pathlib import Path

from wrongpath._engine import Machine
from wrongpath.errors import RequestError
from wrongpath.guest.filesystem import EPOCH
from wrongpath.guest.image import Job
from wrongpath.machine.kernel_options import (
    MITIGATION_OPTIONS,
    PTI_OPTIONS,
    minds_siblings,
    options_in,
)
from wrongpath.machine.linux_rows import ROWS, LinuxRow, parse_linux_row
from wrongpath.parameters import Profile
from wrongpath.parameters.cpuid import Table, cpuid_table, is_amd, with_bits
from wrongpath.parameters.schema import MOST_CPUS
from wrongpath.parameters.uops import uops_for_engine
from wrongpath.policies.source import Declarations, PolicySource

DEFAULT_MAX_INSTRUCTIONS = 50 * 10**9
AS_NEEDED = 0

# A panic ends the run at once, and nothing waits for hardware that is not there.
BASE_OPTIONS = (
    "console=ttyS0 earlyprintk=serial nokaslr panic=-1 reboot=t tsc=reliable no_timer_check "
    "random.trust_bootloader=on pci=off i8042.noaux i8042.nokbd 8250.nr_uarts=1"
)


@dataclass(frozen=True)
class Setup:
    profile: Profile
    job: Job
    mode: int = 0
    pti: bool = False
    cmdline: str = ""
    kernel: Path | None = None  # None is our own patched kernel
    cores: int = 1
    threads: int = AS_NEEDED  # one, or the part's own where Linux's choices depend on them
    detailed: bool = True
    seed: int = 0
    max_instructions: int = DEFAULT_MAX_INSTRUCTIONS
    secret: bytes = b""  # for a planted victim
    # What a restored guest has already seen. Otherwise CPUID follows from the profile.
    cpuid: tuple[tuple[tuple[int, int], tuple[int, int, int, int]], ...] = ()
    linux: str | None = None  # a row of Linux's own mitigations
    policy: PolicySource | None = None

    def __post_init__(self) -> None:
        if self.linux is not None:
            object.__setattr__(self, "linux", parse_linux_row(self.linux))
        if self.threads == AS_NEEDED:
            object.__setattr__(self, "threads", self._threads_needed())
        if self.threads not in (1, 2):
            raise RequestError(f"a core has 1 or 2 threads, not {self.threads}")
        if not 1 <= self.cores * self.threads <= MOST_CPUS:
            raise RequestError(
                f"cores times threads must be from 1 to {MOST_CPUS}, "
                f"not {self.cores} times {self.threads}"
            )
        if self.pti and set(options_in(self.chosen_options)) & PTI_OPTIONS:
            raise RequestError("choose PTI with --pti, or in --cmdline or --linux, not with both")
        if not 0 <= self.seed < 2**63:
            raise RequestError(f"the seed must be from 0 to 2**63 - 1, not {self.seed}")

    def _threads_needed(self) -> int:
        left_to_linux = self._mitigates(self.chosen_options) and minds_siblings(self.chosen_options)
        least = self.linux_row.threads if self.linux_row else 1
        return max(least, self.profile.number("topology.threads") if left_to_linux else 1)

    def _mitigates(self, options: str) -> bool:
        """Linux's own mitigations are off, unless the user brought a kernel or asked for some."""
        return self.kernel is not None or bool(set(options_in(options)) & MITIGATION_OPTIONS)

    def with_at_least(self, cores: int, threads: int) -> "Setup":
        return replace(self, cores=max(self.cores, cores), threads=max(self.threads, threads))

    @property
    def cpus(self) -> int:
        return self.cores * self.threads

    @property
    def linux_row(self) -> LinuxRow | None:
        return ROWS[self.linux] if self.linux else None

    @property
    def kernel_without(self) -> tuple[str, ...]:
        """Options that our own kernel is to be built without."""
        return self.linux_row.without if self.linux_row else ()

    @property
    def chosen_options(self) -> str:
        row = self.linux_row.command_line() if self.linux_row else ""
        return f"{row} {self.cmdline}".strip()

    @property
    def replaces_init(self) -> bool:
        return "rdinit" in options_in(self.cmdline)

    @functools.cached_property
    def declared(self) -> Declarations:
        """By the policy, whose code this runs."""
        return self.policy.load().declarations if self.policy else Declarations()

    def command_line(self) -> str:
        chosen = f"{self.declared.cmdline} {self.chosen_options}".strip()
        words = [BASE_OPTIONS]
        # With one CPU, Linux would patch the LOCK prefixes out of its own code.
        if self.profile.number("topology.cores") * self.profile.number("topology.threads") > 1:
            words.append("noreplace-smp")
        if is_amd(self.profile):  # only Intel's CPUID tells the rate, and there is no PIT
            words.append(f"tsc_early_khz={self.profile.number('clock.tsc_hz') // 1000}")
        if not self._mitigates(chosen):
            words.append("mitigations=off")
        if not set(options_in(chosen)) & PTI_OPTIONS:
            words.append("pti=on" if self.pti else "pti=off")
        return " ".join([*words, chosen]).strip()

    def entropy(self) -> bytes:
        return random.Random(f"entropy {self.seed}").randbytes(64)

    def cpuid_table(self) -> Table:
        own = cpuid_table(self.profile, self.cores, self.threads)
        return dict(self.cpuid) or with_bits(own, self.declared.cpuid)

    def new_machine(self, epoch: int = EPOCH) -> Machine:
        """A machine that is wired, but has nothing in its memory."""
        wiring = {"cores": self.cores, "threads": self.threads, "seed": self.seed, "epoch": epoch}
        machine = Machine(
            self.profile.for_engine() | wiring, self.cpuid_table(), uops_for_engine(self.profile)
        )
        if self.policy:
            loaded = self.policy.load()
            machine.define_spec_ctrl_bits(loaded.declarations.spec_ctrl_bits)
            for core in range(self.cores):
                loaded.add_to(machine.predictor(core), self.profile, self.seed, core)
        return machine
