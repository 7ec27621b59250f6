"""A run as one HTML page that needs nothing else: no script, no network, no other file."""

from __future__ import annotations

import base64
import importlib.resources
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from sdtframe import plot
from sdtframe.cube.cuts import checked_cube
from sdtframe.cube.summaries import competitors, measures_of
from sdtframe.files import OutputKind, replacing
from sdtframe.grammars.pygments_lexer import highlighted
from sdtframe.plot.canvas import write
from sdtframe.plot.criteria import is_bound_for
from sdtframe.plot.quantity import quantity_of
from sdtframe.plot.surfaces import state_columns, varying
from sdtframe.plugin.registry import Registry
from sdtframe.report import provenance
from sdtframe.report.formats import html_table
from sdtframe.report.notebook import caution_lines, verdict_table
from sdtframe.report.verdicts import as_verdicts, sentence
from sdtframe.study.verdict import quiet_verdicts, rebuilt_model

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_MOST_CURVES, _MOST_REPORTS = 3, 6
_INCOMPLETE = (
    "<p>The model could not be rebuilt when this page was written. The cube was cut or edited after its run, "
    "or the run used a plugin or a saved rule that must be supplied again.</p>"
)
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_report(
    cube: xr.Dataset,
    path: str | os.PathLike[str],
    verdicts: xr.Dataset | Sequence[xr.Dataset] | None = None,
    *,
    bound: Any = None,
    refine: bool = True,
    plugins: Iterable[Any] = (),
) -> None:
    """Writes the page. `verdicts` default to the model's criteria; `bound` is a Solution for the same model."""
    cube, plugins = checked_cube(cube), [plugins] if isinstance(plugins, str | os.PathLike) else list(plugins)
    verdicts = quiet_verdicts(cube, plugins) if verdicts is None else as_verdicts(verdicts)
    name, text = provenance.model_name(cube), cube.attrs["model"]
    opening = itertools.takewhile(lambda line: line.startswith("#"), text.strip().splitlines())
    sections = {
        "Results": "".join(
            f"<h3>{escape(verdict.attrs['criterion'])}</h3>{verdict_table(verdict)}" for verdict in verdicts
        ),
        "Figures": "".join(itertools.starmap(_figure, _figures(cube, verdicts, bound, refine, plugins))),
        "Model": highlighted(text),
        "Method": "".join(f"<p>{escape(paragraph)}</p>" for paragraph in provenance.method(cube)),
        "Reproduce": (
            f'<p>Save the model as <a download="{escape(name)}" href="{_embedded(text.encode(), "text/plain")}">'
            f'{escape(name)}</a>, and run:</p><pre class="command">{escape(provenance.command(cube))}</pre>'
            f'<div class="wide">{html_table(provenance.ingredients(cube))}</div>'
        )
        + _INCOMPLETE * (rebuilt_model(cube, Registry(plugins)) is None),
    }
    if not text:  # a plugin's study
        del sections["Model"]
        needs = f'<div class="wide">{html_table(provenance.ingredients(cube))}</div>'
        sections["Reproduce"] = f'<pre class="command">{escape(provenance.command(cube))}</pre>{needs}'
    title = escape(PurePath(name).stem)
    lines = [
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{title}</title>",
        f"<style>\n{importlib.resources.files('sdtframe.plot').joinpath('page.css').read_text('utf-8')}</style>",
        f"</head>\n<body>\n<main>\n<h1>{title}</h1>",
        f'<p class="about">{escape(" ".join(line.lstrip("# ") for line in opening))}</p>',
        *(f'<p class="verdict">{escape(sentence(verdict))}</p>' for verdict in verdicts),
        caution_lines(verdicts),
        "<nav>" + "".join(f'<a href="#{heading.lower()}">{heading}</a>' for heading in sections) + "</nav>",
        *(f'<h2 id="{heading.lower()}">{heading}</h2>\n{body}' for heading, body in sections.items()),
        "</main>\n</body>\n</html>\n",
    ]
    with replacing(path, OutputKind.marked("a report", _POLICY.encode())) as scratch:
        scratch.write_text("\n".join(lines), "utf-8")


def _figures(
    cube: xr.Dataset, verdicts: list[xr.Dataset], bound: Any, refine: bool, plugins: list[Any]
) -> Iterator[tuple[str, Figure]]:
    for verdict in (verdict for verdict in verdicts if "dominated_by" not in verdict):
        own = bound if bound is not None and is_bound_for(bound, verdict) else None
        yield f"Each predictor's {verdict.attrs['title']}", plot.criterion(verdict, bound=own)
    names, options = varying(state_columns(cube)), dict[str, Any](refine=refine, plugins=plugins)
    against = quantity_of(cube, None, None, None).against
    regret = "Regret" + f" against {against}" * (against is not None)
    for name in names if len(names) <= _MOST_CURVES else names[:2]:
        yield f"{regret} along {name}", plot.along(cube, name, measure="regret", against=against, **options)
    if len(names) > 1:
        yield (
            f"{regret} over {names[0]} and {names[1]}",
            plot.heatmap(cube, measure="regret", against=against, **options),
        )
    for report in measures_of(cube)[: _MOST_REPORTS if names else 0]:
        if len(names) > 1:
            yield (
                f"The report {report} over {names[0]} and {names[1]}",
                plot.heatmap(cube, measure=report, **options),
            )
        else:
            yield f"The report {report} along {names[0]}", plot.along(cube, measure=report, **options)
    if names and len(competitors(cube)) > 1:
        yield "Which predictor wins where", plot.winners(cube, **options)
    if bound is not None and any(len(optimum.prior) > 1 for optimum in bound.optima):
        yield "The prior that the best possible rule answers", plot.prior(bound)


def _figure(caption: str, figure: Figure) -> str:
    stream = io.BytesIO()
    write(figure, stream, "svg", 150)
    size, source = (
        f"max-width:{115 * figure.get_figwidth():.0f}px",
        _embedded(stream.getvalue(), "image/svg+xml"),
    )
    image = f'<img alt="{escape(caption)}" style="{size}" src="{source}">'
    note = f'<p class="note"><small>{escape(getattr(figure, "caption", ""))}</small></p>'
    return f"<figure><figcaption>{escape(caption)}</figcaption>{image}{note}</figure>\n"


def _embedded(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
