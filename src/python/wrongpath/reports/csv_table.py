"""Results as tidy CSV: a row for each cell or leak, and a column for each variable."""

import csv
import io
from pathlib import Path

from wrongpath.experiments.results import Results
from wrongpath.files import write_atomically

COLUMNS = [
    "cpu",
    "mode",
    "pti",
    "policy",
    "cmdline",
    "cores",
    "threads",
    "seed",
    "workload",
    "attack",
    "status",
    "cycles",
    "instructions",
    "seconds",
    "iterations",
    "kernel_entries",
    "loss_percent",
    "verdict",
    "bytes_recovered",
    "bytes_total",
    "host_seconds",
    "message",
    "linux",
    "microseconds_per_iteration",
    "kernel_entries_per_second",
]
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(results: Results, path: Path) -> None:
    records = [*results.cells, *results.leaks]
    varied = list(dict.fromkeys(key for record in records for key in record.varied))
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys([*varied, *COLUMNS])), extrasaction="ignore")
    writer.writeheader()
    for record in records:
        row = record.model_dump(mode="json") | record.varied
        writer.writerow({key: _inert(value) for key, value in row.items()})
    write_atomically(path, text.getvalue().encode())


def _inert(value: object) -> object:
    """A spreadsheet must not take anybody's text for a formula."""
    if isinstance(value, list | tuple):
        value = " ".join(map(str, value))
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value
