"""Times the shrinkage estimators beside their baselines: python benchmarks/bench_shrinkage.py [PART …]"""

import importlib.util
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import heading, in_turns, row, timed
from threadpoolctl import threadpool_limits

import sdtframe_shrinkage as shrinkage

EXAMPLES = Path(__file__).parents[1] / "examples" / "shrinkage"
STATES = list(itertools.product([0, 0.5, 0.95], [0, 2, 4], [2, 6]))
SIZES = [50, 200, 1000]
TABLE_DRAWS = 500
MIXSQP = """
x <- as.matrix(read.table(commandArgs(TRUE)[1]))
for (i in c(1, seq_len(nrow(x)))) {
  L <- dnorm(outer(x[i, ], seq(min(x[i, ]), max(x[i, ]), length.out = 300), "-"))
  seconds <- system.time(fit <- mixsqp::mixsqp(L, control = list(verbose = FALSE)))[["elapsed"]]
  cat(seconds, sprintf("%.12f", sum(log(L %*% (fit$x / sum(fit$x))))), "\\n")
}
"""
METAFOR = """
suppressMessages(library(metafor))
d <- read.csv(commandArgs(TRUE)[1])
work <- function() { fit <- rma(effect, sei = se, mods = ~stayers, data = d, method = "ML"); blup(fit, level = 90); fit }
fit <- work()
cat(median(replicate(9, system.time(work())[["elapsed"]])), sprintf("%.10f", c(coef(fit), fit$tau2)))
"""


def means(rng, shape, p, mu0, sigma0):
    return np.where(rng.random(shape) < p, 0.0, rng.normal(mu0, sigma0, shape))


def npeb():
    rscript = shutil.which("Rscript")
    if not rscript or subprocess.run([rscript, "-e", "library(mixsqp)"], capture_output=True).returncode:
        print("Skipped NPEB: it needs Rscript on PATH, with mixsqp.")
        return
    rng = np.random.default_rng(0)
    samples = [rng.normal(means(rng, 1000, *state)) for state in STATES if state[1] == 2]
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(data := Path(folder, "x.txt"), samples)
        (script := Path(folder, "fit.R")).write_text(MIXSQP)
        output = subprocess.run([rscript, script, data], capture_output=True, text=True, check=True).stdout
    seconds, likelihoods = np.loadtxt(output.splitlines()[1:]).T  # the first fit loads the package
    ours = [
        timed(lambda x=x: shrinkage.npmle(x, atoms=np.linspace(x.min(), x.max(), 300)), 3) for x in samples
    ]
    for x, (_, prior), theirs in zip(samples, ours, likelihoods, strict=True):
        assert prior.log_likelihood(x) >= theirs - 1e-7
    row("NPEB fit, n = 1,000, 300 atoms", "R's mixsqp", seconds.mean(), np.mean([t for t, _ in ours]), "100×")


def metafor():
    """On the file that LOCATION_EFFECTS names, with the columns effect, se and stayers, or else on one like it."""
    rscript = shutil.which("Rscript")
    if not rscript or subprocess.run([rscript, "-e", "library(metafor)"], capture_output=True).returncode:
        print("Skipped the recommendation: it needs Rscript on PATH, with metafor.")
        return
    if path := os.environ.get("LOCATION_EFFECTS"):
        table = pd.read_csv(path)
    else:
        rng = np.random.default_rng(0)
        table = pd.DataFrame({"se": rng.lognormal(-1, 0.75, 595), "stayers": rng.normal(46, 5, 595)})
        table["effect"] = rng.normal(0.035 * table["stayers"] - 1.5, np.hypot(table["se"], 0.09))
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(data := Path(folder, "effects.csv"))
        (script := Path(folder, "fit.R")).write_text(METAFOR)
        output = subprocess.run([rscript, script, data], capture_output=True, text=True, check=True).stdout
    theirs, *fitted = map(float, output.split())
    work = partial(shrinkage.recommend, table["effect"], table["se"], table[["stayers"]], 0.9)
    prior = work().prior
    np.testing.assert_allclose([*prior.coefficients.values(), prior.tau2], fitted, rtol=1e-3, atol=1e-5)
    ours = in_turns(work)[0]
    row(
        "`recommend` with a covariate and intervals, 595 units",
        "R's metafor: rma and blup",
        theirs,
        ours,
        "10×",
    )


def take(array, places):
    return np.take_along_axis(array, places, axis=1)


