"""A shift: the sets of rows that are reweighted as one, and the weights that they may get."""

import difflib
from dataclasses import dataclass
from typing import Any

import numpy as np

import sdtframe
from sdtframe_states import REWEIGHTINGS, Reweighting

from .calls import bound, parse_call

_FORMS: dict[str, Any] = {
    "none": lambda: None,
    "groups": lambda by: None,
    "label": lambda lo, hi, of=None: None,
    "kl": lambda radius, by=None: None,
    "chi_square": lambda radius, by=None: None,
    "cvar": lambda share, by=None: None,
}


@dataclass(frozen=True, eq=False)
class Grouping:
    group: np.ndarray  # of each row
    names: list[str]

    @sdtframe.cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.group)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Over each group's rows, which run along the last axis."""
        rows = values.reshape(-1, len(self.group))
        sums = np.array([np.bincount(self.group, own) for own in rows])
        return (sums / self.counts).reshape(*values.shape[:-1], -1)

    def by_row(self, weights: np.ndarray) -> np.ndarray:
        return (weights / self.counts)[..., self.group]


@dataclass(frozen=True)
class Shift:
    label: str
    grouping: Grouping | None  # None if each row has a weight of its own
    weights: Reweighting


class ShiftReader:
    """`tables` hold the columns that a shift may name. Shifts that name one column share its grouping."""

    def __init__(self, tables: list[Any], y: np.ndarray, outcome: str) -> None:
        self.tables, self.y, self.outcome = tables, y, outcome
        self.whole = Grouping(np.zeros(len(y), np.intp), ["all rows"])
        self._groupings: dict[Any, Grouping] = {}

    def __call__(self, text: str) -> Shift:
        name, positional, named = parse_call(text, "shift", _FORMS)
        arguments = bound(text, _FORMS[name], positional, named)
        by, of = arguments.pop("by", None), arguments.pop("of", None)
        if name == "none":
            return Shift(text, self.whole, REWEIGHTINGS["groups"](1))
        try:
            for key, value in arguments.items():
                if not isinstance(value, int | float):
                    raise sdtframe.SdtError(f"{key} must be a number")
            if name == "label":
                return Shift(text, self._classes(of), REWEIGHTINGS[name](2, **arguments))
            if by is None and name != "groups":
                return Shift(text, None, REWEIGHTINGS[name](len(self.y), **arguments))
            grouping = self._grouping(by)
            return Shift(
                text, grouping, REWEIGHTINGS[name](len(grouping.names), **arguments, by=grouping.group)
            )
        except sdtframe.SdtError as error:
            raise sdtframe.SdtError(f"the shift {text}: {error}") from None

    def _classes(self, of: Any) -> Grouping:
        """The class `of` against the rest: by default 1, or the later of two."""
        labels = np.unique(self.y).tolist()
        if of is None:
            of = 1 if 1 in labels else labels[-1] if len(labels) == 2 else None
        matches = [label for label in labels if label == of or str(label) == str(of)]
        if not matches or len(labels) < 2 or (self.y.dtype.kind == "f" and (self.y % 1).any()):
            listed = ", ".join(map(str, labels[:6])) + ", …" * (len(labels) > 6)
            raise sdtframe.SdtError(
                f"it needs an outcome with a class 1 and another, or label(lo, hi, of = CLASS). The outcome holds {listed}."
            )
        others = [label for label in labels if label != matches[0]]
        rest = f"= {others[0]}" if len(others) == 1 else f"≠ {matches[0]}"
        return Grouping(
            1 * (self.y == matches[0]), [f"{self.outcome} {rest}", f"{self.outcome} = {matches[0]}"]
        )

    def _grouping(self, by: Any) -> Grouping:
        """A gap is a group of its own."""
        import pandas as pd

        if (key := repr(by)) not in self._groupings:
            group, labels = pd.factorize(pd.Series(self._column(by)), use_na_sentinel=False)
            names = [f"{by} is missing" if pd.isna(label) else f"{by} = {label}" for label in labels]
            self._groupings[key] = Grouping(group, names)
        return self._groupings[key]

    def _column(self, by: Any) -> Any:
        known = [self.outcome]
        for table in self.tables:
            if isinstance(table, np.ndarray) and table.ndim == 2 and by in range(table.shape[1]):
                return table[:, by]
            names = list(getattr(table, "columns", ()))
            known += map(str, names)
            if matches := [name for name in names if str(name) == str(by)]:
                if len(matches) > 1:
                    raise sdtframe.SdtError(f"two columns are named '{by}'")
                return table[matches[0]]
        if str(by) == self.outcome:
            return self.y
        close = difflib.get_close_matches(str(by)[:100], known, n=1)
        advice = f"Did you mean '{close[0]}'?" if close else f"There are: {', '.join(known[:20])}."
        raise sdtframe.SdtError(f"there is no column '{by}'. {advice}")
