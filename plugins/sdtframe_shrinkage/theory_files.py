"""Covariances and restrictions from files, lined up with the coefficients they describe."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

import sdtframe

from .checks import Array

if TYPE_CHECKING:
    from pandas import DataFrame

RELATIONS = {"=": 0, "==": 0, "<=": 1, "≤": 1, ">=": -1, "≥": -1}


def _positions(labels: list[str], names: list[str] | None, size: int, source: str) -> list[int]:
    """Which coefficient each label stands for: by name if any is known, and otherwise in order."""
    exact = {name: position for position, name in enumerate(names or [])}
    folded = {name.casefold(): position for name, position in exact.items()}
    found = [exact.get(label, folded.get(label.casefold(), -1)) for label in labels]
    if max(found, default=-1) < 0:
        if len(labels) != size:
            raise sdtframe.SdtError(
                f"{source} has {len(labels)} columns of coefficients, but there are {size} estimates. "
                "Give it one for each, or head its columns with the estimates' names (see --name)."
            )
        if names is not None and labels[0] != "column1":
            print(
                f"{source} names none of the estimates, so it is taken to follow their order.",
                file=sys.stderr,
            )
        return list(range(size))
    for label, position in zip(labels, found, strict=True):
        if position < 0 or found.count(position) > 1:
            problem = "is not the name of an estimate" if position < 0 else "stands more than once"
            raise sdtframe.SdtError(f"{source}: '{label}' {problem}")
    return found


def read_covariance(table: DataFrame, names: list[str] | None, size: int) -> Array:
    source, rows = table.attrs["source"], sdtframe.row_labels(table)
    columns = list(table.columns[rows is not None :])
    values = sdtframe.numeric_columns(table, columns)
    if values.shape != (size, size):
        raise sdtframe.SdtError(
            f"{source} holds {len(values)} × {len(columns)} numbers, and must hold {size} × {size}"
        )
    header = columns if table.attrs["named"] or rows is None else rows
    across = down = _positions(header, names, size, source)
    if rows is not None and sorted(rows) == sorted(header) and len(set(rows)) == size:
        down = [across[header.index(label)] for label in rows]
    elif rows is not None and set(rows) & set(names or []):
        down = _positions(rows, names, size, source)
        across = across if set(header) & set(names or []) else down
    matrix = np.empty((size, size))
    matrix[np.ix_(down, across)] = values
    return matrix


def read_restrictions(table: DataFrame, names: list[str] | None, size: int) -> dict[str, Any]:
    """The arguments of a Theory. An empty coefficient is 0, `relation` defaults to = and `value` to 0."""
    source = table.attrs["source"]
    if not table.attrs["named"]:
        raise sdtframe.SdtError(f"{source} needs a header: the coefficients' names, then relation and value")
    special = {
        column.casefold(): column for column in table.columns if column.casefold() in ("relation", "value")
    }
    labelled = sdtframe.row_labels(table) is not None and table.columns[0] not in (names or [])
    columns = [column for column in table.columns[int(labelled) :] if column not in special.values()]
    matrix = np.zeros((len(table), size))
    weights = sdtframe.numeric_columns(table, columns, missing=True)
    matrix[:, _positions(columns, names, size, source)] = np.nan_to_num(weights)
    sides = (
        sdtframe.numeric_columns(table, [special["value"]])[:, 0]
        if "value" in special
        else np.zeros(len(table))
    )
    signs = np.zeros(len(table))
    if "relation" in special:
        for position, (row, text) in enumerate(table[sdtframe.find_column(table, "relation")].items()):
            relation = str(text).removeprefix("'")  # how a spreadsheet is told that = starts no formula
            if relation not in RELATIONS:
                raise sdtframe.SdtError(
                    f"{source}, row {row}: relation must be =, <= or >=, not {str(text)!r}"
                )
            signs[position] = RELATIONS[relation]
    equal = signs == 0
    return {
        "equal": matrix[equal],
        "equal_to": sides[equal],
        "at_most": (signs[:, None] * matrix)[~equal],
        "bound": (signs * sides)[~equal],
    }
