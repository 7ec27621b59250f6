"""Writes tables: a new one, or a user's own with columns added and the rest as it was."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from sdtframe.data.columns import find_column, source_of
from sdtframe.data.numbers import ANY_NUMBER, TEXT, is_text, matches
from sdtframe.data.stata_notes import copy_notes
from sdtframe.data.tables import PARQUET, need_parquet
from sdtframe.errors import SdtError
from sdtframe.files import replacing
from sdtframe.numerics.arrays import Array

WRITABLE = (".csv", ".tsv", ".dta", ".parquet")

_STATA_NAME = 32  # characters


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Writes CSV, TSV, Stata or Parquet, by the file's ending. A failure leaves an older file as it was."""
    suffix = Path(path).suffix.lower()
    table = table.copy()
    table.attrs = {}
    with _writing(path) as draft:
        if suffix in (".csv", ".tsv"):
            _without_formulas(table).to_csv(draft, index=False, sep="\t" if suffix == ".tsv" else ",")
            return
        for name, count in Counter(table.columns).items():
            if count > 1:
                raise ValueError(f"{count} columns are called '{name}'. Rename them, or write a .csv file.")
        if suffix == ".parquet":
            table.to_parquet(draft, index=False)
        else:
            _for_stata(table).to_stata(draft, write_index=False, version=118)


def write_beside(
    table: pd.DataFrame, column: str, added: Mapping[str, Array], path: str | os.PathLike[str]
) -> str:
    """Writes a table from `read_table(…, keep_others=True)` with a new column STEM_KEY for each of `added`.

    Returns STEM: the name of `column`, cut short where Stata would not take the new names.
    """
    source, suffix = Path(source_of(table)), Path(path).suffix.lower()
    stem = str(find_column(table, column))
    if suffix == ".dta":
        stem = re.sub(r"^(?=\d)|\W", "_", stem)[: _STATA_NAME - 1 - max(map(len, added))].rstrip("_")
    new = {f"{stem}_{key}": values for key, values in added.items()}
    for name in new:
        if name in table.columns:
            raise SdtError(f"{source} already has a column '{name}', which would be replaced")
    if suffix == ".dta" == source.suffix.lower():
        _extend_stata(source, new, path)
    elif suffix == ".parquet" and source.suffix.lower() in PARQUET:
        _extend_parquet(source, new, path)
    else:
        whole = pd.concat([table, pd.DataFrame(new, table.index)], axis=1)
        if suffix in (".dta", ".parquet") and source.suffix.lower() not in (".dta", *PARQUET):
            for at in range(table.shape[1]):
                whole.isetitem(at, _typed_without_loss(table.iloc[:, at]).array)
        write_table(whole, path)
    return stem


@contextmanager
def _writing(path: str | os.PathLike[str]) -> Iterator[Path]:
    if Path(path).suffix.lower() not in WRITABLE:
        raise SdtError(f"cannot write {path}: its name must end in one of {', '.join(WRITABLE)}")
    if Path(path).suffix.lower() == ".parquet":
        need_parquet(path)
    try:
        with replacing(path) as draft:
            yield draft
    except (ValueError, TypeError, NotImplementedError) as error:
        raise SdtError(f"cannot write {path}: {error}") from error


def _extend_stata(source: Path, new: Mapping[str, Array], path: str | os.PathLike[str]) -> None:
    """ReadStat carries the labels, the display formats and the missing values .a to .z, which pandas cannot."""
    import pyreadstat

    with _writing(path) as draft:
        try:
            table, about = pyreadstat.read_dta(source, disable_datetime_conversion=True, user_missing=True)
            pyreadstat.write_dta(
                table.assign(**new),
                draft,
                version=14,
                file_label=about.file_label or "",
                column_labels=about.column_names_to_labels,
                variable_value_labels=about.variable_value_labels,
                missing_user_values={
                    name: list(map(str, own)) for name, own in about.missing_user_values.items()
                },
                variable_format={name: own for name, own in about.original_variable_types.items() if own},
            )
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise ValueError(error) from error
        copy_notes(source, draft)


def _extend_parquet(source: Path, new: Mapping[str, Array], path: str | os.PathLike[str]) -> None:
    with _writing(path) as draft:
        import pyarrow.parquet

        table = pyarrow.parquet.read_table(source)
        for name, values in new.items():
            table = table.append_column(name, pyarrow.array(values, from_pandas=True))
        pyarrow.parquet.write_table(table, draft)


def _typed_without_loss(column: pd.Series) -> pd.Series:
    """Numbers, if each would be written back as the same text. So 1.10, 007 and +44 stay text."""
    if not is_text(column):
        return column
    text = column.astype(TEXT).fillna("")
    cells = text.mask(text == "")
    if not matches(cells.dropna(), r"(?:0|-?(?:[1-9][0-9]{0,14}|(?:0|[1-9][0-9]*)\.[0-9]+))").all():
        return text
    numbers = cells.astype("Float64")
    if matches(cells.dropna(), "-?[0-9]+").all():
        return numbers.astype("Int64")
    written = numbers.dropna().map(repr).astype(TEXT)
    whole = written.str.removesuffix(".0")
    return numbers if (written == cells.dropna()).all() or (whole == cells.dropna()).all() else text


def _for_stata(table: pd.DataFrame) -> pd.DataFrame:
    """Stata has no missing text, and no integers past 2³¹. A double holds those up to 2⁵³, and text the rest."""
    for at in range(table.shape[1]):
        column = table.iloc[:, at]
        largest = column.dropna().abs().max() if column.dtype.kind in "iu" and column.notna().any() else 0
        if largest > 2**53 or (is_text(column) and not isinstance(column.dtype, pd.CategoricalDtype)):
            table.isetitem(at, column.astype(TEXT).fillna("").astype(object).to_numpy())
        elif largest > 2**31 - 28 or column.dtype.kind == "f":
            table.isetitem(at, column.to_numpy(dtype=float, na_value=float("nan")))
    return table


def _without_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Puts an apostrophe before text that a spreadsheet would run."""

    def guarded(text: pd.Series) -> pd.Series:
        formula = text.str.match("[-+=@].") & ~text.str.fullmatch(ANY_NUMBER)
        return text.mask(formula, "'" + text)

    for at in range(table.shape[1]):
        if is_text(table.iloc[:, at]):
            table.isetitem(at, guarded(table.iloc[:, at].astype(TEXT).fillna("")).array)
    return table.set_axis(list(guarded(pd.Series(table.columns, dtype=TEXT))), axis=1)
