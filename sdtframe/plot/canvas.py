"""What all figures share: panels, colours, the legend and files. No global setting of matplotlib changes."""

from __future__ import annotations

import io
import math
import os
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sdtframe.errors import SdtError
from sdtframe.files import OutputKind, check_writable, replacing

# Okabe and Ito's palette for colour-blind readers, less the yellow, which is too faint for a line.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
FONT_SIZE = 9
REFERENCE: dict[str, Any] = {"color": "#777777", "linewidth": 0.8, "zorder": 1}  # a line to compare with
_BESIDE_A_GRADIENT = ("#D55E00", "#000000", "#CC79A7", "#E69F00")
_MARKERS = "osD^vP<X>hp"
_DASHES = ("-", (0, (5, 1.5)), (0, (1.2, 1.2)), (0, (6, 1.5, 1.2, 1.5)), (0, (5, 1.2, 1, 1.2, 1, 1.2)))
_LONGEST_LABEL = 40
_PAGE_WIDTH = 7.0  # inches
# Without a date, one figure is always the same bytes.
_METADATA: dict[str, Any] = {"png": None, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
_FIGURE = OutputKind.marked("a figure from Matplotlib", b"Matplotlib")


class _Figure(Figure):
    caption = ""  # what a reader must know of it; it is not drawn

    def _repr_png_(self) -> bytes:
        """A notebook shows it whether or not pyplot is in use."""
        stream = io.BytesIO()
        write(self, stream, "png", 110)
        return stream.getvalue()


def plain(text: str) -> str:
    """A user's label, shortened, and not to be read as mathematics."""
    half = _LONGEST_LABEL // 2
    return _literal(text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}")


def _literal(text: str) -> str:
    return text.replace("$", r"\$")


def panels(
    count: int, share_x: bool = True, share_y: bool = False, square: bool = False, columns: int | None = None
) -> tuple[Figure, list[Axes]]:
    """A figure as wide as a page's text, with `count` panels in rows."""
    columns = columns or (count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4)
    rows = math.ceil(count / columns)
    width = (4.6 if square else 5.2) if count == 1 else _PAGE_WIDTH
    height = 3.5 if count == 1 else 0.6 + rows * (5.9 / columns if square else 2.3)
    figure = _Figure(figsize=(width, height), layout="constrained", facecolor="white")
    grid = list(figure.subplots(rows, columns, sharex=share_x, sharey=share_y, squeeze=False).flat)
    for unused in grid[count:]:
        unused.remove()
    for place, axes in enumerate(grid[:count]):
        axes.spines[["top", "right"]].set_visible(square)
        axes.tick_params(labelsize=FONT_SIZE - 1)
        if place + columns >= count:
            axes.tick_params(labelbottom=True)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator({1: 7, 4: 3}.get(columns, 5), steps=[1, 2, 2.5, 5, 10]))
            axis.get_offset_text().set_fontsize(FONT_SIZE - 1)
        axes.ticklabel_format(useOffset=False)
    return figure, grid[:count]


def line_styles(labels: Sequence[str], families: Sequence[str] = ()) -> dict[str, dict[str, Any]]:
    """Keywords of `Axes.plot` for each label. No two differ by colour alone, up to 55 of them.

    The largest family, if it has five members or more, runs through a gradient in its own order.
    """
    family, size = Counter(families).most_common(1)[0] if len(families) else ("", 0)
    members = [label for label, own in zip(labels, families, strict=False) if own == family and size >= 5]
    colours = _BESIDE_A_GRADIENT if members else COLOURS
    styles = {
        label: {"color": matplotlib.colormaps["viridis"](0.88 * k / (size - 1)), "linestyle": "-"}
        for k, label in enumerate(members)
    }
    for k, label in enumerate(label for label in labels if label not in members):
        dashes = _DASHES[1 + k % 4] if members else _DASHES[k % len(_DASHES)]
        styles[label] = {"color": colours[k % len(colours)], "linestyle": dashes}
    width = 1.6 if len(labels) <= 8 else 1.1
    return {
        label: styles[label] | {"marker": _MARKERS[k % len(_MARKERS)], "markersize": 4.5, "linewidth": width}
        for k, label in enumerate(labels)
    }


