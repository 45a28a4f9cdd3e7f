"""Which files in an output folder are ours. All others there are the user's, and stay."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from wrongpath.files import write_atomically

FORMAT = 1
LEDGER, PLAN = ".written", ".plan"
EARLIER, CELLS, FIGURES, TABLES, FETCHED = "earlier", "cells", "figures", "tables", "files"
EXPERIMENT = ".experiment"
SUMMARIES = (
    EXPERIMENT,
    "results.json",
    "results.csv",
    "provenance.json",
    "report.html",
    FIGURES,
    TABLES,
)
OF_ONE_RUN = ("stats.txt", "config.json", "console.log", "trace.txt", FETCHED)
# A user may keep files in these too.
SHARED = (FIGURES, TABLES, FETCHED, CELLS)
IN_A_CELL = ("config.json", "result.json", "inputs.hash", "samples-*")
OLDER_REPORTS = {
    FIGURES: ("(loss-by-cause|cost-against-protection|over|probe-latencies)-.*", (".svg", ".pdf")),
    TABLES: (
        "loss-.*|every-cell|leaks|cost-against-protection|points-of-loss-by-cause",
        (".csv", ".md", ".tex"),
    ),
}


def is_output(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (LEDGER, PLAN))


def files_below(folder: Path, name: str) -> set[str]:
    """Relative to `folder`."""
    found = (folder / name).rglob("*")
    return {str(p.relative_to(folder)) for p in found if p.is_symlink() or not p.is_dir()}


def written(folder: Path) -> set[str]:
    """The files that we wrote and nobody has edited since, and the folders of cells."""
    cells = (p for p in (folder / CELLS).glob("*") if any(any(p.glob(n)) for n in IN_A_CELL))
    intact = {name for name, value in _read(folder).items() if _hash(folder / name) == value}
    return intact | {str(path.relative_to(folder)) for path in cells}


def all_ours(folder: Path) -> set[str]:
    """Also what has a name that only we use."""
    own = {LEDGER, PLAN, EARLIER, *SUMMARIES, *OF_ONE_RUN} - set(SHARED)
    return written(folder) | own | {path.name for path in folder.glob("cpt.*")}


def note(folder: Path, names: Iterable[str] = ()) -> None:
    """Adds files that were just written, and forgets those that have gone."""
    known = _read(folder) | {name: _hash(folder / name) for name in names}
    present = {n: value for n, value in known.items() if value and (folder / n).exists()}
    write_atomically(folder / LEDGER, json.dumps({"format": FORMAT, "files": present}).encode())


def _read(folder: Path) -> dict[str, str]:
    if not (folder / LEDGER).exists():
        return {name: _hash(folder / name) for name in _of_an_older_version(folder)}
    # What cannot be told to be ours is the user's.
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        data = json.loads((folder / LEDGER).read_bytes())
        inside = (n for n in data["files"] if not (n.startswith("/") or ".." in n.split("/")))
        return {name: data["files"][name] for name in inside} if data["format"] == FORMAT else {}
    return {}


def _of_an_older_version(folder: Path) -> Iterator[str]:
    """Up to 0.2.0 there is no ledger, but each figure and table has a known title."""
    reported = (folder / "report.html").is_file()
    for name, (titles, suffixes) in OLDER_REPORTS.items() if reported else ():
        for first in (folder / name).glob(f"*{suffixes[0]}"):
            group = [first.with_suffix(suffix) for suffix in suffixes]
            if re.fullmatch(titles, first.stem) and all(path.is_file() for path in group):
                yield from (f"{name}/{path.name}" for path in group)
    if (folder / PLAN).exists() and (folder / "config.json").exists():
        yield from files_below(folder, FETCHED)


def _hash(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]
