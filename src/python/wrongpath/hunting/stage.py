"""Tries cases in the guest, and tells from the trainer's own timings which of them leak."""

import enum
import io
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.experiments.trials import checked, secret_for
from wrongpath.files import ROOT
from wrongpath.guest.compiler import compile_static
from wrongpath.guest.image import TOOLS, Job
from wrongpath.guest.programs import INSIDE_SOURCES
from wrongpath.hunting.assembly import SITES
from wrongpath.hunting.cases import EVERY_PAIR, Case
from wrongpath.hunting.programs import TRAINER, programs_of
from wrongpath.machine.power_on import Guest
from wrongpath.machine.setup import Setup
from wrongpath.machine.shared_boot import RecentBoots
from wrongpath.machine.simulation import Status
from wrongpath.machine.streams import Streams

HARNESS, COMMON = ROOT / "guest" / "hunt", ROOT / "attack-poc" / "common"
SHARED_SOURCES = [
    *(HARNESS / name for name in ("stage.c", "arena.c")),
    *(COMMON / name for name in ("attack.c", "channel.c", "kernel_victim.c", "host_victim.c")),
    *INSIDE_SOURCES,
]
# As in guest/hunt/stage.h and search.c.
STAGE, SCENE, PIECE, SEARCH = map(struct.Struct, ("<QI???B", "<III4H???B16s", "<iHBB", "<2sHI"))
TRIALS = 6


class Verdict(enum.Enum):
    NOTHING = enum.auto()
    MERELY_WRONG = enum.auto()  # a gadget has read the secret, but not as the trainer chose
    CHOSEN = enum.auto()


def encode_stage(cases: Sequence[Case]) -> bytes:
    pair, processes = EVERY_PAIR[cases[0].pair], max(case.processes for case in cases)
    in_guests = ("", "kernel", "user").index(pair.trainer_in_guest) | pair.victim_in_guest << 2
    return STAGE.pack(
        cases[0].flip,
        processes,
        pair.trainer_in_kernel,
        pair.victim_in_kernel,
        pair.on_sibling,
        in_guests,
    )


def encode_scene(case: Case) -> bytes:
    programs, pieces = programs_of(case), b""
    for owner, code in enumerate((programs.victim, *programs.trainers)):
        sites = ((at, SITES[kind], 1 + list(SITES).index(kind)) for at, kind in code.sites.items())
        for offset, run, model in (*((at, run, 0) for at, run in code.runs()), *sites):
            pieces += PIECE.pack(offset, len(run), owner, model) + run + bytes(-len(run) % 4)
    entries = TRAINER, case.victim.start
    others = case.first_victim, 1 + case.more_victims, case.bystanders, case.kernel_entries
    acts = len(programs.ways), bytes(programs.ways)
    size = SCENE.size + len(pieces)
    flags = case.hands_over, case.meanwhile, case.victim.touches_probe
    return SCENE.pack(size, *entries, *others, *flags, *acts) + pieces


@dataclass(frozen=True)
class Stage:
    setup: Setup
    guest: Guest
    _boots: RecentBoots = field(default_factory=RecentBoots, compare=False, repr=False)

    @classmethod
    def of(cls, setup: Setup, kvm: bool = False) -> "Stage":
        """The setup's own job is replaced."""
        search = compile_static([HARNESS / "search.c", *SHARED_SOURCES], [COMMON])
        job = Job(f"{TOOLS}/program", ("search",), tools=(("program", search),), kvm=kvm)
        # Lines that lie close together could bring each other in.
        secrets = (secret_for(setup.seed, number) for number in range(1000))
        secret = next(each for each in secrets if abs(each[0] - each[1]) > 16)
        setup = replace(setup.only_as_asked(), job=job, secret=secret)
        return cls(setup, Guest.of(setup))

    def try_cases(self, cases: Sequence[Case], trials: int = TRIALS) -> list[Verdict]:
        """In one simulation, so they must have the same pair and flip."""
        search = SEARCH.pack(self.setup.secret[:2], trials, len(cases))
        given = io.BytesIO(encode_stage(cases) + search + b"".join(map(encode_scene, cases)))
        output = io.BytesIO()
        setup = self.setup.with_at_least(1, EVERY_PAIR[cases[0].pair].threads)
        with TemporaryDirectory() as scratch:
            streams = Streams(given.read, output, output)
            run = self._boots.start(setup, Path(scratch), streams, self.guest)
            outcome = checked(run.run(), output.getvalue(), Path(scratch))
        if outcome.status != Status.OK:
            unsupported = outcome.status == Status.UNSUPPORTED
            raise (RequestError if unsupported else WrongpathError)(outcome.message)
        lines = output.getvalue().decode(errors="replace").splitlines()
        reports = [line.split()[1:] for line in lines if line.startswith("case:")]
        if len(reports) != len(cases):
            raise WrongpathError("the cache channel failed its self-test, so no leak could be seen")
        return [judge(case, words) for case, words in zip(cases, reports, strict=True)]


def judge(case: Case, words: Sequence[str]) -> Verdict:
    """From what guest/hunt/search.c prints for the first aim, the second, and the first again."""
    first, second = ([_leaks(word, gadget) for word in words] for gadget in (0, 1))
    if first == [True, False, True] and second == [False, case.has_second_gadget, False]:
        return Verdict.CHOSEN
    return Verdict.MERELY_WRONG if any(first + second) else Verdict.NOTHING


def _leaks(word: str, gadget: int) -> bool:
    """Whether, with each secret, at least half the trials find its line and not the other's."""
    return all(
        2 * sum(int(digit, 16) >> 2 * gadget & 3 == 1 << index for digit in word[index::2])
        >= len(word[index::2])
        for index in (0, 1)
    )
