"""`sdt shrink`: shrinks the estimates in a file, by every many-means method or toward a theory."""

from __future__ import annotations

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import sdtframe

from . import plots
from .checks import Array
from .recommendation import ALL_METHODS, AVERAGED, Recommendation, recommend
from .restrictions import Theory
from .theory_files import read_covariance, read_restrictions
from .to_theory import TUNINGS, fit_theory

if TYPE_CHECKING:
    from pandas import DataFrame, Series

THEORY_METHODS = ("restricted", *TUNINGS)
_SHOWN_PRIORS = 0.05  # the probability from which a prior is printed


@dataclass(frozen=True)
class _Comparison:
    """--out adds each method's values, `estimators`, and then the `details`, on the `rows` that could be shrunk."""

    table: list[dict[str, Any]]
    chosen: str
    rows: np.ndarray
    estimators: dict[str, Array]
    details: dict[str, Array]
    explanation: str


def _center(text: str) -> float | str:
    try:
        return text if text == "mean" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"give a number or mean, not {text!r}") from None


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="CSV, TSV, Excel, Stata or Parquet, with one estimate a row")
    add("--estimate", required=True, metavar="COLUMN")
    add("--se", metavar="COLUMN", help="the standard errors")
    add("--covariates", metavar="A,B", help="columns in the prior's mean; one of words gets indicators")
    add("--interval", type=float, metavar="LEVEL", help="such as 0.9: intervals with this average coverage")
    add("--center", type=_center, metavar="X", help="where effects may be null: a number, or mean (0)")
    add(
        "--skip-invalid",
        action="store_true",
        help="leave rows with an unusable number unshrunk, and list them",
    )
    add("--out", metavar="FILE", help="write the rows with their shrunk values: .csv, .tsv, .dta or .parquet")
    add(
        "--method",
        choices=(*ALL_METHODS, *THEORY_METHODS),
        help="what --out calls shrunk (the recommended one)",
    )
    add("--plot", metavar="FILE", help="draw the shrinkage functions: .pdf, .svg or .png")
    add("--plot-caterpillar", metavar="FILE", help="draw the units in order, with their intervals")
    add(
        "--plot-funnel",
        metavar="FILE",
        help="draw the estimates and shrunk values against the standard errors",
    )
    add("--plot-sure", metavar="FILE", help="draw SURE against the tuning parameter")
    add("--format", choices=sdtframe.FORMATS, default="table")
    sdtframe.add_table_options(parser)
    add = parser.add_argument_group("shrinking to theory").add_argument
    add("--restrictions", metavar="FILE", help="one a row: a column for each coefficient, relation and value")
    add("--covariance", metavar="FILE", help="the estimates' covariance matrix, in place of --se")
    add("--prior-covariance", metavar="FILE", help="the covariance of departures from the theory, up to τ²")
    add("--name", metavar="COLUMN", help="the estimates' names (the first column, if it holds words)")


def _check_options(args: argparse.Namespace) -> None:
    to_theory = args.restrictions is not None
    many_means = (
        "center",
        "covariates",
        "interval",
        "skip_invalid",
        "plot",
        "plot_caterpillar",
        "plot_funnel",
    )
    misplaced = many_means if to_theory else ("covariance", "prior_covariance", "name")
    for option in misplaced:
        if getattr(args, option) is not None and getattr(args, option) is not False:
            relation = "does not go with" if to_theory else "needs"
            raise sdtframe.SdtError(f"--{option.replace('_', '-')} {relation} --restrictions")
    if args.se is None and args.covariance is None:
        raise sdtframe.SdtError("give --se COLUMN" + " or --covariance FILE" * to_theory)
    if args.method and args.method not in (methods := THEORY_METHODS if to_theory else ALL_METHODS):
        raise sdtframe.SdtError(f"here --method is one of {', '.join(methods)}")
    if args.out and Path(args.out).exists():
        for given in filter(None, (args.file, args.restrictions, args.covariance, args.prior_covariance)):
            if Path(given).exists() and Path(given).samefile(args.out):
                raise sdtframe.SdtError(f"--out would overwrite {given}. Give it another name.")


def _read(path: str, args: argparse.Namespace, *columns: str | None) -> DataFrame:
    return sdtframe.read_table(
        path, columns=filter(None, columns), decimal=args.decimal, encoding=args.encoding, keep_others=True
    )


def _covariate_names(args: argparse.Namespace) -> list[str]:
    return [name.strip() for name in (args.covariates or "").split(",") if name.strip()]


def _covariate(table: DataFrame, name: str) -> tuple[Any, Series]:
    """The column, as numbers or as words, and its faults by row."""
    values, faults = sdtframe.column_faults(table, name)
    unreadable = sdtframe.column_faults(table, name, missing=True)[1].index
    if len(unreadable) <= np.isfinite(values).sum():
        return values, faults
    words = table[sdtframe.find_column(table, name)].astype(str).to_numpy(dtype=object)
    return words, faults.drop(unreadable)


