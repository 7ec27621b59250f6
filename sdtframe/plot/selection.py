"""Which predictors and designs a figure shows."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.errors import SdtError, suggest
from sdtframe.graph.variables import shown
from sdtframe.plot.canvas import line_styles, plain

if TYPE_CHECKING:
    import xarray as xr

Design = dict[str, Any]
At = Mapping[str, Any] | None
Names = str | Sequence[str] | None
MOST_PREDICTORS = 24
_MOST_ASKED_FOR = 24


def allowed_designs(allowed: xr.DataArray, at: At) -> list[Design]:
    """The designs at which `allowed` is true, and whose values are among those in `at`."""
    names = [str(dim) for dim in allowed.dims]
    wanted: dict[str, list[Any]] = {}
    for name, values in (at or {}).items():
        if name not in names:
            otherwise = "" if names else "The model has none."
            raise SdtError(f"there is no design '{name}'. {suggest(name, names, otherwise)}")
        known = allowed[name].values.tolist()
        wanted[name] = [_among(name, value, known) for value in np.atleast_1d(values).tolist()]
    every = (
        {name: allowed[name].values[k].item() for name, k in zip(names, index, strict=True)}
        for index in np.argwhere(allowed.values)
    )
    designs = [design for design in every if all(design[name] in wanted[name] for name in wanted)]
    if not designs:
        raise SdtError("there is nothing to draw: no such design has a value")
    return designs


def _among(name: str, value: Any, known: list[Any]) -> Any:
    for candidate in known:
        try:
            if candidate == value or np.isclose(candidate, float(value), 1e-9, 0):
                return candidate
        except (TypeError, ValueError):
            continue
    raise SdtError(f"{name} = {value} was not run. Its values are: {', '.join(map(shown, known[:20]))}.")


def spaced(designs: list[Design], most: int, at: At) -> tuple[list[Design], str]:
    """At most `most`, evenly spaced, unless the user has named them all; and a note if some are left out."""
    if at and set(at) >= set(designs[0]):
        most = _MOST_ASKED_FOR
    if len(designs) <= most:
        return designs, ""
    kept = np.linspace(0, len(designs) - 1, most).round().astype(int)
    return [
        designs[k] for k in kept
    ], f"{most} of {len(designs)} designs {'are' if most > 1 else 'is'} shown."


def design_title(design: Design) -> str:
    return ", ".join(plain(f"{name} = {shown(value)}") for name, value in design.items())


def chosen_predictors(
    value: xr.DataArray, names: Names, most: int = MOST_PREDICTORS
) -> tuple[list[str], str]:
    """The labels, or the members of the families, in `names`. Of too many, those that `value` ranks best."""
    labels = value["predictor"].values.tolist()
    families = value["family"].values.tolist() if "family" in value.coords else labels
    wanted = [names] if isinstance(names, str) else list(names or labels)
    for name in wanted:
        if name not in labels and name not in families:
            raise SdtError(f"there is no predictor '{name}'. {suggest(str(name), [*labels, *families])}")
    chosen = [
        label for label, family in zip(labels, families, strict=True) if label in wanted or family in wanted
    ]
    has_value = value.notnull().transpose("predictor", ...).values.reshape(len(labels), -1).any(1)
    drawn = set(value["predictor"].values[has_value])  # one that failed has none
    chosen = [label for label in chosen if label in drawn] or chosen
    if len(chosen) <= most:
        return chosen, ""
    table = value.sel(predictor=chosen).transpose("predictor", ...).values.reshape(len(chosen), -1)
    ranks = table[:, ~np.isnan(table).all(0)].argsort(0).argsort(0)
    kept = np.sort(np.lexsort((ranks.mean(1), ranks.min(1)))[:most])
    return [chosen[k] for k in kept], f"The best {most} of {len(chosen)} predictors are shown."


def styles_of(data: xr.Dataset, labels: list[str]) -> dict[str, dict[str, Any]]:
    """A predictor looks the same in every figure of one cube, unless they are too many to tell apart."""
    pool = data if data.sizes["predictor"] <= MOST_PREDICTORS else data.sel(predictor=labels)
    return line_styles(
        pool["predictor"].values.tolist(), pool["family"].values.tolist() if "family" in pool else ()
    )


def legend_label(data: xr.Dataset, label: str) -> str:
    own = data.sel(predictor=label)
    short = [re.sub(r"(\.0*[1-9]\d\d)\d{3,}(?=[,)])", r"\1…", other) for other in data["predictor"].values]
    if len(set(short)) == len(short):  # a family's parameters have ten digits
        label = short[data["predictor"].values.tolist().index(label)]
    oracle = "role" in own and own["role"].item() == "oracle"
    return label + " (oracle)" * oracle + " (not trusted)" * ("trusted" in own and not own["trusted"].all())
