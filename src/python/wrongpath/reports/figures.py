"""The report's figures. Series differ in hatching or marker as well as in colour."""

import functools
import io
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wrongpath.experiments.losses import CAUSES
from wrongpath.experiments.results import Cell, Leak, Results
from wrongpath.reports.explanation import points
from wrongpath.reports.views import Choice, choices, grouped, measured, published_loss, row_label
from wrongpath.text import one_line

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#bbbbbb")
HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "||||", "----")
MARKERS = "osD^vPX*<>"
MOST_BARS, MOST_CURVES, LONGEST_LABEL = 40, 12, 44
MOST_PANELS = 4  # for the curves over one key
STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "hatch.linewidth": 0.5,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "wrongpath",
}


@dataclass(frozen=True)
class Plot:
    section: str
    title: str
    height: float  # inches
    draw: Callable[[Axes], None]

    def files(self) -> dict[str, bytes]:
        """By suffix. The same results give the same bytes."""
        with mpl.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.simplefilter("ignore")  # of glyphs that the font lacks
            figure = Figure(figsize=(5.2, self.height), layout="constrained")
            axes = figure.subplots()
            self.draw(axes)
            figure.suptitle(_short(self.title, 70), x=0.01, ha="left", size=11)
            if len(axes.get_legend_handles_labels()[0]) > 1:
                wide = max(map(len, axes.get_legend_handles_labels()[1])) > 24
                figure.legend(loc="outside lower center", ncols=1 if wide else 3)
            files = {}
            for suffix, date in (("svg", "Date"), ("pdf", "CreationDate")):
                figure.savefig(buffer := io.BytesIO(), format=suffix, metadata={date: None})
                figure.set_layout_engine("none")
                files[suffix] = buffer.getvalue()
        return files


def plots(results: Results, omit: Callable[[str], object] = lambda why: None) -> Iterator[Plot]:
    """`omit` hears of each that is left out."""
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
        yield from _sweeps(group, f"{workload}, {cpu}", omit)
    attempted = (leak for leak in results.leaks if leak.has_figures)
    for (attack, cpu), leaks in grouped(attempted, lambda leak: (leak.attack, leak.cpu)).items():
        yield from _sweeps(leaks, f"{attack}, {cpu}", omit)
    for attack, leaks in grouped(
        (leak for leak in results.leaks if leak.probe), lambda leak: leak.attack
    ).items():
        shown = [group[0] for group in grouped(leaks, lambda leak: leak.verdict).values()][:2]
        yield Plot("probe", f"Probe latencies: {attack}", 2.6, functools.partial(_probe, shown))


def _sweeps(
    records: Sequence[Cell | Leak], subject: str, omit: Callable[[str], object]
) -> Iterator[Plot]:
    for key in records[0].varied:
        if len({str(each.varied.get(key)) for each in records}) == 1:
            continue
        title = f"Over {key}: {subject}"
        curves = grouped(records, functools.partial(row_label, but=key))
        labels = list(curves)[: MOST_CURVES * MOST_PANELS]
        if len(labels) < len(curves):
            omit(f'"{title}" shows the first {len(labels)} of its {len(curves):,} curves.')
        for first in range(0, len(labels), MOST_CURVES):
            chosen = {label: curves[label] for label in labels[first : first + MOST_CURVES]}
            legend_rows = len(chosen) if max(map(len, chosen)) > 24 else len(chosen) / 3
            draw = functools.partial(_curves, chosen, key)
            yield Plot("sweep", title, 2.9 + 0.17 * legend_rows, draw)


def _short(text: str, longest: int = LONGEST_LABEL) -> str:
    text = one_line(text)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"


def _split(cells: list[Cell], axes: Axes) -> None:
    shares: dict[str, list[float]] = {
        cause.replace("_", " "): [] for cause in (*CAUSES, "remainder")
    }
    for cell in cells:
        split = cell.loss_split
        assert split
        cycles = [split.user.get(cause, 0) + split.kernel.get(cause, 0) for cause in CAUSES]
        for values, each in zip(shares.values(), [*cycles, split.remainder], strict=True):
            values.append(points(cell, each))
    rows = range(len(cells))
    # Where the bars end, right and left of zero.
    ends = {positive: [0.0] * len(cells) for positive in (True, False)}
    for (name, values), colour, hatch in zip(shares.items(), COLOURS, HATCHES, strict=True):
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
            f"{cell.loss_percent:,.1f}%",
            (reach[row], row),
            (6, 0),
            textcoords="offset points",
            va="center",
        )
    axes.set_yticks(rows, [_short(row_label(cell)) for cell in cells])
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
        [f"{_short(each.label, 36)}: blocks {each.blocked}/{len(each.leaks)}" for each in ordered],
    )
    axes.set(
        xlabel="loss, %",
        xlim=(None, 1.3 * max(*loss.values(), 0.1)),
        ylim=(len(ordered) - 0.5, -0.5),
    )


def _curves(curves: dict[str, list[Cell | Leak]], key: str, axes: Axes) -> None:
    styles = zip(
        itertools.cycle(COLOURS[:-1]), itertools.cycle(MARKERS), itertools.cycle(("-", "--", ":"))
    )
    for (label, records), (colour, marker, line) in zip(curves.items(), styles, strict=False):
        numeric = all(type(each.varied[key]) is int for each in records)
        records = sorted(records, key=lambda each: each.varied[key]) if numeric else records
        across = [
            each.varied[key] if numeric else _short(str(each.varied[key]), 16) for each in records
        ]
        up = [
            each.loss_percent or 0 if isinstance(each, Cell) else each.bytes_recovered
            for each in records
        ]
        axes.plot(
            across,
            up,
            color=colour,
            marker=marker,
            linestyle=line,
            mfc="none",
            label=_short(label, 60),
        )
        axes.set(
            xlabel=_short(key),
            ylabel="loss, %" if isinstance(records[0], Cell) else "bytes recovered",
        )


def _probe(leaks: list[Leak], axes: Axes) -> None:
    for leak, colour, marker in zip(leaks, COLOURS, "xo", strict=False):
        assert leak.probe
        label = _short(f"{leak.cpu}, {row_label(leak)}: {leak.verdict}", 70)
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
