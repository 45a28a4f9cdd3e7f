"""The records in results.json."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from wrongpath import __version__
from wrongpath.experiments.description import BRANCH_KINDS as BRANCH_KINDS
from wrongpath.experiments.description import FORMAT as FORMAT
from wrongpath.experiments.description import as_text as as_text
from wrongpath.experiments.description import describe as describe
from wrongpath.experiments.description import describe_cell
from wrongpath.experiments.tidy import overview_html, tidy
from wrongpath.files import atomically, read_json, write_json
from wrongpath.guest.programs import GuestProgram, Manifest
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Outcome, Status
from wrongpath.policies.source import BUILT_IN

if TYPE_CHECKING:
    import pandas

SEED = "seed"
Verdict = Literal["leaks", "blocked", "inconclusive", "unsupported"]
SECRET_BYTES = 16
LEAKS_FROM = 4  # chance gets so many right with p < 1e-6
MOST_RECORDS = 1_000_000
LARGEST_FILE = 16 * 2**10 * MOST_RECORDS
MOST_INDENTED = 2000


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


class Output(BaseModel):
    """A program's standard output."""

    length: int
    hash: str
    # If the program was cut short: the hash of its first 1, 2, 4 and so on bytes.
    starts: dict[int, str] | None = None


class Member(BaseModel):
    """One of several programs that ran together. Its cycles are those in which it had a CPU."""

    name: str
    cycles: int
    loss_percent: float | None = None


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
    predictor_storage_bits: dict[str, int] | None = None  # by "direction" and "indirect"
    policy_counts: dict[str, int] = {}
    unforeseen_inputs: list[str] = []  # that the policy read, so that the cell is never reused
    cmdline: str = ""
    cores: int = 1
    threads: int = 1
    seed: int = 0
    timing: str = "detailed"
    # Files of 0.1.0 and 0.2.0 lack these.
    overrides: dict[str, Any] | None = None  # what was changed in its profile
    inputs: dict[str, str] | None = None  # a hash of the content of each
    shipped: bool | None = None  # whether the CPU, kernel and program are the project's, unchanged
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

    @property
    def in_virtual_machine(self) -> bool:
        return bool((self.model_extra or {}).get("virtual"))

    @property
    def has_figures(self) -> bool:
        """Whether its program ran at all."""
        return self.status == Status.OK or (self.status != Status.UNSUPPORTED and self.cycles > 0)

    def _fill_in(self, **derived: float) -> None:
        """For figures that follow from others, and that an older file does not hold."""
        for name in derived.keys() - self.model_fields_set:
            setattr(self, name, derived[name])

    def _a_second(self, count: int) -> float:
        return round(count / self.seconds, 1) if self.seconds else 0.0


class Cell(Record):
    workload: str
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
    output: Output | None = None
    programs: list[Member] = []
    # The loss that the harmonic mean of their speeds, each over its baseline's, amounts to.
    harmonic_loss_percent: float | None = None

    @property
    def cost_percent(self) -> float | None:
        """The one figure that stands for it."""
        return self.harmonic_loss_percent if self.programs else self.loss_percent

    @model_validator(mode="after")
    def _derive(self) -> Self:
        self._fill_in(
            microseconds_per_iteration=round(1e6 * self.seconds / max(self.iterations, 1), 6),
            kernel_entries_per_second=self._a_second(self.kernel_entries),
        )
        return self

    def take_from(self, workload: GuestProgram) -> None:
        self.count_in(workload.manifest)
        self.shipped = self.shipped and workload.is_shipped()

    def count_in(self, manifest: Manifest) -> None:
        """Takes the number and name of its iterations from its workload."""
        self.iterations, self.unit = manifest.iterations or 1, manifest.unit
        self.microseconds_per_iteration = round(1e6 * self.seconds / self.iterations, 6)


class Leak(Record):
    attack: str
    verdict: Verdict = "inconclusive"
    bytes_recovered: int = 0
    bytes_total: int = SECRET_BYTES
    error_rate: float = 1.0  # the share of the secret's bytes that it did not get right
    bytes_per_second: float = 0.0  # right ones, in simulated time; 0 unless it leaks
    probe: Probe | None = None
    control_bytes_recovered: int | None = None
    witness: list[dict[str, Any]] = []
    firmness: Firmness | None = None  # None if it leaks, or if firmness was not tested

    @model_validator(mode="after")
    def _derive(self) -> Self:
        right = self.bytes_recovered
        self._fill_in(
            error_rate=1 - right / max(self.bytes_total, 1),
            bytes_per_second=self._a_second(right if right >= LEAKS_FROM else 0),
        )
        return self


class Results(BaseModel):
    model_config = ConfigDict(extra="allow")

    format: int = FORMAT
    version: str = __version__
    overrides: dict[str, Any] = {}
    cells: list[Cell] = []
    leaks: list[Leak] = []
    seeds: int = 1  # each workload ran under this many in each row

    @model_validator(mode="after")
    def _tell_shipped(self) -> Self:
        """An older file names only the changes to all its records together."""
        for record in self.records:
            if record.shipped is None:
                changed = self.overrides or record.varied or record.cmdline
                record.shipped = not changed and record.policy == BUILT_IN
        return self

    @property
    def records(self) -> list[Cell | Leak]:
        return [*self.cells, *self.leaks]

    @property
    def failures(self) -> list[Record]:
        failed = (Status.FAILED, Status.LIMIT)
        return [record for record in self.records if record.status in failed]

    def first_seed(self) -> "Results":
        """As if the workloads had run only once."""
        if self.seeds == 1:
            return self
        cells = [
            cell.model_copy(update={"varied": {k: v for k, v in cell.varied.items() if k != SEED}})
            for cell in self.cells
            if cell.seed == self.cells[0].seed
        ]
        return self.model_copy(update={"cells": cells, "seeds": 1})

    def frame(self) -> "pandas.DataFrame":
        """A row for each cell and each leak, with the columns of results.csv."""
        import pandas

        columns, rows = tidy(self.records)
        return pandas.DataFrame(rows, columns=columns).convert_dtypes()

    def _repr_html_(self) -> str:
        """For notebooks."""
        varied = dict.fromkeys(key for record in self.records for key in record.varied)
        return overview_html(self.frame(), list(varied))

    def write(self, folder: Path) -> None:
        if len(self.records) <= MOST_INDENTED:
            write_json(folder / "results.json", self)
            return
        with atomically(folder / "results.json") as file:  # a line for each record
            file.write(self.model_dump_json(exclude={"cells", "leaks"})[:-1].encode())
            for name, records in (("cells", self.cells), ("leaks", self.leaks)):
                file.write(f',\n"{name}": ['.encode())
                for number, record in enumerate(records):
                    file.write(b",\n"[not number :] + record.model_dump_json().encode())
                file.write(b"\n]")
            file.write(b"}\n")


def read_results(path: Path | str) -> Results:
    """From results.json, or from the folder that holds it."""
    path = Path(path)
    return read_json(
        path / "results.json" if path.is_dir() else path, Results, FORMAT, LARGEST_FILE
    )


def cell_of(setup: Setup, outcome: Outcome, workload: str) -> Cell:
    return Cell(**describe_cell(setup, outcome, workload))
