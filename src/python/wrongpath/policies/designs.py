"""The predictors that stand in for the vendor's. Each is one file of C++, ours or a user's."""

import functools
import random
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from wrongpath._engine import BRANCH_KINDS, DesignPlugin, Predictor, PredictorBench
from wrongpath.errors import RequestError
from wrongpath.files import LARGEST_SOURCE, read_text
from wrongpath.guest.cache import digest
from wrongpath.parameters import Profile
from wrongpath.parameters.designs import KEYS, VENDOR, file_of
from wrongpath.policies.file import PolicyError, PolicyFile
from wrongpath.policies.plugins import blame, compile_plugin, digest_of_code, line_of_hook, unpack
from wrongpath.workers import Failure, run_apart

METHODS = ("constructor", "predict", "follow", "train")
BRANCHES_TRIED = 2000


@dataclass(frozen=True)
class Design:
    """It carries its library, so it is the same after an edit, and on another machine."""

    key: str
    source: PolicyFile  # whose name is the key's value
    digest: str
    library: bytes = field(repr=False, compare=False)
    headers: dict[str, str] = field(repr=False, compare=False)  # the user's own, by path

    def add_to(self, predictor: Predictor, profile: Profile, seed: int, core: int) -> None:
        source, library = self.source, unpack(self.library)
        source.set_limit(profile, {name: line_of_hook(source, name) for name in METHODS})
        blamed = functools.partial(blame, source, library)
        try:
            plugin = DesignPlugin(str(library), blamed)
        except ValueError as error:
            raise source.error(source.text.count("\n"), str(error)) from None
        if (own := f"{plugin.structure}.kind") != self.key:
            line = line_of_hook(source, "constructor")
            raise source.error(line, f"this is a predictor for {own}, not for {self.key}")
        plugin.add_to(predictor, profile.for_engine() | {"seed": seed, "core": core}, blamed)


def designs_of(profile: Profile, known: Iterable[Design] = ()) -> tuple[Design, ...]:
    """One that is not `known` is compiled and tried, so that a mistake in it costs no work."""
    found = {(each.key, each.source.name): each for each in known}
    return tuple(
        found.get((key, str(profile[key]))) or _tried(_compiled(key, str(profile[key])), profile)
        for key in KEYS
        if profile[key] != VENDOR
    )


def _compiled(key: str, value: str) -> Design:
    source = PolicyFile(value, file_of(value), read_text(file_of(value), LARGEST_SOURCE))
    try:
        library, headers = compile_plugin(source)
    except PolicyError as error:
        raise RequestError(str(error)) from None
    return Design(key, source, digest([digest_of_code(library)]), _bytes_of(library), headers)


@functools.cache
def _bytes_of(library: Path) -> bytes:
    return library.read_bytes()


_SOUND: set[tuple[Design, object]] = set()


def _tried(design: Design, profile: Profile) -> Design:
    """In a process of its own, since it may crash or never end."""
    trial = design, profile[design.key.replace(".kind", ".size")]
    if trial not in _SOUND:
        answer = run_apart(functools.partial(_exercise, design, profile))
        if isinstance(answer, Failure):
            named = answer.message.startswith(path := str(design.source.path))
            raise RequestError(answer.message if named else f"{path}: {answer.message}")
        _SOUND.add(trial)
    return design


def _exercise(design: Design, profile: Profile) -> None:
    bench, chance = PredictorBench(profile.for_engine()), random.Random(0)
    design.add_to(bench.predictor, profile, 0, 0)
    for _ in range(BRANCHES_TRIED):
        number = chance.randrange(48)
        kind, pc = 1 + number % (len(BRANCH_KINDS) - 1), 0x40_0000 + 37 * number
        target = pc + 0x100 * (1 + chance.randrange(3) * ("indirect" in BRANCH_KINDS[kind]))
        falls = BRANCH_KINDS[kind] == "conditional" and chance.random() < 0.4
        bench.execute(0, kind, pc, pc + 1 if falls else target, target)
