"""How a cube was computed, and what it takes to compute it again."""

from __future__ import annotations

import hashlib
import json
import shlex
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray as xr


def model_name(cube: xr.Dataset) -> str:
    """Without its folder, which a page that is passed around should not give away."""
    name = PurePath(cube.attrs["model_file"]).name
    return "model.sdt" if name.startswith("<") else name


def _setting(value: Any) -> str:
    if np.ndim(value) > 1:
        return json.dumps(value)
    return (
        ",".join(map(str, value))
        if np.ndim(value)
        else str(value).lower()
        if isinstance(value, bool)
        else str(value)
    )


def command(cube: xr.Dataset) -> str:
    if "command" in cube.attrs:  # a plugin's study, which has no model
        return str(cube.attrs["command"])
    overrides, options, plugins, data = (
        json.loads(cube.attrs[k]) for k in ("overrides", "options", "plugins", "data")
    )
    words = ["sdt", "run", "./" * model_name(cube).startswith("-") + model_name(cube)]
    words += [word for name, value in overrides.items() for word in ("--set", f"{name}={_setting(value)}")]
    words += [word for name in data for word in ("--data", f"{name}={name}.csv")]
    words += [word for name in plugins if name.endswith(".py") for word in ("--plugin", PurePath(name).name)]
    for name in ("method", "draws", "seed", "precision"):
        words += [f"--{name}", str(options[name])] * (options.get(name) is not None)
    return shlex.join([*words, "--out", "cube.nc"])


def ingredients(cube: xr.Dataset) -> list[dict[str, str]]:
    """The versions of the software, and digests of the plugin files and the data."""
    versions, plugins = (json.loads(cube.attrs[name]) for name in ("versions", "plugins"))
    bundled = [
        name for name, own in plugins.items() if name.startswith("sdtframe_") and own == versions["sdtframe"]
    ]
    rows = [{"needs": name, "version": version} for name, version in versions.items()]
    for name, version in plugins.items():
        if name.endswith(".py"):
            rows.append({"needs": f"the plugin file {PurePath(name).name}", "version": f"SHA-256 {version}…"})
        elif name not in bundled:
            rows.append({"needs": f"the plugin {name}", "version": version or "passed in from Python"})
    for name in json.loads(cube.attrs["data"]):
        values = cube[f"data_{name}"].values
        size, digest = " × ".join(map(str, values.shape)), hashlib.sha256(values.tobytes()).hexdigest()[:16]
        rows.append(
            {"needs": f"the data {name}, kept in the cube", "version": f"{size} values, SHA-256 {digest}…"}
        )
    return rows


def method(cube: xr.Dataset) -> list[str]:
    """Paragraphs for a reader who has not used sdtframe."""
    if "notes" in cube.attrs:
        return list(json.loads(cube.attrs["notes"]))
    options, found = json.loads(cube.attrs["options"]), int((cube["origin"] == "search").sum())

    def families(how: str) -> str:
        used = (cube["method"] == how).transpose("predictor", ...).values.reshape(cube.sizes["predictor"], -1)
        return ", ".join(dict.fromkeys(cube["family"].values[used.any(1)].tolist()))

    paragraphs = [
        "A state is one way that the population might be. A predictor's risk in a state is its expected loss "
        "across samples, and its regret is that risk less the lowest loss possible for someone who knows the state."
    ]
    if exact := families("exact"):
        paragraphs.append(f"Computed exactly, by summing or integrating over the possible samples: {exact}.")
    if simulated := families("simulated"):
        more = (
            f", or more to bring standard errors down to {options['precision']:g}"
            if options["precision"]
            else ""
        )
        count = (
            f"{options['draws']:,} samples in each state"
            if options["draws"]
            else f"{cube.attrs['draws']:,} samples in each state, or more where the verdict needed them"
        )
        paragraphs.append(
            f"Simulated from seed {options['seed']}, with {count}{more}: "
            f"{simulated}. The largest of noisy estimates is biased up, so a worst case is estimated again on "
            "fresh samples. Predictors whose paired difference is within about two standard errors are tied."
        )
    if exact and simulated and set(exact.split(", ")) & set(simulated.split(", ")):
        paragraphs.append(
            "A predictor in both lists was exact for some designs or members, and simulated for others."
        )
    searched = f" and {found:,} that a search for the worst cases added" if found else ""
    paragraphs.append(f"The cube holds {cube.sizes['state'] - found:,} starting states{searched}.")
    return paragraphs
