"""Compares the simulator's throughputs and latencies with those of uops.info.

    .venv/bin/python scripts/uops/compare.py FOLDER zen3

FOLDER holds the CSV files of ashvardanian/AssemblyStats. An error is the distance to the published
figure or range, as a share of its nearer end.
"""

import argparse
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from statistics import mean, median

import published
from simulated import Figure, measure
from wrongpath.errors import WrongpathError
from wrongpath.parameters import load_profile

Range = tuple[float, float]
CLOSE = 0.05


def error(cycles: float, expected: Range) -> float:
    nearest = min(max(cycles, expected[0]), expected[1])
    if nearest == 0:  # A chain without latency runs at its throughput.
        return round(cycles)
    return abs(cycles - nearest) / nearest


def report(
    title: str, figures: Mapping[str, Figure], ranges: Mapping[str, Range], worst: int
) -> None:
    errors, skipped = {}, Counter[str]()
    for form, figure in figures.items():
        if figure.skipped or form not in ranges:
            skipped[figure.skipped or "no published figure"] += 1
        else:
            errors[form] = error(figure.cycles, ranges[form])
    print(f"{title}: {len(errors)} forms compared, {skipped.total()} skipped")
    if errors:
        values = list(errors.values())
        close = mean(value <= CLOSE for value in values)
        print(f"  error: mean {mean(values):.1%}, median {median(values):.1%}", end="; ")
        print(f"{close:.0%} of forms within {CLOSE:.0%}")
    for reason, count in skipped.most_common():
        print(f"  skipped {count}: {reason}")
    for form in sorted(errors, key=errors.__getitem__, reverse=True)[:worst]:
        expected = " to ".join(f"{end:g}" for end in dict.fromkeys(ranges[form]))
        print(f"  {errors[form]:7.0%}  {form:28} {figures[form].cycles:7.2f} against {expected}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares the simulator with uops.info.")
    parser.add_argument("folder", type=Path, help="holds uops.info's CSV files")
    parser.add_argument("cpu", help="a profile's name, such as zen3 or kabylake-u")
    parser.add_argument("--forms", default="", help="only forms that start with this pattern")
    parser.add_argument("--worst", type=int, default=20, help="how many forms to list")
    options = parser.parse_args()
    try:
        profile = load_profile(options.cpu)
        rows = published.read(options.folder, options.cpu.partition("-")[0])
    except (WrongpathError, OSError) as problem:
        parser.error(str(problem))
    rows = {form: row for form, row in rows.items() if re.match(options.forms, form)}
    figures = measure(profile, {form: row.example for form, row in rows.items()})
    throughputs = {f: (row.throughput, row.throughput) for f, row in rows.items() if row.throughput}
    latencies = {
        form: (0 if row.bounded[0] else row.latency[0], row.latency[1])
        for form, row in rows.items()
        if row.latency
    }
    report(
        "Throughput",
        {f: both.throughput for f, both in figures.items()},
        throughputs,
        options.worst,
    )
    report("Latency", {f: both.latency for f, both in figures.items()}, latencies, options.worst)


if __name__ == "__main__":
    main()
