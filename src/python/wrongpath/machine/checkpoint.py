"""Checkpoints. docs/files.md describes the format."""

import hashlib
import json
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from wrongpath.errors import RequestError
from wrongpath.files import make_folder, write_atomically
from wrongpath.guest.image import Job
from wrongpath.machine.gem5_files import ticks
from wrongpath.machine.meter import Marks, Reading
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Simulation, State
from wrongpath.machine.streams import Streams
from wrongpath.parameters import Profile
from wrongpath.parameters.kinds import Value
from wrongpath.parameters.profile import profile_from_values

MAGIC = b"wrongpath checkpoint\n"
FORMAT = 1
# Raise this when the layout of a cache, a predictor or the pipeline changes. Older checkpoints
# still open, with those cold.
TIMING_MODEL = 1
FILE_NAME = "m5.cpt"
PREAMBLE = struct.Struct("<IQ32s")  # format, then the length and SHA-256 of the rest
LARGEST_FIELD = 3 * 2**30

# The guest has seen these, so they cannot change under it.
FIXED = ("identity.", "clock.", "system.", "spec_ctrl.ibrs=")
# These change nothing that caches and predictors hold.
IRRELEVANT_TO_TIMING = (
    "identity.original_microcode",
    "sim.decode_cache",
    "sim.shortcuts",
    "sim.idle_limit_seconds",
)


class Header(BaseModel):
    timing_model: int = TIMING_MODEL
    profile: str
    parameters: dict[str, Value]
    cpuid: list[tuple[tuple[int, int], tuple[int, int, int, int]]]
    job: Job
    mode: int
    pti: bool
    cmdline: str
    linux: str | None = None
    kernel: Path | None
    cores: int
    threads: int
    detailed: bool
    running_detailed: bool
    seed: int
    state: State
    reading: Reading
    marks: Marks
    fields: list[tuple[str, int, int]]  # name, compressed size and size, in the order stored


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    header: Header
    fields: dict[str, bytes]

    def setup(self) -> Setup:
        """The setup under which it was saved."""
        saved = self.header
        return Setup(
            profile_from_values(saved.profile, saved.parameters),
            saved.job,
            mode=saved.mode,
            pti=saved.pti,
            cmdline=saved.cmdline,
            linux=saved.linux,
            kernel=saved.kernel,
            cores=saved.cores,
            threads=saved.threads,
            detailed=saved.detailed,
            seed=saved.seed,
        )

    def restore(self, setup: Setup, folder: Path, streams: Streams) -> Simulation:
        """`setup` may differ from the saved one in timing and microarchitecture."""
        saved = self.setup()
        if setup.profile.setting("system.memory").mark == "default":
            memory = {"system.memory": saved.profile["system.memory"]}
            setup = replace(setup, profile=setup.profile.changed(memory))
        setup = replace(setup, cpuid=tuple(self.header.cpuid))
        self._check_compatible(saved, setup)
        warm = (
            self.header.timing_model == TIMING_MODEL
            and setup.detailed == saved.detailed
            and not _differences(saved.profile, setup.profile)
        )
        machine = setup.new_machine()
        state = self.header.state
        same_timing = setup.detailed == saved.detailed
        machine.detailed = self.header.running_detailed if same_timing else setup.detailed
        try:
            machine.restore(self.fields, warm)
        except ValueError as error:
            raise RequestError(f"{self.path} is damaged: {error}") from None
        if setup.detailed and not warm:
            streams.warn(
                "the timing differs from the checkpoint's, so caches and predictors start cold"
            )

        simulation = Simulation(setup, machine, folder, streams)
        simulation.on_checkpoint = save_checkpoint
        simulation.state = replace(state, events=list(state.events))
        simulation.meter.continue_from(self.header.reading, replace(self.header.marks))
        unread = state.input_read
        while unread and (skipped := streams.stdin(min(unread, 2**20))):
            unread -= len(skipped)
        return simulation

    def _check_compatible(self, saved: Setup, setup: Setup) -> None:
        if (setup.cores, setup.threads) != (saved.cores, saved.threads):
            raise RequestError(
                f"{self.path} has {saved.cores} cores of {saved.threads} threads; "
                "a restore cannot change the topology"
            )
        for key in _differences(saved.profile, setup.profile):
            if f"{key}=".startswith(FIXED):
                raise RequestError(
                    f"{self.path} has {key}={saved.profile[key]}; a restore cannot change CPUID, "
                    "the clocks or the size of RAM"
                )


