"""Which figures a report has, and those of them that show single cells and leaks."""

import functools
from collections.abc import Callable, Iterator

from matplotlib.axes import Axes

from wrongpath.experiments.results import Cell, Leak, Results
from wrongpath.reports.explanation import causes_in, points
from wrongpath.reports.plot import COLOURS as COLOURS
from wrongpath.reports.plot import HATCHES as HATCHES
from wrongpath.reports.plot import LONGEST_LABEL as LONGEST_LABEL
from wrongpath.reports.plot import MARKERS as MARKERS
from wrongpath.reports.plot import STYLE as STYLE
from wrongpath.reports.plot import Plot as Plot
from wrongpath.reports.plot import short
from wrongpath.reports.row_figures import MOST_CURVES as MOST_CURVES
from wrongpath.reports.row_figures import bar_charts, sweep_plots
from wrongpath.reports.views import Choice, choices, grouped, measured, published_loss, row_label

MOST_BARS = 40


def plots(results: Results, omit: Callable[[str], object] = lambda why: None) -> Iterator[Plot]:
    """`omit` hears of each that is left out."""
    yield from bar_charts(results, omit)
    yield from sweep_plots(results, omit)
    results = results.first_seed()
    cells = [cell for cell in results.cells if measured(cell)]
    with_leaks = grouped((each for each in choices(results) if each.leaks), lambda each: each.cpu)
    for (workload, cpu), group in grouped(cells, lambda c: (c.workload, c.cpu)).items():
        split = [cell for cell in group if cell.loss_split and cell.loss_split.extra_cycles]
        title = f"Loss by cause: {workload}, {cpu}"
        if len(split) > MOST_BARS:
            omit(f'"{title}" is not drawn: it would have over {MOST_BARS} bars.')
        elif split:
            yield Plot("split", title, 1.6 + 0.26 * len(split), functools.partial(_split, split))
        judged = [
            each
            for each in with_leaks.get(cpu, [])
            if workload in each.cells and measured(each.cells[workload])
        ]
        title = f"Cost against protection: {workload}, {cpu}"
        if len(judged) > MOST_BARS:
            omit(f'"{title}" is not drawn: it would have over {MOST_BARS} rows.')
        elif len(judged) > 1:
            draw = functools.partial(_protection, judged, workload)
            yield Plot("protection", title, 1.1 + 0.26 * len(judged), draw)
    for attack, leaks in grouped(
        (leak for leak in results.leaks if leak.probe), lambda leak: leak.attack
    ).items():
        shown = [group[0] for group in grouped(leaks, lambda leak: leak.verdict).values()][:2]
        yield Plot("probe", f"Probe latencies: {attack}", 2.6, functools.partial(_probe, shown))


def _split(cells: list[Cell], axes: Axes) -> None:
    causes = causes_in(cells)
    shares: dict[str, list[float]] = {
        cause.replace("_", " "): [] for cause in (*causes, "remainder")
    }
    for cell in cells:
        split = cell.loss_split
        assert split
        cycles = [split.user.get(cause, 0) + split.kernel.get(cause, 0) for cause in causes]
        for values, each in zip(shares.values(), [*cycles, split.remainder], strict=True):
            values.append(points(cell, each))
    rows = range(len(cells))
    # Where the bars end, right and left of zero.
    ends = {positive: [0.0] * len(cells) for positive in (True, False)}
    looks = [(COLOURS[n], HATCHES[n]) for n in (*range(len(causes)), -1)]
    for (name, values), (colour, hatch) in zip(shares.items(), looks, strict=True):
        starts = [ends[value >= 0][row] for row, value in enumerate(values)]
        axes.barh(
            rows,
            values,
            left=starts,
            label=name.replace("msr", "MSR").replace("tlb", "TLB"),
            color=colour,
            hatch=hatch,
            edgecolor="#222",
            linewidth=0.4,
        )
        for row, value in enumerate(values):
            ends[value >= 0][row] += value
    marks = [
        (figure.value, row) for row, cell in enumerate(cells) if (figure := published_loss(cell))
    ]
    if marks:
        axes.plot(*zip(*marks, strict=True), "D", color="black", mfc="white", label="published")
    reach = [max([ends[True][row], *(x for x, at in marks if at == row)]) for row in rows]
    for row, cell in enumerate(cells):
        axes.annotate(
            f"{cell.loss_percent:z,.1f}%",
            (reach[row], row),
            (6, 0),
            textcoords="offset points",
            va="center",
        )
    axes.set_yticks(rows, [short(row_label(cell)) for cell in cells])
    axes.set(xlabel="points of loss", xlim=(1.1 * min(ends[False]), 1.25 * max(*reach, 0.1)))
    axes.invert_yaxis()


def _protection(judged: list[Choice], workload: str, axes: Axes) -> None:
    """A row for each choice, so that no label hides another. The best at each level is filled."""
    loss = {each.label: each.cells[workload].loss_percent or 0 for each in judged}
    ordered = sorted(judged, key=lambda each: (-each.blocked, loss[each.label]))
    cheapest = float("inf")
    named = set()
    for row, each in enumerate(ordered):
        best, cheapest = loss[each.label] < cheapest, min(cheapest, loss[each.label])
        name = "nothing cheaper blocks as many" if best else "beaten"
        axes.hlines(row, 0, loss[each.label], color="#999", linewidth=1)
        axes.plot(
            loss[each.label],
            row,
            "o" if best else "s",
            color=COLOURS[0],
            mfc=None if best else "white",
            label=None if name in named else name,
        )
        axes.annotate(
            f"{loss[each.label]:z,.1f}%",
            (loss[each.label], row),
            (7, 0),
            textcoords="offset points",
            va="center",
        )
        named.add(name)
    axes.set_yticks(
        range(len(ordered)),
        [f"{short(each.label, 36)}: blocks {each.blocked}/{len(each.leaks)}" for each in ordered],
    )
    axes.set(
        xlabel="loss, %",
        xlim=(None, 1.3 * max(*loss.values(), 0.1)),
        ylim=(len(ordered) - 0.5, -0.5),
    )


def _probe(leaks: list[Leak], axes: Axes) -> None:
    for leak, colour, marker in zip(leaks, COLOURS, "xo", strict=False):
        assert leak.probe
        label = short(f"{leak.cpu}, {row_label(leak)}: {leak.verdict}", 70)
        axes.plot(
            leak.probe.latencies,
            marker,
            color=colour,
            mfc="none",
            markersize=4 if marker == "x" else 2.5,
            label=label,
        )
    assert leak.probe
    axes.axvline(leak.probe.secret_byte, color="#555", linestyle=":", label="the secret byte")
    axes.set(xlabel="probe line", ylabel="ticks", ylim=(0, None))
