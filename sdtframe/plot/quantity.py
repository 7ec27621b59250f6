"""What a figure over the states shows: regret, risk or a report, perhaps against a rival, at its highest or lowest."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sdtframe.cube.eligibility import constraints_of
from sdtframe.cube.objectives import objective_key
from sdtframe.plugin.offers import Objective
from sdtframe.risk.engine import MEASURES

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Quantity:
    measure: str = "regret"
    against: str | None = None
    lowest: bool = False

    @property
    def sign(self) -> int:
        return -1 if self.lowest else 1

    @property
    def objective(self) -> Objective:
        return Objective("min" if self.lowest else "max", self.measure, against=self.against)

    @property
    def name(self) -> str:
        rival = "the best predictor" if self.against == "best" else self.against
        return self.measure + f" against {rival}" * (rival is not None)

    def constraints(self, cube: xr.Dataset) -> list[dict[str, Any]]:
        return [
            own for own in constraints_of(cube) if own["measure"] == self.measure and self.against is None
        ]

    def has_worst_state(self, cube: xr.Dataset) -> bool:
        """A report has one only if the model asks for its extreme over all states."""
        whole = (own["sign"] == self.sign and not own["conditional"] for own in self.constraints(cube))
        return (
            self.measure in MEASURES
            or any(whole)
            or objective_key(self.objective) in cube["objective"].values
        )


def quantity_of(cube: xr.Dataset, measure: str | None, against: str | None, lowest: bool | None) -> Quantity:
    """By default regret, or what the first criterion takes in its place; at its lowest if it is bounded only below."""
    if measure is None and against is None:
        stated = json.loads(cube.attrs.get("criteria", "[]"))
        measure, against = (
            stated[0]["arguments"].get(name) if stated else None for name in ("measure", "against")
        )
    quantity = Quantity(measure or "regret", against)
    if lowest is None:
        lowest = {own["sign"] for own in quantity.constraints(cube)} == {-1}
    return Quantity(quantity.measure, against, lowest)