def three_rules(x, ridge_factor, soft, hard):
    return ridge_factor[:, None] * x, x - np.clip(x, -soft, soft), x * (np.abs(x) > hard)


def numpy_sure(x):
    """Sorted |x| give every threshold's SURE; the pretest's density is binned and smoothed by FFT."""
    samples, n = x.shape
    sizes = np.column_stack([np.zeros(samples), np.sort(np.abs(x), axis=1)])
    squares, above = sizes**2, np.arange(n, -1, -1)
    zeroed = squares.cumsum(axis=1)
    soft = take(sizes, (zeroed + (squares + 2) * above).argmin(axis=1, keepdims=True))

    bins, step = 1024, 32 / 1024
    low, high = np.quantile(x, [0.25, 0.75], axis=1)
    width = 0.9 * np.minimum(x.std(axis=1, ddof=1), (high - low) / 1.34) * n**-0.2
    places = (
        np.minimum(np.rint(sizes[:, 1:] / step), bins // 2).astype(int) + bins * np.arange(samples)[:, None]
    )
    spectrum = np.fft.rfft(np.bincount(places.ravel(), minlength=samples * bins).reshape(samples, bins)).real
    smoother = np.exp(-2 * (np.pi * np.fft.rfftfreq(bins, step) * width[:, None]) ** 2)
    folded = np.fft.irfft(2 * spectrum * smoother) / step
    lams = np.minimum(sizes, 5)
    jumps = np.where(sizes <= 5, 2 * lams * take(folded, np.rint(lams / step).astype(int)), np.inf)
    sure = zeroed + 2 * above
    inside = (sizes <= 5).sum(axis=1, keepdims=True) - 1
    candidates = np.hstack([lams, np.nextafter(lams[:, 1:], 0), np.full((samples, 1), 5)])
    risks = np.hstack(
        [sure + jumps, sure[:, :-1] + jumps[:, 1:], take(sure, inside) + 10 * folded[:, [round(5 / step)]]]
    )
    hard = take(candidates, risks.argmin(axis=1, keepdims=True))
    return three_rules(x, np.maximum(1 - n / zeroed[:, -1], 0), soft, hard)


def numpy_cv(panel):
    """One sort serves the lasso and the pretest, whose errors are running sums down the sorted sizes."""
    samples, _, k = panel.shape
    totals = panel @ np.ones(k)
    rest = ((totals[..., None] - panel) / (k - 1)).reshape(samples, -1)
    held = panel.reshape(samples, -1)
    order = np.argsort(-np.abs(rest), axis=1)
    sizes, signed = take(np.abs(rest), order), take(held * np.sign(rest), order)
    gains, gaps = np.cumsum(sizes * (sizes - 2 * signed), axis=1), np.cumsum(sizes - signed, axis=1)
    counts, below = np.arange(1, sizes.shape[1] + 1), np.column_stack([sizes[:, 1:], np.zeros(samples)])
    lams = np.clip(gaps / counts, below, sizes)
    best = (gains + lams * (counts * lams - 2 * gaps)).argmin(axis=1, keepdims=True)
    cut = gains.argmin(axis=1, keepdims=True)
    hard = np.where(take(gains, cut) < 0, take(below, cut), sizes[:, :1])
    factor = np.clip(np.vecdot(rest, held) / np.vecdot(rest, rest), 0, 1)
    return three_rules(totals / k, factor, take(lams, best), hard)


def numpy_table(draws):
    """Cache-sized batches, whose normal draws all 18 states share."""
    rng, cells = np.random.default_rng(0), {}
    for n in SIZES:
        batch, total = max(1, 2500 // n), np.zeros((len(STATES), 9))
        for start in range(0, draws, batch):
            shape = (min(batch, draws - start), n)
            uniform, effect = rng.random(shape), rng.standard_normal(shape)
            noises = [np.sqrt(k) * rng.standard_normal((*shape, k)) for k in (4, 20)]
            noise = noises[0].mean(axis=2)
            for state, (p, mu0, sigma0) in enumerate(STATES):
                mu = np.where(uniform < p, 0.0, mu0 + sigma0 * effect)
                answers = [numpy_sure(mu + noise), *(numpy_cv(mu[..., None] + each) for each in noises)]
                total[state] += [np.sum((answer - mu) ** 2) for answer in itertools.chain(*answers)]
        columns = [
            f"{tuning}_{rule}" for tuning in ("sure", "cv4", "cv20") for rule in ("ridge", "lasso", "pretest")
        ]
        for state, risks in zip(STATES, total / (draws * n), strict=True):
            cells |= {(n, *state, column): risk for column, risk in zip(columns, risks, strict=True)}
    return pd.Series(cells)


def table():
    sys.path.insert(0, str(EXAMPLES))
    from many_means_table import cells

    def nine_columns(draws):
        return pd.concat([cells(4, ("sure", "cv"), SIZES, draws), cells(20, ("cv",), SIZES, draws)])

    nine_columns(10)
    with threadpool_limits(1):
        theirs, expected = timed(lambda: numpy_table(TABLE_DRAWS))
    ours, found = timed(lambda: nine_columns(TABLE_DRAWS))
    found = found.loc[expected.index]
    assert np.all(np.abs(found["risk"].to_numpy() - expected.to_numpy()) < 5 * np.sqrt(2) * found["risk_se"])
    work = f"The table's nine SURE and CV columns, {TABLE_DRAWS} draws"
    row(work, "vectorised NumPy, sort-based tuning, one core", theirs, ours, "3× on two cores")


def command():
    rng, times = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        for rows in (100, 100_000, 1_000_000):  # the first run fills the caches
            se = rng.uniform(0.5, 2, rows)
            frame = pd.DataFrame({"effect": rng.normal(means(rng, rows, 0.5, 0, 2), se), "se": se})
            frame.round(6).to_csv(path := Path(folder, "effects.csv"), index_label="unit")
            sdt = shutil.which("sdt", path=Path(sys.executable).parent)
            call = [sdt, "shrink", path, "--estimate", "effect", "--se", "se"]
            times.append(timed(lambda call=call: subprocess.run(call, capture_output=True, check=True))[0])
    _, small, large = times
    row(
        "`sdt shrink` on a million rows",
        "its time on 100,000",
        small,
        large,
        "at most 12×",
        f"{large / small:.1f}× as long",
    )


def theory():
    if not importlib.util.find_spec("cvxpy"):
        print("Skipped shrinking to theory: it needs cvxpy.")
        return
    import cvxpy

    rng, size = np.random.default_rng(0), 200
    factors, at_most = rng.normal(size=(size, 2 * size)), rng.normal(size=(100, size))
    covariance = factors @ factors.T / (2 * size)
    # The theory is false enough for both tunings to have an interior τ².
    estimate = rng.multivariate_normal(3 * rng.normal(size=size), covariance)

    def with_cvxpy(tau2s, solver):
        """In the covariance's eigenbasis the objective is diagonal, and the problem is compiled once."""
        variances, basis = np.linalg.eigh(covariance)
        shift, precision = cvxpy.Variable(size), cvxpy.Parameter(size, nonneg=True)
        constraint = at_most @ basis @ shift <= -at_most @ estimate
        problem = cvxpy.Problem(cvxpy.Minimize(precision @ cvxpy.square(shift)), [constraint])
        restricted = {}
        for tau2 in tau2s:
            precision.value = 1 / (variances + tau2)
            problem.solve(solver=solver, warm_start=True)
            restricted[tau2] = estimate + basis @ shift.value
        return restricted

    for tune in ("likelihood", "sure"):
        restrictions = shrinkage.Theory(at_most=at_most)
        fit = shrinkage.fit_theory(estimate, covariance, restrictions, tune)
        solvers = {name: partial(with_cvxpy, fit.tried, name) for name in ("OSQP", "CLARABEL")}
        with threadpool_limits(1):
            solver = min(solvers, key=lambda name, solvers=solvers: timed(solvers[name], 2)[0])
            theirs, ours = in_turns(
                solvers[solver], partial(shrinkage.fit_theory, estimate, covariance, restrictions, tune)
            )
        np.testing.assert_allclose(solvers[solver]()[fit.tau2], fit.restricted, atol=1e-3)
        work = f"Shrinking to theory by {tune}, 200 coefficients, 100 inequalities"
        row(
            work,
            f"a cvxpy solve ({solver}) for each of the same {len(fit.tried)} τ²",
            theirs,
            ours,
            "20×",
        )


if __name__ == "__main__":
    heading()
    parts = {part.__name__: part for part in (npeb, metafor, table, command, theory)}
    for name in sys.argv[1:] or parts:
        parts[name]()
