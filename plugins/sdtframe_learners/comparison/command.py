"""`sdt compare`: scikit-learn's learners on the table in a file."""

import argparse
import shlex
import sys
import warnings
from pathlib import Path
from typing import Any

import sdtframe

from ..bridge import estimator_class
from ..estimators import need_scikit_learn
from .calls import parse_call
from .figure import plot_comparison
from .record import STANDS_IN
from .study import SHIFTS, compare
from .summary import Comparison, readable, summarise

_MOST_LEVELS = 50  # of a column of words; the rarer ones are pooled
_GAPS = ("", "NA", "N/A", "#N/A", "NaN")  # in a column of words, where a dash or a point may be one


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="CSV, TSV, Excel, Stata or Parquet, with one member a row")
    add("--target", required=True, metavar="COLUMN", help="the outcome")
    add(
        "--learner",
        action="append",
        required=True,
        metavar="NAME[(SETTINGS)]",
        help="of scikit-learn, such as 'Ridge(alpha = 2)'",
    )
    add("--n", action="append", metavar="N[,N…]", help="rows to train on (default: four fifths of the table)")
    add("--shift", action="append", metavar="SHIFT", help=f"default: {', '.join(SHIFTS)}")
    add("--loss", help="as in a model (default: misclassification for classifiers, and otherwise squared)")
    add(
        "--ignore",
        action="append",
        default=[],
        metavar="A[,B…]",
        help="columns that learners do not see; shifts may name them",
    )
    add(
        "--draws",
        type=int,
        metavar="N",
        help="training samples (default: until the ranking is decided, or errors are 2%%)",
    )
    add("--seed", type=int, default=0, metavar="S", help="of the samples and the learners (default: 0)")
    add("--out", metavar="CUBE.nc", help="save the cube")
    add("--plot", metavar="FILE", help="draw the figure: .pdf, .svg or .png")
    add("--format", choices=sdtframe.FORMATS, default="table")
    sdtframe.add_table_options(parser)
    sdtframe.add_workers(parser)


def _listed(options: list[str]) -> list[str]:
    return [item.strip() for option in options for item in option.split(",") if item.strip()]


def _sizes(options: list[str] | None) -> list[int] | None:
    if any(not item.isdecimal() or item.startswith("0") for item in _listed(options or [])):
        raise sdtframe.SdtError("--n takes whole numbers, and commas separate them: write --n 200,1000")
    return None if options is None else list(map(int, _listed(options)))


def _column(table: Any, name: Any) -> Any:
    """Numbers, or else words, which codes such as 00123 are too. Words among numbers are an error."""
    import pandas as pd

    column, numeric = table[name], pd.api.types.is_numeric_dtype(table[name])
    if sdtframe.holds_numbers(table, name):
        values, faults = sdtframe.column_faults(table, name, missing=True)
        if message := sdtframe.describe_faults(table, [faults]):
            raise sdtframe.SdtError(f"{message}\nCorrect these rows, or leave the column out with --ignore.")
        if numeric:
            return pd.Series(column if column.dtype == "int64" else values, table.index, name=str(name))
    words = column.astype(object).map(lambda cell: str(cell).strip(), na_action="ignore")
    return words.mask(words.isin(_GAPS)).rename(str(name))


def _learner(text: str, features: Any) -> Any:
    """Behind the steps that the table needs, which are fitted on each training sample."""
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder
    from sklearn.utils import get_tags

    name, positional, settings = parse_call(text, "learner")
    if positional:
        raise sdtframe.SdtError(f"the learner {text}: name each setting, as in Ridge(alpha = 2)")
    try:
        estimator = estimator_class(name, settings)(**settings)
    except TypeError as error:
        raise sdtframe.SdtError(f"the learner {text} cannot be built: {error}") from None
    steps = []
    if words := list(features.select_dtypes(exclude="number").columns):
        encoder = OneHotEncoder(handle_unknown="ignore", max_categories=_MOST_LEVELS, sparse_output=False)
        steps.append(make_column_transformer((encoder, words), remainder="passthrough"))
    if features.drop(columns=words).isna().any(axis=None) and not get_tags(estimator).input_tags.allow_nan:
        steps.append(SimpleImputer(strategy="median", add_indicator=True))
    return make_pipeline(*steps, estimator) if steps else estimator


def _command(args: argparse.Namespace) -> str:
    words = ["sdt", "compare", Path(args.file).name]
    for name in ("target", "learner", "n", "shift", "loss", "ignore", "draws", "seed", "decimal", "encoding"):
        given = getattr(args, name)
        words += [
            f"--{name}={value}"
            for value in (given if isinstance(given, list) else [given])
            if value is not None
        ]
    return shlex.join(words)


def run(args: argparse.Namespace) -> None:
    import pandas as pd

    need_scikit_learn("sdt compare")
    for path in filter(None, (args.out, args.plot)):
        if Path(path).resolve() == Path(args.file.partition("#")[0]).resolve():
            raise sdtframe.SdtError(f"{path} would overwrite the table. Give it another name.")
    if args.out:
        sdtframe.check_cube_path(args.out)
    if args.plot:
        sdtframe.plot.check_path(args.plot)
    table = sdtframe.read_table(
        args.file, columns=[args.target], decimal=args.decimal, encoding=args.encoding
    )
    target = sdtframe.find_column(table, args.target)
    ignored = list(dict.fromkeys(sdtframe.find_column(table, name) for name in _listed(args.ignore)))
    if not (seen := [name for name in table.columns if name != target and name not in ignored]):
        raise sdtframe.SdtError("no column is left for the learners to predict from")
    features = pd.concat([_column(table, name) for name in seen], axis=1)
    learners = {text: _learner(text, features) for text in args.learner}
    with sdtframe.connected(args) as client, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the summary names the learners that failed
        cube = compare(
            *(learners, features, _column(table, target), _sizes(args.n), args.loss, args.shift or SHIFTS),
            **{name: getattr(args, name) for name in ("draws", "seed", "workers", "checkpoint")},
            groups=table[ignored],
            client=client,
            progress=True,
            command=_command(args),
        )
    summary = summarise(cube)
    _print(summary, args.format)
    if args.out:
        sdtframe.save_cube(cube, args.out)
    if args.plot:
        sdtframe.plot.save(plot_comparison(cube), args.plot)
    if summary.failures:
        raise sdtframe.SdtError("\n".join(summary.failures))


def _print(summary: Comparison, style: str) -> None:
    if style == "table":
        print(summary)
        return
    rows = summary.rows
    if style not in ("csv", "json"):
        rows = [
            {"n": row["n"], "shift": row["shift"], **readable(row), "computed": row["method"]}
            for row in summary.rows
        ]
    sys.stdout.write(sdtframe.format_rows(rows, style))
    print(STANDS_IN, file=sys.stderr)


COMMAND = sdtframe.Command("compare", "Find which learner is safest under shift, on a table.", configure, run)
