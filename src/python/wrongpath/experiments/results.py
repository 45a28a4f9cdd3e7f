"""The records in results.json."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from wrongpath import __version__
from wrongpath.files import read_json, write_json
from wrongpath.guest.programs import Manifest
from wrongpath.machine.meter import Reading
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Outcome, Status
from wrongpath.policies.source import BUILT_IN

FORMAT = 1
Verdict = Literal["leaks", "blocked", "inconclusive", "unsupported"]
BRANCH_KINDS = {
    "conditional": "DirectCond",
    "indirect_jump": "IndirectUncond",
    "indirect_call": "CallIndirect",
    "return": "Return",
}


class MsrWrites(BaseModel):
    ibrs_set: int = 0
    ibrs_clear: int = 0
    ibpb: int = 0


class SampleNote(BaseModel):
    """Marks a cell as an estimate. Errors are half-widths of 95% intervals, if they can be told."""

    method: str = "simpoint"
    interval: int
    clusters: int
    samples: int
    detailed_instructions: int
    cycles_error_percent: float | None
    loss_error_points: float | None = None


class LossSplit(BaseModel):
    """Elapsed cycles beyond the baseline's. The causes and the remainder add up to them."""

    extra_cycles: int
    user: dict[str, int]
    kernel: dict[str, int]
    remainder: int


class Probe(BaseModel):
    """What the attacker measured for the secret's first byte, in ticks of the TSC."""

    latencies: list[int]
    threshold: int | None = None
    secret_byte: int


class Flip(BaseModel):
    """Changes to the profile under which, together, an attack leaks."""

    changes: list[str]  # as --set takes them
    instead_of: list[str] = []  # for each, the profile's own value and what that rests on

    def __str__(self) -> str:
        return " and ".join(self.changes)


class Firmness(BaseModel):
    """Whether an attack that did not leak would, with a longer window or another reading."""

    grade: Literal["firm", "fragile", "unknown"]
    tried: list[str] = []
    leaks_if: list[Flip] = []


class Record(BaseModel):
    """What cells and leaks have in common. Figures cover the measured region only."""

    model_config = ConfigDict(extra="allow")

    cpu: str
    mode: int | None
    linux: str | None = None  # a row of Linux's own mitigations, which has no mode
    pti: bool
    policy: str = BUILT_IN
    policy_storage_bits: int = 0  # for each core
    policy_counts: dict[str, int] = {}
    cmdline: str = ""
    cores: int = 1
    threads: int = 1
    seed: int = 0
    varied: dict[str, Any] = {}  # its point in a sweep
    status: Status = Status.OK
    message: str = ""
    warnings: list[str] = []
    kernel: str = ""  # the guest's own release string
    vulnerabilities: dict[str, str] = {}
    msr_writes: MsrWrites = MsrWrites()
    kernel_entries: int = 0
    cycles: int = 0
    instructions: int = 0
    seconds: float = 0.0
    host_seconds: float = 0.0
    folder: str = "."  # of stats.txt, relative to results.json


class Cell(Record):
    workload: str
    timing: str = "detailed"
    exit_status: int = 0
    user_instructions: int = 0
    user_cycles: int = 0  # summed over the CPUs, as is the next
    kernel_cycles: int = 0
    wrong_path_instructions: int = 0
    stall_cycles: dict[str, dict[str, int]] = {}  # by "user" and "kernel", then by cause
    mpki: dict[str, float] = {}  # by kind of branch
    kernel_entries_per_second: float = 0.0
    iterations: int = 1
    unit: str = ""  # what an iteration is called
    microseconds_per_iteration: float = 0.0
    sampled: SampleNote | None = None
    loss_percent: float | None = None  # None where there is no baseline to compare with
    loss_split: LossSplit | None = None

    def count_in(self, manifest: Manifest) -> None:
        """Takes the number and name of its iterations from its workload."""
        self.iterations, self.unit = manifest.iterations or 1, manifest.unit
        self.microseconds_per_iteration = round(1e6 * self.seconds / self.iterations, 6)


