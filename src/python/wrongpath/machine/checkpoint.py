"""Checkpoints. docs/files.md describes the format."""

import hashlib
import json
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, create_model

from wrongpath.errors import RequestError
from wrongpath.files import make_folder, validated, write_atomically
from wrongpath.folder import set_aside
from wrongpath.machine.gem5_files import ticks
from wrongpath.machine.meter import Marks, Reading
from wrongpath.machine.restoring import FIXED as FIXED
from wrongpath.machine.restoring import IRRELEVANT_TO_TIMING as IRRELEVANT_TO_TIMING
from wrongpath.machine.restoring import continued, timing_differences
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Simulation, State
from wrongpath.machine.state import NEVER
from wrongpath.machine.state import Register as Register
from wrongpath.machine.streams import Streams
from wrongpath.parameters.designs import KEYS, VENDOR, is_file
from wrongpath.traits import fields_of, read_stored, stored_types

MAGIC = b"wrongpath checkpoint\n"
FORMAT = 1
# Raise this when the layout of a cache, a predictor or the pipeline changes. Older checkpoints
# still open, with those cold.
TIMING_MODEL = 5
FILE_NAME = "m5.cpt"
PREAMBLE = struct.Struct("<IQ32s")  # format, then the length and SHA-256 of the rest
LARGEST_FIELD = 3 * 2**30


class _Progress(BaseModel):
    """What a header holds besides the setup."""

    timing_model: int = TIMING_MODEL
    running_detailed: bool
    state: State
    reading: Reading
    marks: Marks
    fields: list[tuple[str, int, int]]  # name, compressed size and size, in the order stored


Header: Any = create_model(
    "Header",
    __base__=_Progress,
    **stored_types(Setup),
)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    header: Header
    fields: dict[str, bytes]

    @property
    def of_another_model(self) -> bool:
        return bool(self.header.timing_model != TIMING_MODEL)

    @property
    def users_predictors(self) -> dict[str, str]:
        """The file that each key named."""
        values = self.header.parameters
        return {key: values[key] for key in KEYS if is_file(values.get(key))}

    def setup(self) -> Setup:
        """The setup under which it was saved, but for a user's predictors, which are code."""
        fields = (each for each in fields_of(Setup) if each.traits.inherited)
        values = read_stored(self.header, fields)
        values["profile"] = values["profile"].changed(dict.fromkeys(self.users_predictors, VENDOR))
        return Setup(**values)

    def restore(self, setup: Setup, folder: Path, streams: Streams) -> Simulation:
        """`setup` may differ from the saved one in timing and microarchitecture."""
        saved, setup = self.setup(), self.check(setup)
        warm = (
            not self.of_another_model
            and setup.detailed == saved.detailed
            and not (setup.policy or self.header.policy)  # whose state is not saved
            and not self.users_predictors
            and not timing_differences(saved.profile, setup.profile)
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
        streams.skip_input(state.input_read)
        return simulation

    def check(self, setup: Setup) -> Setup:
        """Refuses what cannot change under the guest, and fills in what it has already seen."""
        saved, state = self.setup(), self.header.state
        if self.header.policy and not setup.policy:
            raise RequestError(f"{self.path} was saved under {self.header.policy}; give a --policy")
        for key, file in self.users_predictors.items():
            if setup.profile[key] == VENDOR and setup.detailed:
                raise RequestError(f"{self.path} was saved with {file}; give --set {key}=FILE")
        try:
            setup = continued(saved, setup, state.booted or state.started, self.of_another_model)
        except RequestError as error:
            raise RequestError(f"{self.path} {error}") from None
        return replace(setup, cpuid=tuple(self.header.cpuid), hashes=saved.hashes)


def save_checkpoint(simulation: Simulation) -> Path:
    """Writes cpt.TICK/m5.cpt into the simulation's folder, and returns its path."""
    setup, machine = simulation.setup, simulation.machine
    fields = machine.save(timing=True)
    packed = {name: zlib.compress(data, 1) for name, data in fields.items()}
    # Once the program has started, the guest has the secret.
    secret = b"" if simulation.state.started else setup.secret
    header = Header(
        **replace(setup, cpuid=tuple(setup.cpuid_table().items()), secret=secret).stored(),
        running_detailed=machine.detailed,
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
        bytes.fromhex(header.secret)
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
