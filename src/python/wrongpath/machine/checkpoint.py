"""Checkpoints. docs/files.md describes the format."""

import hashlib
import json
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from wrongpath.errors import RequestError
from wrongpath.files import make_folder, validated, write_atomically
from wrongpath.folder import set_aside
from wrongpath.guest.image import Job
from wrongpath.machine.gem5_files import ticks
from wrongpath.machine.meter import Marks, Reading
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Simulation, State
from wrongpath.machine.state import NEVER
from wrongpath.machine.streams import Streams
from wrongpath.parameters import Profile
from wrongpath.parameters.kinds import Value
from wrongpath.parameters.profile import profile_from_values

MAGIC = b"wrongpath checkpoint\n"
FORMAT = 1
# Raise this when the layout of a cache, a predictor or the pipeline changes. Older checkpoints
# still open, with those cold.
TIMING_MODEL = 4
FILE_NAME = "m5.cpt"
PREAMBLE = struct.Struct("<IQ32s")  # format, then the length and SHA-256 of the rest
LARGEST_FIELD = 3 * 2**30

# The guest has seen these, so they cannot change under it.
FIXED = ("identity.", "clock.", "system.", "spec_ctrl.ibrs=")
# These name a part. A later release may correct what else its profile has in `identity`.
PART = ("identity.vendor", "identity.family", "identity.model", "identity.stepping")
# These change nothing that caches and predictors hold.
IRRELEVANT_TO_TIMING = (
    "identity.original_microcode",
    "sim.decode_cache",
    "sim.generate_after",
    "sim.generated_code",
    "sim.shortcuts",
    "sim.idle_limit_seconds",
)


Register = Annotated[int, Field(ge=0, lt=2**32)]


class Header(BaseModel):
    timing_model: int = TIMING_MODEL
    profile: str
    parameters: dict[str, Value]
    cpuid: list[tuple[tuple[Register, Register], tuple[Register, Register, Register, Register]]]
    job: Job
    mode: int
    pti: bool
    cmdline: str
    linux: str | None = None
    policy: str | None = None  # only its name: opening a checkpoint runs no code
    kernel: Path | None
    cores: int
    threads: int
    detailed: bool
    running_detailed: bool
    seed: int
    # In hexadecimal, and only before the program has started. Afterwards the guest has it.
    secret: str = Field(default="", pattern=r"^([0-9a-f]{2})*$")
    state: State
    reading: Reading
    marks: Marks
    fields: list[tuple[str, int, int]]  # name, compressed size and size, in the order stored


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    header: Header
    fields: dict[str, bytes]

    @property
    def of_another_model(self) -> bool:
        return self.header.timing_model != TIMING_MODEL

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
            secret=bytes.fromhex(saved.secret),
        )

    def restore(self, setup: Setup, folder: Path, streams: Streams) -> Simulation:
        """`setup` may differ from the saved one in timing and microarchitecture."""
        saved, setup = self.setup(), self.check(setup)
        warm = (
            not self.of_another_model
            and setup.detailed == saved.detailed
            and not (setup.policy or self.header.policy)  # whose state is not saved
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
        if machine.cycle >= NEVER:
            raise RequestError(f"{self.path} is damaged: its clock is impossible")
        if setup.detailed and not warm:
            cause = "there is a policy" if setup.policy else "the timing differs"
            cause = "another version saved it" if self.of_another_model else cause
            streams.warn(f"{cause}, so the checkpoint's caches and predictors start cold")

        simulation = Simulation(setup, machine, folder, streams)
        simulation.on_checkpoint = save_checkpoint
        simulation.state = replace(state, events=list(state.events))
        simulation.meter.continue_from(self.header.reading, replace(self.header.marks))
        unread = state.input_read
        while unread and (skipped := streams.stdin(min(unread, 2**20))):
            unread -= len(skipped)
        return simulation

    def check(self, setup: Setup) -> Setup:
        """Refuses what cannot change under the guest, and fills in what it has already seen."""
        saved = self.setup()
        if setup.profile.setting("system.memory").mark == "default":
            memory = {"system.memory": saved.profile["system.memory"]}
            setup = replace(setup, profile=setup.profile.changed(memory))
        if self.of_another_model:
            setup = replace(setup, profile=_as_identified(setup.profile, saved.profile))
        if self.header.policy and not setup.policy:
            raise RequestError(f"{self.path} was saved under {self.header.policy}; give a --policy")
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
        return replace(setup, cpuid=tuple(self.header.cpuid), secret=saved.secret)


def _as_identified(profile: Profile, saved: Profile) -> Profile:
    """The guest goes on seeing the part as it did, except in what the user has asked to change."""
    if any(profile[key] != saved[key] for key in PART):
        return profile
    seen = {key: value for key, value in saved.values().items() if key.startswith("identity.")}
    return profile.changed({k: v for k, v in seen.items() if profile.setting(k).mark != "set"})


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
        policy=setup.policy.name if setup.policy else None,
        kernel=setup.kernel,
        cores=setup.cores,
        threads=setup.threads,
        detailed=setup.detailed,
        running_detailed=machine.detailed,
        seed=setup.seed,
        secret="" if simulation.state.started else setup.secret.hex(),
        state=simulation.state,
        reading=simulation.meter.read(),
        marks=simulation.meter.marks,
        fields=[(name, len(packed[name]), len(data)) for name, data in fields.items()],
    )
    text = json.dumps(header.model_dump(), default=str).encode()
    body = b"".join([text, b"\n", *packed.values()])
    path = simulation.folder / f"cpt.{ticks(machine.cycle, simulation.core_hz)}" / FILE_NAME
    if path.exists():  # another run's, from the same tick
        aside = set_aside(simulation.folder, (path.parent.name,))
        simulation.warn_once(f"an earlier {path.parent.name} has moved to {aside}")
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
        header = validated(path, Header, json.loads(text, parse_int=_within_64_bits))
        return Checkpoint(path, header, dict(_unpack(header, memoryview(packed))))
    except (ValueError, RecursionError, zlib.error) as error:
        raise RequestError(f"{path} is damaged: {str(error).splitlines()[0]}") from None


def _within_64_bits(digits: str) -> int:
    if abs(number := int(digits)) >= 2**64:
        raise ValueError("a number exceeds 64 bits")
    return number


def _unpack(header: Header, packed: memoryview) -> Iterator[tuple[str, bytes]]:
    for name, stored, size in header.fields:
        if not 0 <= size <= LARGEST_FIELD:
            raise ValueError(f"field {name} has an impossible size")
        yield name, zlib.decompressobj().decompress(packed[:stored], size + 1)
        packed = packed[stored:]