class Leak(Record):
    attack: str
    verdict: Verdict = "inconclusive"
    bytes_recovered: int = 0
    bytes_total: int = 16
    error_rate: float = 1.0  # the share of the secret's bytes that it did not get right
    bytes_per_second: float = 0.0  # right ones, in simulated time; 0 unless it leaks
    probe: Probe | None = None
    control_bytes_recovered: int | None = None
    witness: list[dict[str, Any]] = []
    firmness: Firmness | None = None  # None if it leaks, or if that was not looked into


class Results(BaseModel):
    model_config = ConfigDict(extra="allow")

    format: int = FORMAT
    version: str = __version__
    overrides: dict[str, Any] = {}
    cells: list[Cell] = []
    leaks: list[Leak] = []

    @property
    def failures(self) -> list[Record]:
        failed = (Status.FAILED, Status.LIMIT)
        return [record for record in (*self.cells, *self.leaks) if record.status in failed]

    def write(self, folder: Path) -> None:
        write_json(folder / "results.json", self)


def read_results(path: Path) -> Results:
    """From results.json, or from the folder that holds it."""
    return read_json(path / "results.json" if path.is_dir() else path, Results, FORMAT)


def as_text(name: str) -> str:
    """A name from the command line, whose bytes may not be UTF-8, as JSON can hold it."""
    return name.encode(errors="replace").decode()


def describe(setup: Setup, outcome: Outcome | None) -> dict[str, Any]:
    """The fields of a Record."""
    fields: dict[str, Any] = {
        "cpu": as_text(setup.profile.name),
        "mode": None if setup.linux and not setup.mode else setup.mode,
        "linux": setup.linux,
        "pti": setup.pti,
        "policy": as_text(setup.policy.name) if setup.policy else BUILT_IN,
        "cmdline": as_text(setup.cmdline),
        "cores": setup.cores,
        "threads": setup.threads,
        "seed": setup.seed,
    }
    if outcome is None:
        return fields
    region = outcome.region
    vulnerabilities = {
        key.removeprefix("vulnerabilities/"): line
        for key, line in sorted(outcome.facts.items())
        if key.startswith("vulnerabilities/")
    }
    return fields | {
        "pti": setup.pti or "pti" in outcome.facts.get("flags", "").split(),
        "warnings": [as_text(warning) for warning in outcome.warnings],
        "policy_storage_bits": setup.policy.storage_bits(setup.profile) if setup.policy else 0,
        "policy_counts": _vector(region, "policy.counts"),
        "status": outcome.status,
        "message": as_text(outcome.message),
        "kernel": outcome.facts.get("release", ""),
        "vulnerabilities": vulnerabilities,
        "msr_writes": MsrWrites(
            ibrs_set=region.total("writesIbrsSet"),
            ibrs_clear=region.total("writesIbrsClear"),
            ibpb=region.total("ibpbs"),
        ),
        "kernel_entries": region.total("kernelEntries"),
        "cycles": region.cycles,
        "instructions": region.instructions,
        "seconds": region.cycles / setup.profile.number("clock.core_hz"),
        "host_seconds": round(region.host_seconds, 4),
    }


def cell_of(setup: Setup, outcome: Outcome, workload: str) -> Cell:
    region, fields = outcome.region, describe(setup, outcome)
    thousands = max(region.instructions, 1) / 1000
    return Cell(
        **fields,
        workload=as_text(workload),
        timing="detailed" if setup.detailed else "fast",
        exit_status=outcome.exit_status,
        user_instructions=region.total("numUserInsts"),
        user_cycles=region.total("userCycles"),
        kernel_cycles=region.total("numCycles") - region.total("userCycles"),
        wrong_path_instructions=region.total("commitSquashedInsts"),
        stall_cycles={side: _vector(region, f"stallCycles.{side}") for side in ("user", "kernel")},
        mpki={
            kind: round(region.total(f"mispredicted_0::{name}") / thousands, 4)
            for kind, name in BRANCH_KINDS.items()
        },
        kernel_entries_per_second=round(fields["kernel_entries"] / (fields["seconds"] or 1), 1),
    )


def _vector(region: Reading, name: str) -> dict[str, int]:
    """The counters called NAME::LABEL, by label."""
    labels = sorted({key.partition(f"{name}::")[2] for key in region.counters} - {""})
    return {label: region.total(f"{name}::{label}") for label in labels}