def _many_means(table: DataFrame, args: argparse.Namespace) -> _Comparison:
    x, unusable_x = sdtframe.column_faults(table, args.estimate)
    se, unusable_se = sdtframe.column_faults(table, args.se, positive=True)
    covariates = {
        sdtframe.find_column(table, name): _covariate(table, name) for name in _covariate_names(args)
    }
    unusable = [unusable_x, unusable_se, *(faults for _, faults in covariates.values())]
    rows = ~table.index.isin(np.concatenate([faults.index for faults in unusable]))
    if faults := sdtframe.describe_faults(table, unusable):
        if not rows.any():
            raise sdtframe.SdtError(faults)
        if not args.skip_invalid:
            raise sdtframe.SdtError(
                f"{faults}\nCorrect these rows, or pass --skip-invalid to shrink the others."
            )
        print(f"{faults}\n{np.sum(~rows):,} of {len(rows):,} rows are left unshrunk.", file=sys.stderr)
    result = recommend(
        x[rows],
        se[rows],
        {name: values[rows] for name, (values, _) in covariates.items()},
        args.interval,
        center=args.center or 0.0,
        method=args.method or AVERAGED,
    )
    for note in result.notes:
        print(note, file=sys.stderr)
    _draw(result, table[rows], args)
    details = {name: getattr(result, name) for name in ("weight", "sd", "lower", "upper")}
    return _Comparison(
        [
            {"method": method, "lambda": None if np.isnan(lam) else lam, "risk": risk, "mse": mse}
            for method, lam, risk, mse in result.table.itertuples(index=False)
        ],
        result.method,
        rows,
        {method: values for method, values in result.by_method.items() if method != "unregularized"},
        {name: values for name, values in details.items() if values is not None},
        _explanation(result),
    )


def _draw(result: Recommendation, table: DataFrame, args: argparse.Namespace) -> None:
    figures = {
        args.plot: lambda: plots.shrinkage_functions(result, methods=list(result.by_method)[1:]),
        args.plot_caterpillar: lambda: plots.caterpillar(result, sdtframe.row_labels(table)),
        args.plot_funnel: lambda: plots.funnel(result),
        args.plot_sure: lambda: plots.sure_curves(result.estimates, result.se, result.center),
    }
    for path in filter(None, figures):
        sdtframe.plot.save(figures[path](), path)


def _explanation(result: Recommendation) -> str:
    prior, errors = result.prior, result.prior.standard_errors
    lines = [
        f"Recommended: {AVERAGED}, which for these {len(result.values):,} estimates is empirical Bayes with"
    ]
    shown = result.priors[result.priors["probability"] >= _SHOWN_PRIORS]
    lines += [f"  {probability:4.0%}  {formula}" for formula, probability in shown.itertuples(index=False)]
    if (rest := 1 - shown["probability"].sum()) >= 0.005:
        lines.append(f"  {rest:4.0%}  other priors")
    if result.method == AVERAGED:
        rms = [np.sqrt(np.mean(each**2)) for each in (result.sd, result.se)]
        lines.append(
            f"By this prior the root mean squared error is {rms[0]:.3g}, and unshrunk it is {rms[1]:.3g}."
        )
    lines += ["", "The normal prior of empirical_bayes, by maximum likelihood:"]
    figures = {name: f"{value: .7g}  (se {errors[name]:.3g})" for name, value in prior.coefficients.items()}
    figures = (
        {"mean": figures["intercept"]} if len(figures) == 1 else {**figures, "mean": f"{prior.mean: .7g}"}
    )
    figures["τ"] = f"{prior.tau: .6g}  (τ² = {prior.tau2:.6g})"
    lines += [f"  {name:{max(map(len, figures))}}  {text}" for name, text in figures.items()]
    if result.interval is not None:
        from scipy.special import ndtri

        half, plain = (
            np.mean(result.upper - result.lower) / 2,
            ndtri((1 + result.interval) / 2) * result.se.mean(),
        )
        lines += [
            "",
            f"The {100 * result.interval:g}% intervals have a mean half-length of {half:.3g}, and the unshrunk ones "
            f"{plain:.3g}.\nThey cover on average over the units, and not for each one.",
        ]
    lines += [
        "",
        "risk is the mean of ((shrunk − true) / se)², and mse that of (shrunk − true)². Both are SURE: noisy,",
        "and at times negative. They allow for the tuning of λ and the fitting of priors.",
    ]
    return "\n".join(lines)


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
    rows = [{"method": method, "tau2": tau2, "risk": risk} for method, (tau2, risk, _) in fits.items()]
    estimators = {method: fits[method][2] for method in THEORY_METHODS}
    return _Comparison(rows, args.method or best, np.ones(size, bool), estimators, {}, explanation)


def _write_rows(table: DataFrame, comparison: _Comparison, args: argparse.Namespace) -> None:
    chosen, estimates = comparison.chosen, sdtframe.column_faults(table, args.estimate)[0]
    columns = {"shrunk": comparison.estimators[chosen], **comparison.estimators, **comparison.details}
    added = {}
    for suffix, values in columns.items():  # a row that was skipped keeps its estimate
        added[suffix] = np.full(len(table), np.nan) if suffix in comparison.details else estimates.copy()
        added[suffix][comparison.rows] = values
    stem = sdtframe.write_beside(table, args.estimate, added, args.out)
    print(f"Wrote {len(table):,} rows to {args.out}; {stem}_shrunk is by {chosen}.", file=sys.stderr)


def run(args: argparse.Namespace) -> None:
    _check_options(args)
    table = _read(args.file, args, args.estimate, args.se, *_covariate_names(args))
    comparison = _many_means(table, args) if args.restrictions is None else _to_theory(table, args)
    if args.out:
        _write_rows(table, comparison, args)
    print(sdtframe.format_rows(comparison.table, args.format), end="")
    if args.format == "table":
        print(f"\n{comparison.explanation}")
    else:
        print(comparison.explanation, file=sys.stderr)