def finish(
    figure: Figure,
    x: str,
    y: str,
    titles: Sequence[str] = (),
    legend: Mapping[str, Artist] | None = None,
    notes: Sequence[str] = (),
) -> Figure:
    """Labels the outer axes, titles each panel, and puts the legend above. The notes become its `caption`."""
    grid = [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]
    width, height = figure.get_size_inches()
    if len(legend or ()) > 8 and width < _PAGE_WIDTH:
        width, height = _PAGE_WIDTH, 1.15 * height
    columns = len({spec.colspan.start for axes in grid if (spec := axes.get_subplotspec())})
    for place, axes in enumerate(grid):
        if place + columns >= len(grid):
            axes.set_xlabel(x, fontsize=FONT_SIZE)
    if len(grid) > columns:
        figure.supylabel(y, fontsize=FONT_SIZE)
    else:
        grid[0].set_ylabel(textwrap.fill(y, 36), fontsize=FONT_SIZE)
    for axes, title in zip(grid, titles, strict=False):
        lines = (textwrap.fill(line, int(12.5 * width / columns)) for line in title.splitlines())
        axes.set_title("\n".join(lines), fontsize=FONT_SIZE - (columns > 3), pad=7)
    if legend:
        labels = [plain(label) for label in legend]
        across = max(1, min(len(labels), int(width / (0.6 + 0.062 * max(map(len, labels))))))
        rows = math.ceil(len(labels) / across)
        figure.legend(
            list(legend.values()),
            labels,
            loc="outside upper center",
            ncols=math.ceil(len(labels) / rows),
            frameon=False,
            fontsize=FONT_SIZE - 0.5,
            handlelength=3,
            columnspacing=1.4,
        )
        height += 0.1 + 0.18 * rows
    vars(figure)["caption"] = " ".join(filter(None, notes))
    figure.set_size_inches(width, height)
    return figure


def adjust(
    figure: Figure,
    *,
    xlabel: str | None = None,
    ylabel: str | None = None,
    xlim: Sequence[float] | None = None,
    ylim: Sequence[float] | None = None,
    hlines: Sequence[float] = (),
    vlines: Sequence[float] = (),
) -> Figure:
    """Sets the labels and the limits of all panels, and draws reference lines in each. Labels are plain text."""
    grid = [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]
    if not all(map(math.isfinite, [*(xlim or ()), *(ylim or ()), *hlines, *vlines])):
        raise SdtError("limits and reference lines are finite numbers")
    for axes in grid:
        for lines, draw, view in ((hlines, axes.axhline, "ylim"), (vlines, axes.axvline, "xlim")):
            for place in lines:
                draw(place, **REFERENCE)
                if (
                    not (ends := getattr(axes, f"get_{view}")())[0] > ends[1]
                    and not ends[0] <= place <= ends[1]
                ):
                    axes.autoscale(axis=view[0])  # type: ignore[arg-type]
        for name, ends, scale in (("xlim", xlim, axes.get_xscale()), ("ylim", ylim, axes.get_yscale())):
            if ends is not None and (not ends[0] < ends[1] or (scale == "log" and ends[0] <= 0)):
                raise SdtError(
                    f"{name} takes a lower limit and then a higher one{', both above 0' * (scale == 'log')}"
                )
            axes.set(**{} if ends is None else {name: ends})
        if xlabel is not None and axes.get_xlabel():
            axes.set_xlabel(_literal(xlabel), fontsize=FONT_SIZE)
    if ylabel is not None:
        (figure.supylabel if figure.get_supylabel() else grid[0].set_ylabel)(
            _literal(ylabel), fontsize=FONT_SIZE
        )
    return figure


def file_format(path: str | os.PathLike[str]) -> str:
    if (kind := Path(path).suffix[1:].lower()) not in _METADATA:
        raise SdtError(f"cannot write {path}: a figure's name ends in .pdf, .svg or .png")
    return kind


def check_path(path: str | os.PathLike[str]) -> None:
    """Fails now if `save` would, rather than after the work."""
    file_format(path)
    check_writable(path, _FIGURE)


def write(figure: Figure, target: Path | IO[bytes], kind: str, dpi: int) -> None:
    # Journals refuse the Type 3 fonts that matplotlib embeds by default.
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "sdtframe"}):
        figure.savefig(target, format=kind, dpi=dpi, metadata=_METADATA[kind])


def save(figure: Figure, path: str | os.PathLike[str], dpi: int = 300) -> None:
    """Writes .pdf, .svg or .png. An existing file is replaced only by a whole one."""
    kind = file_format(path)
    with replacing(path, _FIGURE) as scratch:
        write(figure, scratch, kind, dpi)
