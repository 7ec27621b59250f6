"""Turns what a run binds to `data` statements into numbers."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.model.settings import Table


def bind_tables(data: Mapping[str, Any]) -> dict[str, Table]:
    return {name: _table(name, source) for name, source in data.items()}


def _table(name: str, source: Any) -> Table:
    if isinstance(source, str | os.PathLike):
        from sdtframe.tables import read_table

        source = read_table(source)
    columns: tuple[str, ...] = ()
    if hasattr(source, "select_dtypes"):
        source = source.select_dtypes(["number", "bool"])
        columns = tuple(map(str, source.columns))
    try:
        values = np.array(source, float)
    except (TypeError, ValueError):
        raise SdtError(
            f"the data '{name}' must be numbers: an array, a DataFrame or the path of a table"
        ) from None
    if not values.size or not np.isfinite(values).all():
        raise SdtError(f"the data '{name}' is empty or has missing values")
    return Table(values, columns)
