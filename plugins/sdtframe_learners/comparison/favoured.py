"""Which rows or groups a set of weights favours, in terms that a reader of the table knows."""

from typing import Any

import numpy as np

from .shifts import Shift
from .table import Table

RANKS = 3
_LEAST_MOVE = 0.1  # of a column's mean, in standard deviations, that is worth a mention


class Favoured:
    def __init__(self, table: Table, outcome: str) -> None:
        import pandas as pd

        features = table.features
        self.index = getattr(features, "index", None) if hasattr(features, "iloc") else None
        numbers = (
            features.select_dtypes(["number", "bool"])
            if isinstance(features, pd.DataFrame)
            else pd.DataFrame()
        )
        self.columns = [*map(str, numbers.columns), outcome]
        y = table.y if table.y.dtype.kind in "biuf" else np.zeros(len(table.y))
        self.scores = np.empty((len(self.columns), len(y)), np.float32)  # in standard deviations; 0 in a gap
        for score, column in zip(
            self.scores, (*(own for _, own in numbers.items()), pd.Series(y)), strict=True
        ):
            values = column.astype(float)
            score[:] = np.nan_to_num((values - values.mean()) / values.std(ddof=0), posinf=0, neginf=0)

    def describe(self, shift: Shift, weights: np.ndarray, risks: np.ndarray) -> dict[str, Any]:
        """The RANKS that gain most, the riskiest first among equals; their share of the table, their weight and their risk."""
        grouping, rows = shift.grouping, self.scores.shape[1]
        shares = np.full(rows, 1 / rows) if grouping is None else grouping.counts / rows
        gains = np.round(weights / shares, 9)
        most = np.flatnonzero(
            (gains > 1) & (gains >= np.partition(gains, -min(RANKS, len(gains)))[-RANKS:].min())
        )
        most = most[np.lexsort((-risks[most], -gains[most]))[:RANKS]]
        names = [
            grouping.names[k] if grouping else f"row {k if self.index is None else self.index[k]}"
            for k in most
        ]
        moves = self.scores @ weights.astype(np.float32) if grouping is None and len(most) else np.zeros(1)
        column, spare = int(np.abs(moves).argmax()), RANKS - len(most)
        return {
            "favoured": names + [""] * spare,
            "favoured_share": np.pad(shares[most], (0, spare), constant_values=np.nan),
            "favoured_weight": np.pad(weights[most], (0, spare), constant_values=np.nan),
            "favoured_risk": np.pad(risks[most], (0, spare), constant_values=np.nan),
            "moved": f"{self.columns[column]} {moves[column]:+.2f} sd"
            if abs(moves[column]) >= _LEAST_MOVE
            else "",
        }
