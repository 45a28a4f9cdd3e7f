"""Results as tidy CSV: a row for each cell or leak, and a column for each variable."""

import csv
import io
from pathlib import Path

from wrongpath.experiments.results import Leak, Results
from wrongpath.files import write_atomically
from wrongpath.text import FORMULA_STARTS as FORMULA_STARTS
from wrongpath.text import for_spreadsheet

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
    "error_rate",
    "bytes_per_second",
    "policy_storage_bits",
    "firmness",
    "leaks_if",
    "timing",
    "overrides",
]
# What a record has even if its program never ran.
NO_FIGURES = {*COLUMNS[: COLUMNS.index("cycles")], *COLUMNS[-2:], "verdict", "message", "linux"}


def write_csv(results: Results, path: Path) -> None:
    records = [*results.cells, *results.leaks]
    varied = list(dict.fromkeys(key for record in records for key in record.varied))
    # Whatever else the setup has had recorded.
    more = list(dict.fromkeys(key for record in records for key in record.model_extra or ()))
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys([*varied, *COLUMNS, *more])))
    writer.writeheader()
    for record in records:
        held = record.model_fields_set | NO_FIGURES if record.has_figures else NO_FIGURES
        row = record.model_dump(mode="json", include={*held.intersection(COLUMNS), *more})
        if isinstance(record, Leak) and record.firmness:
            row["firmness"] = record.firmness.grade
            row["leaks_if"] = "; ".join(map(str, record.firmness.leaks_if))
        writer.writerow({key: _entry(value) for key, value in (row | record.varied).items()})
    write_atomically(path, text.getvalue().encode())


def _entry(value: object) -> object:
    if isinstance(value, dict):
        value = "; ".join(f"{key}={item}" for key, item in value.items())
    return for_spreadsheet(value)
