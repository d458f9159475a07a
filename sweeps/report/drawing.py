"""Turns a chart into an image. Each is drawn about as large as a phone shows it, so that its labels can be read."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_STYLE: Any = {
    "text.parse_math": False,  # a column's name is text, dollar signs and all
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.handlelength": 1.4,
    "legend.columnspacing": 1.0,
    "legend.labelspacing": 0.3,
    "lines.linewidth": 1.4,
}
_NARROW, _WIDE = 4.2, 9.0  # inches
_LETTER, _LINE, _MAX_LABEL = 0.085, 0.19, 40  # inches, inches and letters


@dataclass(frozen=True)
class Chart:
    caption: str
    draw: Callable[[Axes], object]  # what it gives a label goes into the legend
    height: float = 2.6  # inches, without the legend
    wide: bool = False  # it takes the page's width where there is room
    note: str = ""  # on what it leaves out


@dataclass(frozen=True)
class Drawn:
    caption: str
    narrow: str  # data URIs: images, and not inline SVG, so that nothing in them can act on the page
    wide: str | None
    note: str


def drawn(chart: Chart) -> Drawn:
    return Drawn(chart.caption, _image(chart, _NARROW), _image(chart, _WIDE) if chart.wide else None, chart.note)


def shortened(label: str, letters: int = _MAX_LABEL) -> str:
    return label if len(label) <= letters else f"…{label[1 - letters :]}"


def _image(chart: Chart, width: float) -> str:
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about glyphs that the browser will draw, and logarithms of zero
        figure = Figure((width, chart.height), layout="constrained")
        chart.draw(axes := figure.subplots())
        handles, labels = axes.get_legend_handles_labels()
        if labels := [shortened(label.strip()) for label in labels]:
            columns = max(1, int(width / (0.4 + _LETTER * max(map(len, labels)))))
            figure.legend(handles, [f" {label}" for label in labels], loc="outside lower left", ncols=columns)
            figure.set_figheight(chart.height + _LINE * -(-len(labels) // columns))
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
