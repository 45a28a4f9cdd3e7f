"""The figures that compare rows: bars for each workload, and curves along a sweep."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from wrongpath.experiments.results import SEED, Cell, Record, Results
from wrongpath.experiments.sweep import OF_A_POLICY
from wrongpath.reports.curves import GEOMETRIC_MEAN, Crossing, Curve, curves, is_numeric
from wrongpath.reports.means import RowMeans, row_means
from wrongpath.reports.plot import COLOURS, HATCHES, MARKERS, Plot, short
from wrongpath.reports.views import grouped, measured, row_label, workloads_of

MOST_CURVES, MOST_WORKLOADS = 12, 40
MOST_PANELS = 4  # for the curves over one key
Omit = Callable[[str], object]


def bar_charts(results: Results, omit: Omit) -> Iterator[Plot]:
    names = workloads_of(results)
    for cpu, rows in grouped(row_means(results), lambda row: row.cpu).items():
        rows = [row for row in rows if any(time.value != 1 for time in row.times.values())]
        rows = _without_repeats(rows)
        title = f"Time over the baseline's: {cpu}"
        if len(rows) <= MOST_CURVES and len(names) <= MOST_WORKLOADS:
            width = min(max(5.2, 1 + (len(names) + 1) * (0.2 + 0.09 * len(rows))), 14)
            draw = functools.partial(_bars, rows, names)
            height = 3 + 0.17 * _legend_rows([row.label for row in rows])
            if rows:
                yield Plot("times", title, height, draw, width)
        elif not (rows and rows[0].varied):  # a sweep has its curves
            omit(f'"{title}" is not drawn: it would have too many bars.')


def _without_repeats(rows: list[RowMeans]) -> list[RowMeans]:
    """Along a policy's option, a row without that option is the same simulation at each point."""
    if not any(key.startswith(OF_A_POLICY) for row in rows for key in row.varied):
        return rows
    distinct = []
    for first, *repeats in grouped(rows, lambda row: row.example.folder).values():
        own = {k: v for k, v in first.varied.items() if all(r.varied.get(k) == v for r in repeats)}
        label = row_label(first.example.model_copy(update={"varied": own}))
        distinct.append(replace(first, label=label))
    return distinct


def _bars(rows: list[RowMeans], names: list[str], axes: Axes) -> None:
    """Each starts from the baseline's time."""
    width, looks = 0.8 / len(rows), zip(itertools.cycle(COLOURS[:7]), itertools.cycle(HATCHES))
    places = [*range(len(names)), len(names) + 0.3][: len(names) + (len(names) > 1)]
    for number, (row, (colour, hatch)) in enumerate(zip(rows, looks, strict=False)):
        every = zip(places, [*map(row.times.get, names), row.geometric_mean], strict=False)
        times = {place - 0.4 + width * (number + 0.5): time for place, time in every if time}
        margins = [time.margin or 0 for time in times.values()]
        axes.bar(
            list(times),
            [time.value - 1 for time in times.values()],
            width,
            bottom=1,
            yerr=margins if any(margins) else None,
            error_kw={"elinewidth": 0.7, "capsize": 1.5, "capthick": 0.7},
            label=short(row.label, 60),
            color=colour,
            hatch=hatch,
            edgecolor="#222",
            linewidth=0.4,
        )
    axes.axhline(1, color="#222", linewidth=0.8)
    labels = [*(short(name, 24) for name in names), GEOMETRIC_MEAN][: len(places)]
    axes.set_xticks(places, labels, rotation=30, ha="right", rotation_mode="anchor")
    axes.set_ylabel(
        "normalised time" if rows[1:] else f"normalised time, {short(rows[0].label, 24)}"
    )
    if max(time.value for row in rows for time in row.times.values()) > 4:
        axes.set_yscale("log")
        axes.set_ylabel(f"{axes.get_ylabel()} (log scale)")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())


