"""Tables for the terminal, which wrap or come in parts where they would be too wide."""

from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Console
from rich.measure import Measurement
from rich.table import Column, Table
from rich.text import Text

from wrongpath.text import printable

WIDTH = 100  # where the output is no terminal
GAP = 2
PROSE = 20  # a wider column may wrap, down to this


class LabelledTable(Table):
    labels = 0  # so many columns say what a row is, and are repeated in each part
    followers: frozenset[int] = frozenset()  # columns that stay with the one before

    def add_texts(self, *texts: str) -> None:
        """A row in which nothing is taken for markup, or obeyed by the terminal."""
        self.add_row(*(Text(printable(text)) for text in texts))


def new_table(title: str, labels: Iterable[str], figures: Iterable[str]) -> LabelledTable:
    """With columns of labels, then columns of figures."""
    table = _empty(Text(printable(title), style="bold") if title else None)
    for label in labels:
        table.add_column(Text(printable(label)))
    table.labels = len(table.columns)
    for figure in figures:
        table.add_column(Text(printable(figure)), justify="right")
    return table


def _empty(title: str | Text | None) -> LabelledTable:
    return LabelledTable(
        title=title,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=(0, GAP - 1, 0, 0),
        pad_edge=False,
    )


def print_table(table: Table, console: Console) -> None:
    """No text is cut off."""
    limit = console.width if console.is_terminal else max(WIDTH, console.width)
    natural = [_width(column, console) for column in table.columns]
    for number, part in enumerate(_parts(table, natural, limit)):
        widths = _narrowed([natural[n] for n in part], limit)
        shown = _empty(None if number else table.title)
        for n, width in zip(part, widths, strict=True):
            column = table.columns[n]
            shown.add_column(column.header, justify=column.justify, width=width, overflow="fold")
        for row in zip(*(table.columns[n].cells for n in part), strict=True):
            if not number or any(map(str, row[getattr(table, "labels", 1) :])):
                shown.add_row(*row)
        shown.width = _total(widths)
        console.print(*[""] * bool(number), shown, crop=False)


def _width(column: Column, console: Console) -> int:
    options = console.options.update(width=10_000)
    texts = (column.header, *column.cells)
    return max(1, *(Measurement.get(console, options, text).maximum for text in texts))


def _total(widths: Iterable[int]) -> int:
    return sum(width + GAP for width in widths) - GAP


def _parts(table: Table, natural: list[int], limit: int) -> Iterator[list[int]]:
    """The columns of each."""
    everything = list(range(len(natural)))
    labels = everything[: getattr(table, "labels", 1)]
    wrapped = [min(width, PROSE) for width in natural]
    # Wrapping a row's name would double the height of a table of figures.
    prose = any(width > PROSE for width in natural[len(labels) :]) or labels == everything
    if _total(wrapped if prose else natural) <= limit or labels == everything:
        yield everything
        return
    widths = natural if 2 * _total(natural[n] for n in labels) < limit and not prose else wrapped
    groups: list[list[int]] = []
    for n in everything[len(labels) :]:
        if not (groups and n in getattr(table, "followers", ())):
            groups.append([])
        groups[-1].append(n)
    part = labels
    for group in groups:
        if part != labels and _total(widths[n] for n in part + group) > limit:
            yield part
            part = labels
        part = part + group
    yield part


def _narrowed(widths: list[int], limit: int) -> list[int]:
    """The widest columns give way."""
    widths = [min(width, limit) for width in widths]
    while _total(widths) > limit and max(widths) > 1:
        widths[widths.index(max(widths))] -= 1
    return widths
