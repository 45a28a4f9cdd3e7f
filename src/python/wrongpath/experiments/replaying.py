"""Runs a packed experiment again from nothing but its pack, and compares the figures."""

import contextlib
import functools
import lzma
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from wrongpath.errors import RequestError
from wrongpath.experiments import packing, stored_plan
from wrongpath.experiments.packing import Contents, PackedGuest, absolute, code_member
from wrongpath.experiments.plan import Plan
from wrongpath.experiments.results import FORMAT, Record, Results
from wrongpath.experiments.runner import Progress, Runner
from wrongpath.experiments.stored_plan import StoredPlan
from wrongpath.files import LARGEST_SOURCE, Model, confined, make_folder, read_json, read_text
from wrongpath.guest.image import Image
from wrongpath.guest.late_files import LateFile
from wrongpath.machine.boot import read_kernel
from wrongpath.machine.nesting import Host
from wrongpath.machine.power_on import Guest, Software
from wrongpath.parameters import Profile
from wrongpath.parameters.designs import KEYS, is_file
from wrongpath.policies import PolicySource

LARGEST_UNPACKED, LARGEST_JSON = 64 * 2**30, 2**31
# These depend on the host, or on where files lie.
NO_FIGURES = {"host_seconds", "folder", "inputs", "shipped", "overrides", "job", "kernel_file"}
NO_FIGURES |= {"message", "warnings", "unforeseen_inputs"}


@dataclass(frozen=True)
class Difference:
    record: Record  # as it was packed
    figure: str
    packed: Any
    replayed: Any


@dataclass(frozen=True)
class Replay:
    packed: Results
    replayed: Results
    differences: list[Difference]


def replay(
    file: Path | str,
    folder: Path | str = "m5out",
    jobs: int | None = None,
    progress: Progress = lambda done, total: None,
    trust: bool | Callable[[Sequence[str]], bool] = False,
) -> Replay:
    """A pack with code runs only with `trust`, which may be a function of the code's files."""
    with TemporaryDirectory(prefix="wrongpath-") as scratch:
        with _opened(Path(file)) as archive:
            pack = _Pack(Path(file), archive, Path(scratch))
            code = pack.contents.code
            if code and not (trust(code) if callable(trust) else trust):
                raise RequestError(f"{file} holds code, which is not trusted, so nothing has run")
            plan, guests = pack.plan(), pack.guests()

        def packed_guest(software: Software) -> Guest:
            if software not in guests:
                raise RequestError(f"{file} lacks the files of {''.join(software.job.argv[:1])}")
            return guests[software]

        results = plan.run(
            Runner(Path(folder), jobs, None, progress, reuses=False, build=packed_guest)
        )
    return Replay(pack.results, results, list(_differences(pack.results, results)))


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[zipfile.ZipFile]:
    damage = zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, LookupError, RuntimeError
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_UNPACKED:
                raise RequestError(f"{file} holds more than {LARGEST_UNPACKED >> 30} GiB")
            yield archive
    except OSError as error:
        raise RequestError(f"{error.filename or file}: {error.strerror or error}") from None
    except (*damage, ValueError, OverflowError, MemoryError) as error:
        raise RequestError(f"{file} is no pack, or is damaged: {error}") from None


class _Pack:
    def __init__(self, file: Path, archive: zipfile.ZipFile, scratch: Path) -> None:
        self._file, self._archive, self._scratch = file, archive, scratch
        self._extracted = functools.cache(self._extract)
        self.contents = self._read(packing.CONTENTS, Contents, packing.FORMAT)
        self.results = self._read(packing.RESULTS, Results, FORMAT)
        self._plan = self._read(packing.PLAN, StoredPlan, stored_plan.FORMAT)

    def plan(self) -> Plan:
        stored, results = self._plan, self.results
        for path in self.contents.code:
            self._extracted(code_member(path))
        policies = [
            PolicySource(each.name, path, read_text(path, LARGEST_SOURCE), each.options)
            for each in stored.policies
            for path in [self._code(each.path)]
        ]
        wanted = stored.wanted(list(map(self._with_own_code, stored.read_profiles())), policies)
        if len(wanted) != len(results.records):
            raise LookupError("its results are not those of its experiment")
        if stored.sampling and stored.sampling.points:
            raise LookupError("it names files outside itself")
        return Plan(wanted, results.overrides, stored.sampling, results.seeds)

    def guests(self) -> dict[Software, Guest]:
        guests = {name: self._guest(each) for name, each in self.contents.guests.items()}
        return {software: guests[name] for software, name in self._plan.guests}

    def _guest(self, packed: PackedGuest) -> Guest:
        kernel = self._extracted(packed.kernel)
        late = tuple(
            LateFile(path, path.stat().st_size, path.stat().st_mtime_ns)
            for path in map(self._extracted, packed.late_files)
        )
        image = Image(self._archive.read(packed.initramfs), packed.epoch, [], late)
        host = Host.of(*map(self._extracted, packed.host)) if packed.host else None
        return Guest(read_kernel(kernel), image, kernel, host=host)

    def _with_own_code(self, profile: Profile) -> Profile:
        return replace(
            profile,
            settings=tuple(
                replace(each, value=str(self._code(str(each.value))))
                if each.key in KEYS and is_file(each.value)
                else each
                for each in profile.settings
            ),
        )

    def _code(self, path: Path | str) -> Path:
        """Only what the user has been told of."""
        if (listed := absolute(self._plan, path)) not in self.contents.code:
            raise LookupError(f"it does not list {listed} among its code")
        return self._extracted(code_member(listed))

    def _read(self, name: str, model: type[Model], newest_format: int) -> Model:
        path = self._extracted(name)
        try:
            return read_json(path, model, newest_format, LARGEST_JSON)
        except RequestError as error:
            raise RequestError(str(error).replace(str(path), f"{self._file}: {name}")) from None

    def _extract(self, name: str) -> Path:
        if not (path := confined(self._scratch, name)):
            raise LookupError(f"{name!r} leads out of it")
        make_folder(path.parent)
        with self._archive.open(name) as source, path.open("wb") as target:
            shutil.copyfileobj(source, target)
        return path


def _differences(packed: Results, replayed: Results) -> Iterator[Difference]:
    """A figure that the pack does not hold is no difference."""
    for one, other in zip(packed.records, replayed.records, strict=False):
        then = _flat(one.model_dump(mode="json", exclude=NO_FIGURES, exclude_unset=True))
        now = _flat(other.model_dump(mode="json"))
        for figure, value in then.items():
            if now.get(figure) != value:
                yield Difference(one, figure, value, now.get(figure))


def _flat(fields: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in fields.items():
        nested = isinstance(value, dict)
        flat |= _flat(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat
