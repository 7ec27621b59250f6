"""How numbers and missing values are written in a file's cells."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from sdtframe.numerics.arrays import Array

TEXT = pd.StringDtype()
MISSING = ("", ".", "-", "na", "n/a", "#n/a", "nan", "null")
_GROUPING = " \u00a0\u202f'\u2019"


def other_mark(mark: str) -> str:
    return "," if mark == "." else "."


def _pattern(mark: str) -> str:
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{_GROUPING}{other_mark(mark)}][0-9]{{3}})+)"
    return f"(?:[-+\u2212]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+\u2212]?[0-9]+)?)"


NUMBER = {mark: _pattern(mark) for mark in ".,"}
ANY_NUMBER = f"(?:{NUMBER['.']}|{NUMBER[',']})"
# $500, 12%, (0.3), <5, 0.21** or 7 kg: meant as a number, though not readable as one.
_SIGNS = "$€£¥₹₩₽ \u00a0\u202f"
AMOUNT = f"(?:[-(<>~{_SIGNS}]*{ANY_NUMBER}(?:[%‰*†){_SIGNS}]*| [A-Za-z]{{1,3}}))"

is_number = re.compile(ANY_NUMBER).fullmatch
is_amount = re.compile(AMOUNT).fullmatch


def is_text(column: pd.Series) -> bool:
    return pd.api.types.is_string_dtype(column.dtype) or isinstance(column.dtype, pd.CategoricalDtype)


def as_text(column: pd.Series) -> pd.Series:
    return column.astype(TEXT).fillna("").str.strip()


def matches(text: pd.Series, pattern: str) -> Array:
    return text.str.fullmatch(pattern).to_numpy(dtype=bool)


def is_missing(text: pd.Series) -> Array:
    return text.str.lower().isin(MISSING).to_numpy(dtype=bool)


def parsed(text: pd.Series, mark: str) -> Array:
    """NaN where the text is no number."""
    digits = text.where(matches(text, NUMBER[mark]))
    digits = digits.str.replace(f"[+{_GROUPING}{other_mark(mark)}]", "", regex=True)
    digits = digits.str.replace(",", ".").str.replace("\u2212", "-")
    return digits.to_numpy(dtype=object, na_value=np.nan).astype(float)


def marks_shown(text: pd.Series) -> dict[str, int]:
    """For each decimal mark, how many cells are numbers under that mark alone. 1,234 counts for neither."""
    point, comma = (matches(text, NUMBER[mark]) for mark in ".,")
    return {".": int(np.sum(point & ~comma)), ",": int(np.sum(comma & ~point))}
