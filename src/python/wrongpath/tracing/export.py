"""Writes a window of a run in the formats of other tools."""

import lzma
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from wrongpath.errors import RequestError, choose
from wrongpath.files import atomically, make_folder, write_atomically
from wrongpath.recording.subject import Subject
from wrongpath.tracing.champsim import champsim
from wrongpath.tracing.pipeline_views import flights, kanata, o3_pipeview
from wrongpath.tracing.window import Window

FILES = {"kanata": "trace.kanata", "o3": "trace.o3pipeview", "champsim": "trace.champsimtrace.xz"}
VIEWS = {"kanata": kanata, "o3": o3_pipeview}
MOST_IN_A_VIEW = 1_000_000


def export_traces(
    subject: Subject, formats: Sequence[str], window: Window, folder: Path
) -> list[Path]:
    """Returns the files written. For ChampSim, the window counts committed instructions alone."""
    formats = [choose("trace format", name, FILES) for name in formats]
    views = [name for name in formats if name in VIEWS]
    if views and window.length > MOST_IN_A_VIEW:
        raise RequestError(f"a pipeline view holds at most {MOST_IN_A_VIEW:,} instructions")
    make_folder(folder)
    with TemporaryDirectory() as scratch:
        if views:
            simulation = subject.started(Path(scratch))
            found = flights(simulation, window.events(simulation))
            for name in views:
                write_atomically(folder / FILES[name], "".join(VIEWS[name](found)).encode())
        if "champsim" in formats:
            events = window.events(subject.started(Path(scratch)), squashed=False)
            with (
                atomically(folder / FILES["champsim"]) as file,
                lzma.open(file, "wb", preset=1) as packed,
            ):
                packed.writelines(champsim(events))
    return [folder / FILES[name] for name in formats]
