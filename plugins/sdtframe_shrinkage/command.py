"""`sdt shrink`: shrinks the estimates in a file, by every many-means method or toward a theory."""

from __future__ import annotations

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import sdtframe

from . import plots
from .checks import Array
from .many_means import METHODS, shrink
from .restrictions import Theory
from .theory_files import read_covariance, read_restrictions
from .to_theory import TUNINGS, fit_theory

if TYPE_CHECKING:
    from pandas import DataFrame

THEORY_METHODS = ("restricted", *TUNINGS)
# With fewer, npeb's SURE is so noisy that following it can lose to not shrinking at all.
FEWEST_FOR_NPEB = 200


@dataclass(frozen=True)
class _Comparison:
    """`fits` maps a method to its tuning parameter, its estimated risk and its values on `rows`."""

    parameter: str
    fits: dict[str, tuple[float | None, float, Array]]
    rows: np.ndarray
    recommended: str
    explanation: str


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="CSV, TSV, Excel, Stata or Parquet, with one estimate a row")
    add("--estimate", required=True, metavar="COLUMN")
    add("--se", metavar="COLUMN", help="the standard errors")
    add(
        "--center",
        type=float,
        metavar="X",
        help="what ridge, lasso, pretest and James–Stein shrink toward (0)",
    )
    add(
        "--skip-invalid",
        action="store_true",
        help="leave rows with an unusable number unshrunk, and list them",
    )
    add("--out", metavar="FILE", help="write the rows with their shrunk values: .csv, .tsv, .dta or .parquet")
    add("--method", choices=(*METHODS, *THEORY_METHODS), help="what --out calls shrunk (the recommended one)")
    add("--plot", metavar="FILE", help="draw the shrinkage functions: .pdf, .svg or .png")
    add("--plot-sure", metavar="FILE", help="draw SURE against the tuning parameter")
    add("--format", choices=sdtframe.FORMATS, default="table")
    add(
        "--decimal",
        choices=(".", ","),
        metavar="MARK",
        help="the decimal mark, where a file leaves it in doubt",
    )
    add("--encoding", help="for text that is not UTF-8, UTF-16 or Windows-1252")
    add = parser.add_argument_group("shrinking to theory").add_argument
    add("--restrictions", metavar="FILE", help="one a row: a column for each coefficient, relation and value")
    add("--covariance", metavar="FILE", help="the estimates' covariance matrix, in place of --se")
    add("--prior-covariance", metavar="FILE", help="the covariance of departures from the theory, up to τ²")
    add("--name", metavar="COLUMN", help="the estimates' names (the first column, if it holds words)")


def _check_options(args: argparse.Namespace) -> None:
    to_theory = args.restrictions is not None
    misplaced = (
        ("center", "skip_invalid", "plot") if to_theory else ("covariance", "prior_covariance", "name")
    )
    for option in misplaced:
        if getattr(args, option) is not None and getattr(args, option) is not False:
            relation = "does not go with" if to_theory else "needs"
            raise sdtframe.SdtError(f"--{option.replace('_', '-')} {relation} --restrictions")
    if args.se is None and args.covariance is None:
        raise sdtframe.SdtError("give --se COLUMN" + " or --covariance FILE" * to_theory)
    if args.method and args.method not in (methods := THEORY_METHODS if to_theory else METHODS):
        raise sdtframe.SdtError(f"here --method is one of {', '.join(methods)}")
    if args.out and Path(args.out).exists():
        for given in filter(None, (args.file, args.restrictions, args.covariance, args.prior_covariance)):
            if Path(given).exists() and Path(given).samefile(args.out):
                raise sdtframe.SdtError(f"--out would overwrite {given}. Give it another name.")


def _read(path: str, args: argparse.Namespace, *columns: str | None) -> DataFrame:
    return sdtframe.read_table(
        path, columns=filter(None, columns), decimal=args.decimal, encoding=args.encoding, keep_others=True
    )


