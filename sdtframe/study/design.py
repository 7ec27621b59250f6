"""The best design and predictor together."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sdtframe.cube.reduction import EXACT_TIE
from sdtframe.errors import SdtError, suggest
from sdtframe.model.model import Model
from sdtframe.runtime.checkpoints import Setting
from sdtframe.study.run import checked_effort
from sdtframe.study.single_criterion import Options, judged, stated_criterion
from sdtframe.study.solve import solve

if TYPE_CHECKING:
    import pandas as pd

BEST_POSSIBLE = "best possible"


def best_design(
    model: Model,
    over: str | Sequence[str] | None = None,
    *,
    criterion: str | None = None,
    best_possible: bool = False,
    tolerance: float = 1e-4,
    draws: int = 2000,
    seed: int = 0,
    method: str = "auto",
    client: Any = None,
    workers: int | None = None,
    progress: bool = False,
    checkpoint: Setting = None,
) -> pd.DataFrame:
    """Every pair of a design that `require` allows and a predictor, the best first.

    `over` names the designs to choose, by default all; the choice is made for each value of the others.
    The columns are the designs, `predictor`, `value`, `se`, and `best`, which marks the pairs that cannot be
    told from the lowest. With `best_possible`, or if the model has no predictor, each design gets the rule
    from `solve` in place of the predictors: `value` is its upper bound, and a column `lower` is added.
    """
    import pandas as pd

    checked_effort(model, draws, seed, method, workers)
    chosen = list(model.designs) if over is None else [over] if isinstance(over, str) else list(over)
    if not chosen:
        raise SdtError(f"{model.file}: there is no design to choose. Add a line such as: design n0 in 1..99")
    for name in chosen:
        if name not in model.designs:
            raise SdtError(f"the model has no design '{name}'. {suggest(name, model.designs)}".strip())
    use = stated_criterion(model, criterion)
    if use.arguments.get("against") == "best":
        raise SdtError(f"{use.label} has another yardstick in each design, so it cannot compare designs")
    found: list[tuple[dict[str, Any], float, float, bool]] = []  # the row, its ends, and whether it can win
    row: dict[str, Any]
    if best_possible or all(rule.is_oracle for rule in model.first.rules):
        if use.arguments.keys() - {"prior"}:
            raise SdtError(f"the best possible rule cannot be found under {use.label}")
        solution = solve(
            model,
            use.offer.name,
            tolerance=tolerance,
            prior=use.arguments.get("prior"),
            compare=False,
            client=client,
            workers=workers,
            progress=progress,
            checkpoint=checkpoint,
        )
        for optimum in solution.optima:
            row = {"predictor": BEST_POSSIBLE, "value": optimum.upper, "se": 0.0, "lower": optimum.lower}
            found.append((optimum.design | row, optimum.lower, optimum.upper, True))
    else:
        for entry in judged(model, use, Options(draws, seed, method, client, workers, progress, checkpoint)):
            row = {"predictor": entry.label, "value": entry.value, "se": entry.se}
            tuned = {f"parameter_{name}": float(value) for name, value in entry.tuned.items()}
            found.append((entry.design | row | tuned, entry.value, entry.value, entry.trusted))
    known = [name for name in model.designs if name not in chosen]

    def setting(item: tuple[Any, ...]) -> list[int]:
        return [model.designs[name].index(item[0][name]) for name in known]

    rows: list[dict[str, Any]] = []
    for _, members in itertools.groupby(sorted(found, key=lambda item: (setting(item), item[2])), setting):
        group = list(members)
        leader, _, highest, _ = group[0]
        decidable = all(trusted for *_, trusted in group)
        for row, lowest, _, _ in group:
            noise = 2 * math.hypot(row["se"], leader["se"])
            rows.append(row | {"best": decidable and lowest <= highest + EXACT_TIE * abs(highest) + noise})
    table = pd.DataFrame(rows)
    table.attrs = {"criterion": use.label, "title": use.offer.title, "over": chosen, "known": known}
    return table
