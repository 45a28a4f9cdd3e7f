"""Stores an experiment with all its inputs in one file. docs/files.md describes the format."""

import contextlib
import json
import os
import zipfile
from pathlib import Path

from pydantic import BaseModel

from wrongpath import __version__
from wrongpath.errors import RequestError
from wrongpath.experiments import stored_plan
from wrongpath.experiments.results import LARGEST_FILE, Results, read_results
from wrongpath.experiments.stored_plan import StoredPlan
from wrongpath.files import LARGEST_SOURCE, atomically, read_json, read_text
from wrongpath.folder import locked
from wrongpath.guest.late_files import digest_of_source
from wrongpath.guest.program_jobs import job_for
from wrongpath.guest.programs import GuestProgram
from wrongpath.ledger import EXPERIMENT
from wrongpath.machine.power_on import Guest
from wrongpath.parameters.designs import is_file
from wrongpath.policies import PolicySource
from wrongpath.policies.designs import designs_of

FORMAT = 1
CONTENTS, PLAN, RESULTS, CODE = "pack.json", "experiment.json", "results.json", "code"
AGAIN = "run the experiment again, and then pack it"


class PackedGuest(BaseModel):
    """Its parts are named as in the archive."""

    kernel: str
    initramfs: str
    late_files: list[str]
    epoch: int
    host: tuple[str, str] | None = None  # the kernel and the monitor around a virtual machine


class Contents(BaseModel):
    format: int = FORMAT
    version: str = __version__
    guests: dict[str, PackedGuest] = {}  # by the hash that the plan has
    code: list[str] = []  # the absolute path of each file of a policy or a predictor


def pack(folder: Path | str, file: Path | str) -> None:
    """Every input is read again, and must still be what the experiment in `folder` ran with."""
    folder, file = Path(folder).absolute(), Path(file).absolute()
    if not (folder / EXPERIMENT).is_file():
        raise RequestError(f"{folder} holds no matrix or sweep that this version has finished")
    if file.exists() and not _is_a_pack(file):
        raise RequestError(f"{file} exists, and is no pack; choose another name")
    with locked(folder):
        plan = read_json(folder / EXPERIMENT, StoredPlan, stored_plan.FORMAT, LARGEST_FILE)
        results = read_results(folder)
        if plan.sampling and plan.sampling.points:
            raise RequestError("a pack cannot hold the SimPoint files that this experiment read")
        if not plan.working_folder.is_dir():
            raise RequestError(f"{plan.working_folder}, in which the experiment ran, has gone")
        with contextlib.chdir(plan.working_folder):
            code, guests = _code(plan, results), _guests(plan)
            with (
                atomically(file) as stream,
                zipfile.ZipFile(
                    stream, "w", zipfile.ZIP_DEFLATED, compresslevel=4, strict_timestamps=False
                ) as archive,
            ):
                packed = {name: _add_guest(archive, guest) for name, guest in guests.items()}
                for path, content in code.items():
                    archive.writestr(code_member(path), content)
                archive.write(folder / EXPERIMENT, PLAN)
                archive.write(folder / "results.json", RESULTS)
                contents = Contents(guests=packed, code=list(code))
                archive.writestr(CONTENTS, json.dumps(contents.model_dump(), indent=2))


def code_member(path: str) -> str:
    return f"{CODE}{path}".encode(errors="backslashreplace").decode()


def _is_a_pack(file: Path) -> bool:
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        return CONTENTS in archive.namelist()
    return False


def _guests(plan: StoredPlan) -> dict[str, Guest]:
    for program in plan.programs:
        with contextlib.suppress(RequestError):  # the cache may have lost what was compiled
            job_for(GuestProgram(**dict(program)))
    guests = {}
    for software, earlier in plan.guests:
        guests[earlier] = software.build()
        if guests[earlier].digest != earlier:
            name = "".join(software.job.argv[:1])
            raise RequestError(f"the kernel or a file of {name} has changed; {AGAIN}")
    return guests


def _code(plan: StoredPlan, results: Results) -> dict[str, bytes]:
    recorded = {h for r in results.records for h in (r.inputs or {}).values()}
    files: dict[str, bytes] = {}
    for stored in plan.policies:
        if not stored.path.is_file():
            raise RequestError(
                f"the policy {stored.name} is no longer at {stored.path}; "
                "a replay's own pack can be passed on as it is"
            )
        text = read_text(stored.path, LARGEST_SOURCE)
        policy = PolicySource(stored.name, stored.path, text, stored.options)
        if policy.digest() not in recorded:
            raise RequestError(f"{policy.path} has changed, or never ran; {AGAIN}")
        files |= policy.own_files()
    for design in {each for profile in plan.read_profiles() for each in designs_of(profile)}:
        if design.digest not in recorded:
            raise RequestError(f"{design.source.path} has changed, or never ran; {AGAIN}")
        if is_file(design.source.name):
            texts = design.headers | {design.source.name: design.source.text}
            files |= {path: text.encode(errors="surrogateescape") for path, text in texts.items()}
    return {absolute(plan, path): content for path, content in sorted(files.items())}


def absolute(plan: StoredPlan, path: Path | str) -> str:
    return os.path.normpath(plan.working_folder / path)


def _add_guest(archive: zipfile.ZipFile, guest: Guest) -> PackedGuest:
    def add(source: Path | bytes) -> str:
        if (name := f"inputs/{digest_of_source(source)}") in archive.namelist():
            return name
        if isinstance(source, bytes):
            archive.writestr(name, source)
        else:
            archive.write(source, name)
        return name

    return PackedGuest(
        kernel=add(guest.kernel_file),
        initramfs=add(guest.image.initramfs),
        late_files=[add(file.source) for file in guest.image.late_files],
        epoch=guest.image.epoch,
        host=(add(guest.host.kernel_file), add(guest.host.monitor)) if guest.host else None,
    )
