"""sdt plot"""

from __future__ import annotations

import argparse
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdtframe.cli import options as shared
from sdtframe.cube.objectives import objectives_of
from sdtframe.cube.storage import load_cube
from sdtframe.errors import SdtError
from sdtframe.files import check_writable
from sdtframe.model.criteria import parse_criterion
from sdtframe.plugin.offers import Command
from sdtframe.plugin.registry import Registry
from sdtframe.study.verdict import quiet_verdicts, rebuilt_model

if TYPE_CHECKING:
    import xarray as xr

# The options that mean something to each kind of figure, besides --x and --at.
_KINDS = {
    "criterion": ("predictor", "criterion", "bound", "log"),
    "along": ("predictor", "measure", "against", "lowest", "criterion", "coarse"),
    "heatmap": ("y", "predictor", "measure", "against", "lowest", "criterion", "coarse"),
    "winners": ("y", "predictor", "against", "coarse"),
    "prior": ("y", "criterion"),
}


def add_figure_options(parser: argparse.ArgumentParser, out: str) -> None:
    add = parser.add_argument
    add("cube", metavar="CUBE.nc", help="written by sdt run --out")
    add("--out", required=True, metavar=out)
    add("--bound", action="store_true", help="solve for the best possible rule, and draw its value")
    add("--coarse", action="store_true", help="draw the cube's own states only; do not evaluate a finer grid")
    shared.add_plugins(parser)


def _configure(parser: argparse.ArgumentParser) -> None:
    add_figure_options(parser, "FILE.pdf|svg|png")
    add = parser.add_argument
    add("--kind", choices=list(_KINDS), help="default: what suits --x and --y, or else the cube")
    add("--x", metavar="NAME", help="a state variable such as p or s[0]; for the criterion, a design")
    add("--y", metavar="NAME", help="a second state variable")
    add("--at", action="append", default=[], metavar="NAME=V[,V…]", help="only these values of a design")
    add("--predictor", action="append", metavar="NAME", help="only this predictor or family; may be repeated")
    add("--criterion", metavar="NAME[(ARGS)]", help="as in a model (default: the model's first)")
    add(
        "--measure",
        metavar="NAME",
        help="regret, risk or a report (default: regret, or the criterion's measure)",
    )
    add(
        "--against",
        metavar="LABEL",
        help="subtract this predictor's or oracle's, or the best's (default: as the criterion)",
    )
    add(
        "--lowest",
        action="store_true",
        default=None,
        help="minimise over the state variables that are not drawn",
    )
    add("--log", action="store_true", help="put the criterion on a logarithmic scale")
    for axis, line, direction in (("x", "vline", "vertical"), ("y", "hline", "horizontal")):
        add(f"--{axis}label", metavar="TEXT", help=f"of the {axis} axis")
        add(f"--{axis}lim", nargs=2, type=float, metavar=("LOW", "HIGH"), help="the limits of that axis")
        add(
            f"--{line}",
            action="append",
            type=float,
            default=[],
            metavar="V",
            help=f"a {direction} reference line",
        )


def opened_cube(options: argparse.Namespace) -> xr.Dataset:
    """Once it is known that --out can be written."""
    check_writable(options.out)
    if Path(options.out).resolve() == Path(options.cube).resolve():
        raise SdtError(f"--out {options.out} would overwrite the cube")
    return load_cube(options.cube)


def solution_of(cube: xr.Dataset, verdict: xr.Dataset, plugins: list[str]) -> Any:
    from sdtframe.study.solve import solve

    model = rebuilt_model(cube, Registry(plugins))
    if model is None:
        raise SdtError(
            "the best possible rule needs the cube's own model, but the cube was edited or a plugin is not the same. "
            "Pass the run's --plugin files, or run the model again."
        )
    name, arguments = parse_criterion(verdict.attrs["criterion"], model.registry)
    if name.endswith("regret") and "against" in arguments:
        raise SdtError("the best possible rule cannot be found against a rival.")
    return solve(model, name, prior=arguments.get("prior"), compare=False)


def _default_kind(cube: xr.Dataset, options: argparse.Namespace) -> str:
    designs = [dim for dim in cube["regret"].dims if dim not in ("state", "predictor")]
    if options.y:
        return "heatmap"
    if options.x:
        return "criterion" if options.x in designs else "along"
    if options.measure or options.against or options.lowest or options.coarse:
        return "along"
    asked = options.criterion or options.bound or options.log
    several = any(cube.sizes[dim] > 1 for dim in designs)
    return "criterion" if asked or several or cube.sizes["state"] == 1 else "along"


def _quantity(cube: xr.Dataset, options: argparse.Namespace) -> dict[str, Any]:
    """What to draw over the states: as the options say, and otherwise what --criterion is a summary of."""
    asked = {name: getattr(options, name) for name in ("measure", "against", "lowest")}
    if options.criterion is None:
        return asked
    registry = Registry(options.plugin)
    name, arguments = parse_criterion(options.criterion, registry)
    stated = (use["arguments"] for use in json.loads(cube.attrs["criteria"]) if use["name"] == name)
    arguments = {key: value for key, value in (arguments or next(stated, {})).items() if key != "where"}
    objective = objectives_of(registry.criteria[name], arguments)[0]
    against = None if objective.against == "each" else objective.against
    return asked | {"measure": options.measure or objective.measure, "against": options.against or against}


def _run(options: argparse.Namespace) -> None:
    from sdtframe import plot

    plot.canvas.file_format(options.out)
    cube = opened_cube(options)
    kind = options.kind or _default_kind(cube, options)
    for option in sorted({option for own in _KINDS.values() for option in own} - set(_KINDS[kind])):
        if getattr(options, option):
            suited = " or ".join(name for name, own in _KINDS.items() if option in own)
            raise SdtError(f"--{option} goes with --kind {suited}, and this figure is of the kind {kind}")
    at = {name: re.split(r"\s*,\s*", values) for name, values in shared.pairs("--at", options.at).items()}
    chosen: dict[str, Any] = {"at": at, "predictors": options.predictor}
    states: dict[str, Any] = chosen | {"refine": not options.coarse, "plugins": options.plugin}
    if kind == "along":
        figure = plot.along(cube, options.x, **_quantity(cube, options), **states)
    elif kind == "heatmap":
        figure = plot.heatmap(cube, options.x, options.y, **_quantity(cube, options), **states)
    elif kind == "winners":
        figure = plot.winners(cube, options.x, options.y, against=options.against, **states)
    else:
        criterion = (
            (None, {})
            if options.criterion is None
            else parse_criterion(options.criterion, Registry(options.plugin))
        )
        (verdict,) = quiet_verdicts(cube, options.plugin, [criterion])
        solution = solution_of(cube, verdict, options.plugin) if options.bound or kind == "prior" else None
        if kind == "prior":
            figure = plot.prior(solution, options.x, options.y, at=at)
        else:
            figure = plot.criterion(verdict, options.x, bound=solution, log=options.log, **chosen)
    looks = {name: getattr(options, name) for name in ("xlabel", "ylabel", "xlim", "ylim")}
    plot.save(plot.adjust(figure, **looks, hlines=options.hline, vlines=options.vline), options.out)
    if caption := getattr(figure, "caption", ""):
        print(caption)


COMMAND = Command("plot", "Draw a figure from a saved cube.", _configure, _run)
