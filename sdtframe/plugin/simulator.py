"""A user's own generator of rows, as a model draws from it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.registry import DistributionOffer

# The name of each variable that a model draws, and its number of columns.
Layout = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Simulator(DistributionOffer):
    """`function(rng, n, …)` gives n rows: a DataFrame or a dict, read by name, or arrays, read in order.

    With `batched`, it is `function(rng, (samples, n), …)`, and its arrays have a leading axis of samples.
    """

    _: KW_ONLY
    batched: bool = False

    def supplied(self) -> tuple[str, ...]:
        return tuple(self._declared.parameters)[:2]

    def rows(
        self, rng: np.random.Generator, shape: tuple[int, ...], parameters: dict[str, Any], layout: Layout
    ) -> Array:
        """`shape` × the columns of all variables. It is (samples, n) if the function is batched, and else (n,)."""
        made = self.function(rng, shape if self.batched else shape[0], **parameters)
        if isinstance(made, Mapping) or hasattr(made, "columns"):
            parts = [_named(made, name) for name, _ in layout]
        else:
            parts = list(made) if isinstance(made, tuple | list) and np.ndim(made[0]) else [made]
        if len(parts) not in (1, len(layout)):
            raise SdtError(f"it gave {len(parts)} arrays for {len(layout)} variables")
        wanted = layout if len(parts) == len(layout) else (("the rows", sum(size for _, size in layout)),)
        columns = [
            _numbers(part, name, shape, size) for part, (name, size) in zip(parts, wanted, strict=True)
        ]
        return columns[0] if len(columns) == 1 else np.concatenate(columns, -1)


def _named(table: Any, name: str) -> Any:
    """A vector `x` may be the columns x0, x1, … or x_1, x_2, …, in the order of their numbers."""
    if name in table:
        return table[name]
    known = list(getattr(table, "columns", table))
    numbered = {int(found[1]): key for key in known if (found := re.fullmatch(rf"{name}_?(\d+)", str(key)))}
    if not numbered:
        raise SdtError(f"it gave no column '{name}', but: {', '.join(map(str, known[:20]))}")
    return np.stack([table[numbered[number]] for number in sorted(numbered)], -1)


def _numbers(part: Any, name: str, shape: tuple[int, ...], size: int) -> Array:
    try:
        values = np.array(part, float)  # a copy, since the function may fill the same array again
    except (TypeError, ValueError):
        raise SdtError(f"'{name}' must hold numbers; code words as 0, 1, 2, …") from None
    if values.shape != (*shape, size) and not (size == 1 and values.shape == shape):
        rows = " samples of ".join(map(str, shape))
        raise SdtError(
            f"it gave the shape {values.shape} for '{name}', where {rows} rows of {size} were expected"
        )
    return values.reshape(*shape, size)