def _many_means(table: DataFrame, args: argparse.Namespace) -> _Comparison:
    x, unusable_x = sdtframe.column_faults(table, args.estimate)
    se, unusable_se = sdtframe.column_faults(table, args.se, positive=True)
    rows = np.isfinite(x) & np.isfinite(se)
    if faults := sdtframe.describe_faults(table, [unusable_x, unusable_se]):
        if not rows.any():
            raise sdtframe.SdtError(faults)
        if not args.skip_invalid:
            raise sdtframe.SdtError(
                f"{faults}\nCorrect these rows, or pass --skip-invalid to shrink the others."
            )
        print(f"{faults}\n{np.sum(~rows):,} of {len(rows):,} rows are left unshrunk.", file=sys.stderr)
    x, se = x[rows], se[rows]
    fits: dict[str, tuple[float | None, float, Array]] = {"unregularized": (0.0, 1.0, x)}
    for method in METHODS:
        center = 0.0 if method in ("empirical_bayes", "npeb") else args.center or 0.0
        try:
            fit = shrink(x, method, se=se, center=center)
        except sdtframe.SdtError as error:
            if method != "npeb" or args.method == "npeb":
                raise
            print(f"npeb is left out: {error}", file=sys.stderr)
        else:
            assert fit.risk is not None
            fits[method] = fit.lam, fit.risk, fit.values
    if args.plot:
        figure = plots.shrinkage_functions(x, se, args.center or 0.0, list(fits)[1:])
        sdtframe.plot.save(figure, args.plot)
    if args.plot_sure:
        sdtframe.plot.save(plots.sure_curves(x, se, args.center or 0.0), args.plot_sure)
    lowest = sorted(fits, key=lambda method: round(fits[method][1], 12))
    passed_over = lowest[0] == "npeb" and len(x) < FEWEST_FOR_NPEB
    best = lowest[passed_over]
    aside = f",\nbesides npeb, which is not reliable with fewer than {FEWEST_FOR_NPEB}" * passed_over
    explanation = (
        f"Recommended: {best}, whose estimated risk is the lowest for these {len(x):,} estimates{aside}.\n"
        "Risk is the mean of ((shrunk − true) / se)², by SURE. For ridge, lasso and pretest it is the\n"
        "minimum over λ, which flatters them when there are few estimates, and pretest most."
    )
    return _Comparison("lambda", fits, rows, best, explanation)


def _names(table: DataFrame, args: argparse.Namespace) -> list[str] | None:
    if args.name is None:
        names = sdtframe.row_labels(table)
        return names if names and len(set(names)) == len(names) else None
    column = table[sdtframe.find_column(table, args.name)].astype(str)
    if (repeated := column.duplicated()).any():
        row = repeated.idxmax()
        raise sdtframe.SdtError(f"{args.file}, row {row}: the name {column[row]!r} stands more than once")
    return list(column)


def _to_theory(table: DataFrame, args: argparse.Namespace) -> _Comparison:
    estimate, names = sdtframe.numeric_columns(table, [args.estimate])[:, 0], _names(table, args)
    size = len(estimate)
    if args.se is not None:
        covariance = variances = sdtframe.numeric_columns(table, [args.se], positive=True)[:, 0] ** 2
    if args.covariance is not None:
        covariance = read_covariance(_read(args.covariance, args), names, size)
        if args.se is not None and (apart := ~np.isclose(np.diag(covariance), variances, 0.1, 0)).any():
            raise sdtframe.SdtError(
                f"{args.file}, row {table.index[apart.argmax()]}: {args.se} is not the square root of its "
                f"variance in {args.covariance}. Check the order of the rows, or leave out --se."
            )
    prior = args.prior_covariance and read_covariance(_read(args.prior_covariance, args), names, size)
    theory = Theory(**read_restrictions(_read(args.restrictions, args), names, size), prior_covariance=prior)
    fits: dict[str, tuple[float | None, float, Array]] = {"unrestricted": (np.inf, 1.0, estimate)}
    for method in THEORY_METHODS:
        tuning = (None, 0.0) if method == "restricted" else (method, None)
        fit = fit_theory(estimate, covariance, theory, *tuning)
        fits[method] = fit.tau2, fit.risk, fit.values
    if args.plot_sure:
        sdtframe.plot.save(plots.theory_sure_curve(estimate, covariance, theory), args.plot_sure)
    best = theory.default_tuning()
    reason = "with inequalities the likelihood picks τ² too small" if best == "sure" else "all are equalities"
    explanation = (
        f"Recommended for these restrictions: {best}, since {reason}.\n"
        "Risk is the sum of squared errors, by SURE at the τ² shown, over that of the unrestricted estimates."
    )
    return _Comparison("tau2", fits, np.ones(size, bool), best, explanation)


def _write_rows(table: DataFrame, comparison: _Comparison, args: argparse.Namespace) -> None:
    chosen = args.method or comparison.recommended
    methods = {"shrunk": chosen} | {method: method for method in list(comparison.fits)[1:]}
    estimates = sdtframe.column_faults(table, args.estimate)[0]  # which a row that was skipped keeps
    added = {suffix: estimates.copy() for suffix in methods}
    for suffix, method in methods.items():
        added[suffix][comparison.rows] = comparison.fits[method][2]
    stem = sdtframe.write_beside(table, args.estimate, added, args.out)
    print(f"Wrote {len(table):,} rows to {args.out}; {stem}_shrunk is by {chosen}.", file=sys.stderr)


def run(args: argparse.Namespace) -> None:
    _check_options(args)
    table = _read(args.file, args, args.estimate, args.se)
    comparison = _many_means(table, args) if args.restrictions is None else _to_theory(table, args)
    if args.out:
        _write_rows(table, comparison, args)
    rows = [
        {"method": method, comparison.parameter: tuning, "risk": risk}
        for method, (tuning, risk, _) in comparison.fits.items()
    ]
    print(sdtframe.format_rows(rows, args.format), end="")
    if args.format == "table":
        print(f"\n{comparison.explanation}")
    else:
        print(comparison.explanation, file=sys.stderr)
