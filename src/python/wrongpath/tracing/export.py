"""Writes a window of a run in the formats of other tools."""

import itertools
import lzma
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from wrongpath.errors import RequestError, choose
from wrongpath.files import atomically, make_folder, write_atomically
from wrongpath.machine.events import Events
from wrongpath.recording.subject import Subject
from wrongpath.tracing.champsim import Encoder
from wrongpath.tracing.pipeline_views import Flight, flights, kanata, o3_pipeview
from wrongpath.tracing.window import Window

FILES = {"kanata": "trace.kanata", "o3": "trace.o3pipeview", "champsim": "trace.champsimtrace.xz"}
VIEWS = {"kanata": kanata, "o3": o3_pipeview}
MOST_IN_A_VIEW = 1_000_000


def file_names(name: str, subject: Subject) -> list[str]:
    """Of one format. Only Kanata can tell CPUs apart, so the others have a file for each."""
    cpus = 1 if name == "kanata" else subject.setup.cpus
    return [FILES[name], *(FILES[name].replace(".", f".cpu{cpu}.", 1) for cpu in range(1, cpus))]


def export_traces(
    subject: Subject, formats: Sequence[str], window: Window, folder: Path
) -> list[Path]:
    """Returns the files written. For ChampSim, the window counts committed instructions alone."""
    formats = [choose("trace format", name, FILES) for name in formats]
    paths = {name: [folder / each for each in file_names(name, subject)] for name in formats}
    views = [name for name in formats if name in VIEWS]
    if views and window.length > MOST_IN_A_VIEW:
        raise RequestError(f"a pipeline view holds at most {MOST_IN_A_VIEW:,} instructions")
    make_folder(folder)
    with TemporaryDirectory() as scratch:
        if views:
            simulation = subject.started(Path(scratch))
            found = flights(simulation, window.events(simulation))
            for name in views:
                _write_view(VIEWS[name], found, paths[name])
        if "champsim" in formats:
            events = window.events(subject.started(Path(scratch)), squashed=False)
            _write_champsim(events, paths["champsim"], window.length)
    return [path for name in formats for path in paths[name]]


def _write_view(
    view: Callable[[list[Flight]], Iterable[str]], found: list[Flight], paths: list[Path]
) -> None:
    for cpu, path in enumerate(paths):
        own = [flight for flight in found if len(paths) == 1 or flight.event.cpu == cpu]
        write_atomically(path, "".join(view(own)).encode())


def _write_champsim(batches: Iterable[Events], paths: list[Path], most: int) -> None:
    """Interrupts add records, and no file gets more than `most`."""
    with ExitStack() as stack:
        files = [
            stack.enter_context(lzma.open(stack.enter_context(atomically(path)), "wb", preset=1))
            for path in paths
        ]
        encoders = [Encoder(cpu) for cpu in range(len(paths))]
        for batch in itertools.chain(batches, [None]):
            for file, encoder in zip(files, encoders, strict=True):
                records = encoder.finish() if batch is None else encoder.encode(batch)
                file.write(records[: most - file.tell() // records.itemsize].tobytes())