def sweep_plots(results: Results, omit: Omit) -> Iterator[Plot]:
    first = results.first_seed()
    if all(cell.cost_percent == 0 for cell in filter(measured, results.cells)):
        yield from _of_baselines(first, omit)
    else:
        for each in curves(results):
            subject = f"{each.workload}, {each.cpu}"
            yield from _panels(each.by_row, each.key, subject, "loss, %", each.crossings, omit)
    for (workload, cpu), cells in grouped(
        filter(measured, first.cells), lambda c: (c.workload, c.cpu)
    ).items():
        losses = _by_row(cells, [cell.cost_percent or 0 for cell in cells], SEED)
        yield from _panels(losses, SEED, f"{workload}, {cpu}", "loss, %", (), omit)
    attempted = (leak for leak in results.leaks if leak.has_figures)
    for (attack, cpu), leaks in grouped(attempted, lambda leak: (leak.attack, leak.cpu)).items():
        for key in leaks[0].varied:
            found = _by_row(leaks, [leak.bytes_recovered for leak in leaks], key)
            yield from _panels(found, key, f"{attack}, {cpu}", "bytes recovered", (), omit)


def _of_baselines(results: Results, omit: Omit) -> Iterator[Plot]:
    """Where no row loses anything, the sweep is of the machine itself, such as of its predictor."""
    for cpu, cells in grouped(filter(measured, results.cells), lambda cell: cell.cpu).items():
        for key in (key for key in cells[0].varied if key != SEED):
            if len({str(cell.varied.get(key)) for cell in cells}) == 1:
                continue
            times: dict[str, Curve] = {}
            misses: dict[str, Curve] = {}
            for label, own in grouped(cells, functools.partial(_with_workload, key)).items():
                times[label] = [(c.varied.get(key), c.cycles / own[0].cycles) for c in own]
                misses[label] = [(c.varied.get(key), sum(c.mpki.values())) for c in own]
            yield from _panels(times, key, f"time, {cpu}", "time over the first's", (), omit)
            yield from _panels(misses, key, f"mispredictions, {cpu}", "MPKI", (), omit)


def _with_workload(key: str, cell: Cell) -> str:
    return f"{cell.workload}, {row_label(cell, key)}"


def _by_row(records: Sequence[Record], values: Sequence[float], key: str) -> dict[str, Curve]:
    """There are none unless the key has several values."""
    if len({str(each.varied.get(key)) for each in records}) == 1:
        return {}
    rows = grouped(zip(records, values, strict=True), lambda pair: row_label(pair[0], key))
    return {
        label: [(each.varied.get(key), y) for each, y in pairs] for label, pairs in rows.items()
    }


def _panels(
    by_row: dict[str, Curve],
    key: str,
    subject: str,
    unit: str,
    crossings: Sequence[Crossing],
    omit: Omit,
) -> Iterator[Plot]:
    title, labels = f"Over {key}: {subject}", list(by_row)[: MOST_CURVES * MOST_PANELS]
    if len(labels) < len(by_row):
        omit(f'"{title}" shows the first {len(labels)} of its {len(by_row):,} curves.')
    for first in range(0, len(labels), MOST_CURVES):
        chosen = {label: by_row[label] for label in labels[first : first + MOST_CURVES]}
        marks = [c for c in crossings if c.cheaper_below in chosen and c.cheaper_above in chosen]
        draw = functools.partial(_curves, chosen, key, unit, marks)
        yield Plot("sweep", title, 2.9 + 0.17 * _legend_rows(list(chosen)), draw)


def _legend_rows(labels: list[str]) -> float:
    return len(labels) if max(map(len, labels), default=0) > 24 else len(labels) / 3


def _curves(
    by_row: dict[str, Curve], key: str, unit: str, marks: list[Crossing], axes: Axes
) -> None:
    styles = zip(
        itertools.cycle(COLOURS[:6]), itertools.cycle(MARKERS), itertools.cycle(("-", "--", ":"))
    )
    for (label, curve), (colour, marker, line) in zip(by_row.items(), styles, strict=False):
        shown = sorted(curve) if is_numeric(curve) else [(short(str(x), 16), y) for x, y in curve]
        axes.plot(
            *zip(*shown, strict=True),
            color=colour,
            marker=marker,
            linestyle=line,
            mfc="none",
            label=short(label, 60),
        )
    for number, mark in enumerate(marks):
        place = mark.at, mark.loss_percent
        axes.plot(*place, "x", color="black", markersize=9, label=None if number else "costs cross")
        axes.annotate(mark.place, place, (4, -12), textcoords="offset points")
    axes.set(xlabel=short(key), ylabel=unit)
