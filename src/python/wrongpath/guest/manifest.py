"""What a manifest.toml says of a workload or an attack. docs/workloads.md is the manual."""

import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from wrongpath.parameters.counts import MOST
from wrongpath.parameters.kinds import COUNTS, Integer
from wrongpath.parameters.numbers import Ambiguous
from wrongpath.parameters.schema import MOST_CPUS

MOST_ITERATIONS = 10**15
MOST_TOGETHER = 16
ITERATIONS = "{iterations}"
NANOSECONDS = Integer(10**4, 10**10, {"us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9})
USUAL_WARMING = 20_000_000

# It becomes a file's name or a program's argument, and neither can hold a NUL.
Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]


def _read(kind: Integer, given: object, expected: str) -> int:
    try:
        return kind.parse(given)
    except Ambiguous:
        raise
    except ValueError:
        raise ValueError(f"it must be {expected}, not {given!r}") from None


def _count(given: object) -> int | None:
    kind = Integer(0, MOST, COUNTS)
    return None if given is None else _read(kind, given, 'a count, such as 250_000 or "1G"')


def _duration(given: object) -> object:
    if given is not None:
        with_unit = given if str(given).strip().lower().endswith("s") else ""
        _read(NANOSECONDS, with_unit or f"{given} without a unit", 'from "10us" to "10s"')
    return given


def _words(given: object) -> object:
    if not isinstance(given, str):
        return _texts(given)
    words = shlex.shlex(given, posix=False, punctuation_chars=True)
    words.whitespace_split = True
    for word in words:
        if not word.strip(words.punctuation_chars):
            raise ValueError(
                f"no shell reads this, so {word} would be an argument; use sh -c '...'"
            )
    return shlex.split(given)


def _texts(given: object) -> object:
    """A number among a program's arguments needs no quotes, and one path needs no list."""
    if isinstance(given, list):
        return [str(each) if type(each) is int else each for each in given]
    return [given] if isinstance(given, str) else given


def _settings(given: Any) -> object:
    if isinstance(given, dict):
        if odd := [name for name, value in given.items() if type(value) not in (str, int)]:
            raise ValueError(f"the value of {odd[0]} must be in quotes")
        given = [f"{name}={value}" for name, value in given.items()]
    given = _texts(given)
    for setting in given if isinstance(given, list | tuple) else ():
        if "=" not in str(setting)[1:]:
            raise ValueError(f"it takes NAME=VALUE, not {setting!r}")
    return given


Count = Annotated[int | None, BeforeValidator(_count)]
Words = Annotated[tuple[Word, ...], BeforeValidator(_texts)]


class Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=False)

    description: str = ""
    # It has one of these three: files to compile, a program of the host's, or other workloads.
    sources: tuple[Word, ...] = ()
    command: Annotated[tuple[Word, ...], BeforeValidator(_words)] = ()
    programs: tuple[Word, ...] = Field(default=(), max_length=MOST_TOGETHER)
    # A compiled workload gets this as its first argument, and a command in place of ITERATIONS.
    iterations: int | None = Field(default=None, ge=1, le=MOST_ITERATIONS)
    # What an iteration is called, if its time is worth showing.
    unit: str = ""
    arguments: Words = ()
    # An attack's control leaves out the arguments that start with one of these.
    protections: tuple[str, ...] = ()
    # Programs of the host's that it runs, copied to the same paths in the guest.
    needs: tuple[Word, ...] = ()
    packages: Words = ()  # Debian's, in which those are
    copies: Words = Field(default=(), alias="copy")
    env: Annotated[tuple[Word, ...], BeforeValidator(_settings)] = ()
    stdin: Word = ""
    # Whether a row fails if it prints something else than its baseline.
    check_output: bool | None = None
    # Until a workload's first m5_work_begin, caches and predictors follow but nothing is timed.
    untimed_preparation: bool = False
    # In user instructions. The last `warm` of those that are skipped warm the machine.
    skip: Count = None
    warm: Count = None
    measure: Count = None
    # Of the `programs`.
    share: Literal["thread", "siblings"] | None = None
    time_slice: Annotated[str | None, BeforeValidator(_duration)] = None
    cores: int = Field(default=1, ge=1, le=MOST_CPUS)
    threads: int = Field(default=1, ge=1, le=2)
    kvm: bool = False  # it runs virtual machines of its own

    @model_validator(mode="after")
    def _check(self) -> Self:
        counted = any(ITERATIONS in word for word in self.command)
        mistakes = {
            "it needs exactly one of sources, command and programs": sum(
                map(bool, (self.sources, self.command, self.programs))
            )
            != 1,
            f"a command needs both iterations and {ITERATIONS} in it, or neither": self.command
            and counted != bool(self.iterations),
            "measure must be at least 1": self.measure == 0,
            "warm is a part of skip, so it cannot be more": (self.warm or 0) > (self.skip or 0),
            "untimed_preparation goes with neither skip nor measure": self.untimed_preparation
            and self.has_window,
            "programs needs at least two": len(self.programs) == 1,
            "share and time_slice are for programs": (self.share or self.time_slice)
            and not self.programs,
            "siblings run two programs, and have no time_slice": self.share == "siblings"
            and (len(self.programs) != 2 or self.time_slice),
            "programs run whole, each with its own arguments and stdin": self.programs
            and (self.has_window or self.iterations or self.arguments or self.stdin),
        }
        for mistake, made in mistakes.items():
            if made:
                raise ValueError(mistake)
        return self

    def fields(self) -> dict[str, Any]:
        """As a file would have them."""
        return self.model_dump(by_alias=True)

    @property
    def has_window(self) -> bool:
        return bool(self.skip or self.measure)

    @property
    def window_end(self) -> int:
        return (self.skip or 0) + (self.measure or 0)

    @property
    def warming(self) -> int:
        return min(self.skip or 0, USUAL_WARMING) if self.warm is None else self.warm

    @property
    def slice_nanoseconds(self) -> int:
        """Linux's tick, unless it is chosen. Siblings have none."""
        return 0 if self.share == "siblings" else NANOSECONDS.parse(self.time_slice or "4ms")

    @property
    def threads_needed(self) -> int:
        return 2 if self.share == "siblings" else self.threads
