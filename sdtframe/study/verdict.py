"""Applies a criterion to a cube, first computing what it needs and the run did not."""

from __future__ import annotations

import dataclasses
import json
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from sdtframe.cube.assemble import fingerprint, stored_tables
from sdtframe.cube.cuts import checked_cube
from sdtframe.cube.reduction import apply_criterion, criterion_use, finish_verdict, title_of
from sdtframe.cube.summaries import NotIntegrated
from sdtframe.errors import SdtError
from sdtframe.model.checker import DEFAULT_CRITERION
from sdtframe.model.model import Model
from sdtframe.model.settings import Settings
from sdtframe.plugin.registry import Registry
from sdtframe.study.failed import despite_failure
from sdtframe.study.goals import stored_arguments
from sdtframe.study.run import evaluate

if TYPE_CHECKING:
    import xarray as xr


def reduce(
    cube: xr.Dataset, criterion: Any = None, /, *, plugins: Iterable[Any] = (), **arguments: Any
) -> xr.Dataset:
    """The verdict of a criterion: `value`, `se` and `best` by predictor × each design, and the state that attains it.

    `criterion` is a name or a `Criterion`; by default the model's first. A bare name stands for the
    model's own statement of it, if there is one. A condition is text: where="p <= 0.2". `plugins` are as for `load`.
    """
    checked_cube(cube)
    registry = Registry(plugins)
    stated = json.loads(cube.attrs.get("criteria", "[]"))
    if isinstance(criterion, str | None) and not arguments:
        matches = [s for s in stated if criterion in (None, s["label"])] or [
            s for s in stated if s["name"] == criterion
        ]
        criterion, arguments = (matches[0]["name"], matches[0]["arguments"]) if matches else (criterion, {})
    use = criterion_use(registry, criterion or DEFAULT_CRITERION, arguments)
    if isinstance(condition := arguments.get("where"), str):
        use.arguments["where"] = _condition(cube, registry, use.offer.name, condition)
        use = dataclasses.replace(use, label=use.label.replace(json.dumps(condition), condition))
    arguments = stored_arguments(use.arguments)
    use_label = next(
        (s["label"] for s in stated if (s["name"], s["arguments"]) == (use.offer.name, arguments)), use.label
    )
    try:
        if any(isinstance(value, dict) and value["variable"] not in cube for value in arguments.values()):
            raise NotIntegrated(
                f"the cube holds nothing on {use_label}. Add it to the model, and run it again."
            )
        result = apply_criterion(cube, use.offer, arguments)
        redo = (
            not result["searched"].values.all()
            and "method" in cube
            and bool((cube["method"] != "simulated").all())
        )
        missing = None
    except NotIntegrated as error:
        redo, missing = True, error
    if redo and (model := rebuilt_model(cube, registry)) is not None:
        options = json.loads(cube.attrs["options"])
        with ExitStack() as stack:
            if cube["regret"].chunks:  # it may be larger than memory
                options["out"] = Path(stack.enter_context(tempfile.TemporaryDirectory()), "cube.zarr")
            options["criteria"] = [(use.offer, use.arguments)]
            cube, _ = despite_failure(lambda: evaluate(model, **options))  # the verdict marks who failed
            result = apply_criterion(cube, use.offer, arguments)
    elif missing is not None:
        raise missing
    if not result["searched"].values.all():
        warnings.warn(
            f"the run did not search for {use_label}, so its values hold only for the states in the cube. "
            "Add the criterion to the model, or pass it to evaluate(criteria=[…]).",
            stacklevel=2,
        )
    return finish_verdict(cube, result, use_label, title_of(use))


def _condition(cube: xr.Dataset, registry: Registry, name: str, text: str) -> Any:
    if (model := rebuilt_model(cube, registry)) is None:
        raise SdtError(
            "a condition needs the cube's own model, but the cube was cut or a plugin is not the same. "
            "Add the criterion to the model, and run it again."
        )
    return model.criterion(f"{name}(where = {text})").arguments["where"]


def rebuilt_model(cube: xr.Dataset, registry: Registry) -> Model | None:
    """The cube's own model, unless the cube has been cut or edited or a plugin is not the same."""
    attrs = cube.attrs
    if not attrs.get("model") or attrs.get("fingerprint") != fingerprint(cube):
        return None
    # The bundled plugins of any release stand for one another.
    own = json.loads(attrs["versions"])["sdtframe"]
    at_hand = {(PurePath(name).name, version) for name, version in registry.versions.items() if version}
    if any(
        (PurePath(name).name, version) not in at_hand
        for name, version in json.loads(attrs["plugins"]).items()
        if not (name.startswith("sdtframe_") and version == own)
    ):
        return None
    try:
        return Model(
            attrs["model"],
            attrs["model_file"],
            registry,
            Settings(json.loads(attrs["overrides"]), stored_tables(cube)),
        )
    except SdtError:
        return None


def quiet_verdicts(
    cube: xr.Dataset, plugins: Sequence[Any], criteria: Sequence[tuple[str | None, dict[str, Any]]] = ()
) -> list[xr.Dataset]:
    """Under `criteria`, or else those of the run. It does not warn, since `cautions` says the same."""
    criteria = criteria or [(use["name"], use["arguments"]) for use in json.loads(cube.attrs["criteria"])]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [reduce(cube, name, plugins=plugins, **arguments) for name, arguments in criteria]
