"""Turns what a run binds to `data` statements into numbers.

Only what the model reads is taken from a table. So a gap in another column does no harm, and a saved cube
gives no other column away.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe import limits
from sdtframe.errors import SdtError, suggest
from sdtframe.language.syntax import Syntax
from sdtframe.model.settings import Table

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class TableFile:
    """A path, with what the user said of how to read it."""

    path: str | os.PathLike[str]
    decimal: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class _Use:
    """How a model reads a table `d`: by `columns`, as in d.wage, or `whole`, as a matrix."""

    columns: list[Syntax]
    whole: bool


def _use(name: str, statements: Sequence[Syntax]) -> _Use:
    parts = [part for statement in statements if statement.kind != "data" for part in statement.walk()]
    columns = [p.children[1] for p in parts if p.kind == "attribute" and p.children[0].text == name]
    mentions = sum(p.kind == "NAME" and p.text == name for p in parts)
    mentions -= sum(column.text == name for column in columns)  # d.d
    return _Use(columns, mentions > len(columns))


def bind_tables(data: Mapping[str, Any], statements: Sequence[Syntax]) -> dict[str, Table]:
    tables = {name: _table(name, source, _use(name, statements)) for name, source in data.items()}
    for name, table in tables.items():
        if table.values.size > limits.DATA_NUMBERS:
            raise SdtError(
                f"the model reads {table.values.size:,} numbers from the data '{name}', "
                f"and may read {limits.DATA_NUMBERS:,} at most"
            )
    return tables


def _table(name: str, source: Any, use: _Use) -> Table:
    source = TableFile(source) if isinstance(source, str | os.PathLike) else source
    if isinstance(source, TableFile):
        from sdtframe.data.tables import read_table

        source = read_table(
            source.path,
            columns=[column.text for column in use.columns],
            decimal=source.decimal,
            encoding=source.encoding,
            keep_others=True,
        )
    if not use.whole and not use.columns:
        return Table(np.zeros(1))  # the model never looks
    if hasattr(source, "select_dtypes") and not source.empty:
        frame = source.rename(columns=str)
        frame.attrs = {"source": f"the data '{name}'", **source.attrs}
        return _from_frame(name, frame, use)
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


def _from_frame(name: str, frame: pd.DataFrame, use: _Use) -> Table:
    """Columns of words are left out. A stray word among numbers is an error, and never costs a column."""
    from sdtframe.data.columns import column_key, holds_numbers, numeric_columns, row_labels

    labels, named = row_labels(frame), frame.attrs.get("named", True)
    candidates = list(frame.columns[labels is not None :])

    def numeric(columns: Sequence[str]) -> list[str]:
        return [column for column in columns if holds_numbers(frame, column)]

    if use.whole or not named:
        columns = numeric(candidates)
    else:
        columns = []
        for wanted in use.columns:
            spelt = [column for column in candidates if column_key(column) == column_key(wanted.text)]
            if not (found := numeric([wanted.text] if wanted.text in spelt else spelt)):
                advice = suggest(wanted.text, numeric(candidates))
                raise wanted.span.error(f"the data '{name}' has no numeric column '{wanted.text}'", advice)
            columns += [column for column in found if column not in columns]
    values = numeric_columns(frame, columns)
    if labels is not None and len(labels) <= len(candidates):
        every = numeric(candidates)
        if sorted(labels) == sorted(every):  # a matrix whose rows are in another order
            values = values[[labels.index(column) for column in every]]
    if named:
        return Table(values, tuple(columns))
    return Table(values[:, 0] if len(columns) == 1 else values)
