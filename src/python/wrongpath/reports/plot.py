"""One figure, and the look of all. Series differ in hatching or marker as well as in colour."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wrongpath.text import one_line

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#f0e442",
    "#555555",
    "#bbbbbb",
)
HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "||||", "++++", "oo", "----")
MARKERS = "osD^vPX*<>"
LONGEST_LABEL = 44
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
    width: float = 5.2

    def files(self) -> dict[str, bytes]:
        """By suffix. The same results give the same bytes."""
        with mpl.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.simplefilter("ignore")  # of glyphs that the font lacks
            figure = Figure(figsize=(self.width, self.height), layout="constrained")
            axes = figure.subplots()
            self.draw(axes)
            figure.suptitle(short(self.title, 70), x=0.01, ha="left", size=11)
            if len(axes.get_legend_handles_labels()[0]) > 1:
                wide = max(map(len, axes.get_legend_handles_labels()[1])) > 24
                figure.legend(loc="outside lower center", ncols=1 if wide else 3)
            files = {}
            for suffix, date in (("svg", "Date"), ("pdf", "CreationDate")):
                figure.savefig(buffer := io.BytesIO(), format=suffix, metadata={date: None})
                figure.set_layout_engine("none")
                files[suffix] = buffer.getvalue()
        return files


def short(text: str, longest: int = LONGEST_LABEL) -> str:
    text = one_line(text)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
