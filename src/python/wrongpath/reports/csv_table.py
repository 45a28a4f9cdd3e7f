"""Results as tidy CSV."""

import csv
import io
from pathlib import Path

from wrongpath.experiments.results import Results
from wrongpath.experiments.tidy import COLUMNS as COLUMNS
from wrongpath.experiments.tidy import tidy
from wrongpath.files import write_atomically
from wrongpath.text import FORMULA_STARTS as FORMULA_STARTS
from wrongpath.text import for_spreadsheet


def write_csv(results: Results, path: Path) -> None:
    columns, rows = tidy(results.records)
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    writer.writerows({key: for_spreadsheet(value) for key, value in row.items()} for row in rows)
    write_atomically(path, text.getvalue().encode())
