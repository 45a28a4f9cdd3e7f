"""What a check is given, and what it finds."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from wrongpath.errors import choose
from wrongpath.labs.confinement import Confinement
from wrongpath.parameters import Profile, load_profile

NOISE = {"noise.refetch_per_mille": 20, "noise.timer_per_mille": 100}


@dataclass(frozen=True)
class CheckOptions:
    compiler: str = "gcc"
    optimise: str = "2"
    noise: bool = False
    max_instructions: int = 100_000_000  # for each run of a student's program
    jobs: int | None = None
    confinement: Confinement | None = None  # for code that is not one's own
    # The kernel's protection in labs 1 to 3, for seeing which step it stops.
    mode: int = 0
    linux: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "compiler", choose("compiler", self.compiler, ["gcc", "clang"]))
        object.__setattr__(
            self, "optimise", choose("level", self.optimise.lstrip("-Oo"), list("0123s"))
        )

    @property
    def protected(self) -> bool:
        return bool(self.mode or self.linux)

    def profile(self) -> Profile:
        """Meltdown is off, so that nothing reads the kernel's secret directly."""
        return load_profile("skylake").changed(
            {"isolation.faulting_loads": True, **(NOISE if self.noise else {})}
        )


@dataclass(frozen=True)
class Attempt:
    path: Path  # of the student's file
    variant: int
    seed: int  # decides the secrets
    options: CheckOptions
    scratch: Path


@dataclass(frozen=True)
class Step:
    """Only what a student's code cannot forge carries marks. The rest says what went wrong."""

    name: str
    passed: bool
    detail: str = ""
    marks: float = 0.0  # earned, of the lab's 100
    output: str = ""  # what the program printed
    extra: bool = False  # its marks are beyond the 100, and the lab is passed without it


Steps = Iterator[Step]


def worth(marks: int, name: str, passed: bool, detail: str = "", hint: str = "") -> Step:
    """A step that earns all of its marks or none. The hint is shown only if it fails."""
    return Step(
        name, passed, "; ".join(filter(None, [detail, hint * (not passed)])), marks * passed
    )


@dataclass
class Marks:
    lab: int
    steps: list[Step] = field(default_factory=list)

    @property
    def score(self) -> int:
        return round(sum(step.marks for step in self.steps if not step.extra))

    @property
    def extra(self) -> int:
        return round(sum(step.marks for step in self.steps if step.extra))

    @property
    def passed(self) -> bool:
        return self.score == 100

    @property
    def first_failure(self) -> Step | None:
        return None if self.passed else next((step for step in self.steps if not step.passed), None)
