"""Turns what a run binds to `data` statements into numbers."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.model.settings import Table

if TYPE_CHECKING:
    import pandas as pd


def bind_tables(data: Mapping[str, Any]) -> dict[str, Table]:
    return {name: _table(name, source) for name, source in data.items()}


def _table(name: str, source: Any) -> Table:
    if isinstance(source, str | os.PathLike):
        from sdtframe.data.tables import read_table

        return _from_frame(read_table(source))
    if hasattr(source, "select_dtypes") and not source.empty:
        frame = source.rename(columns=str)
        frame.attrs = {"source": f"the data '{name}'", **source.attrs}
        return _from_frame(frame)
    try:
        values = np.array(source, float)
    except (TypeError, ValueError):
        raise SdtError(
            f"the data '{name}' must be numbers: an array, a DataFrame or the path of a table"
        ) from None
    if not values.size:
        raise SdtError(f"the data '{name}' is empty")
    if not np.isfinite(values).all():
        place = np.argwhere(np.atleast_1d(~np.isfinite(values)))[0].tolist()
        raise SdtError(f"the data '{name}' has a missing or infinite value at {place}")
    return Table(values)


def _from_frame(frame: pd.DataFrame) -> Table:
    """Columns of words are left out. A stray word among numbers is an error, and never costs a column."""
    from sdtframe.data.tables import holds_numbers, numeric_columns, row_labels

    labels = row_labels(frame)
    columns = [name for name in frame.columns[labels is not None :] if holds_numbers(frame, name)]
    values = numeric_columns(frame, columns)
    if labels is not None and sorted(labels) == sorted(columns):  # a matrix whose rows are in another order
        values = values[[labels.index(name) for name in columns]]
    if frame.attrs.get("named", True):
        return Table(values, tuple(columns))
    return Table(values[:, 0] if len(columns) == 1 else values)