def _differences(one: Profile, other: Profile) -> list[str]:
    values = other.as_loaded().values()
    changed = [key for key, value in one.as_loaded().values().items() if value != values[key]]
    return [key for key in changed if key not in IRRELEVANT_TO_TIMING]


def save_checkpoint(simulation: Simulation) -> Path:
    """Writes cpt.TICK/m5.cpt into the simulation's folder, and returns its path."""
    setup, machine = simulation.setup, simulation.machine
    fields = machine.save(timing=True)
    packed = {name: zlib.compress(data, 1) for name, data in fields.items()}
    header = Header(
        profile=setup.profile.name,
        parameters=setup.profile.values(),
        cpuid=list(setup.cpuid_table().items()),
        job=setup.job,
        mode=setup.mode,
        pti=setup.pti,
        cmdline=setup.cmdline,
        linux=setup.linux,
        kernel=setup.kernel,
        cores=setup.cores,
        threads=setup.threads,
        detailed=setup.detailed,
        running_detailed=machine.detailed,
        seed=setup.seed,
        state=simulation.state,
        reading=simulation.meter.read(),
        marks=simulation.meter.marks,
        fields=[(name, len(packed[name]), len(data)) for name, data in fields.items()],
    )
    text = json.dumps(header.model_dump(), default=str).encode()
    body = b"".join([text, b"\n", *packed.values()])
    path = simulation.folder / f"cpt.{ticks(machine.cycle, simulation.core_hz)}" / FILE_NAME
    make_folder(path.parent)
    write_atomically(
        path, MAGIC, PREAMBLE.pack(FORMAT, len(body), hashlib.sha256(body).digest()), body
    )
    return path


def load_checkpoint(path: Path) -> Checkpoint:
    """From the file, or from the folder that holds it."""
    path = path / FILE_NAME if path.is_dir() else path
    try:
        with path.open("rb") as file:
            magic, preamble = file.read(len(MAGIC)), file.read(PREAMBLE.size)
            if magic != MAGIC:
                raise RequestError(f"{path} is not a wrongpath checkpoint")
            body = file.read()
    except OSError as error:
        raise RequestError(f"{path}: {error.strerror}") from None
    if len(preamble) < PREAMBLE.size:
        raise RequestError(f"{path} is truncated")
    version, length, checksum = PREAMBLE.unpack(preamble)
    if version != FORMAT:
        raise RequestError(f"{path} has format {version}; this version reads {FORMAT}")
    if len(body) < length:
        raise RequestError(f"{path} is truncated: {length - len(body):,} bytes are missing")
    if hashlib.sha256(body).digest() != checksum:
        raise RequestError(f"{path} is damaged: its checksum does not match")
    try:
        text, _, packed = body.partition(b"\n")
        header = Header.model_validate(json.loads(text))
        return Checkpoint(path, header, dict(_unpack(header, memoryview(packed))))
    except (ValueError, zlib.error) as error:
        raise RequestError(f"{path} is damaged: {str(error).splitlines()[0]}") from None


def _unpack(header: Header, packed: memoryview) -> Iterator[tuple[str, bytes]]:
    for name, stored, size in header.fields:
        if not 0 <= size <= LARGEST_FIELD:
            raise ValueError(f"field {name} has an impossible size")
        yield name, zlib.decompressobj().decompress(packed[:stored], size + 1)
        packed = packed[stored:]
