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
]


def write_csv(results: Results, path: Path) -> None:
    records = [*results.cells, *results.leaks]
    varied = list(dict.fromkeys(key for record in records for key in record.varied))
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys([*varied, *COLUMNS])), extrasaction="ignore")
    writer.writeheader()
    for record in records:
        row = record.model_dump(mode="json") | record.varied
        if isinstance(record, Leak) and record.firmness:
            row["firmness"] = record.firmness.grade
            row["leaks_if"] = "; ".join(map(str, record.firmness.leaks_if))
        writer.writerow({key: for_spreadsheet(value) for key, value in row.items()})
    write_atomically(path, text.getvalue().encode())
