"""The three engines and the command line, each beside what an expert would write for that one model."""

import itertools
import shutil
import subprocess
import sys

import numpy as np
from harness import ROOT, SDT, cells, command, heading, peak_memory, row, timed
from scipy import optimize, stats
from threadpoolctl import threadpool_limits

import sdtframe

TRIAL_SIZES = [20, 50, 100, 200, 500, 1000, 5000, 15000]
DRAWS = 2000
SIM_DESIGN = """
suppressMessages(library(SimDesign))
grid <- createDesign(r = seq(.5, 1, length = 5), a = seq(.2, 4, length = 5), b = seq(.2, 4, length = 5))
generate <- function(condition, fixed_objects) rbeta(rbinom(1, 50, condition$r), condition$a, condition$b)
analyse <- function(condition, dat, fixed_objects) {
  m <- if (length(dat)) mean(dat) else 0.5
  rate <- length(dat) / 50
  c(average = m, midpoint = m * rate + (1 - rate) / 2, monotone = m * (1 + rate) / 2)
}
summarise <- function(condition, results, fixed_objects) {
  m <- condition$a / (condition$a + condition$b)
  pmax(colMeans((results - condition$r * m)^2), colMeans((results - m)^2))
}
start <- Sys.time()
result <- runSimulation(grid, 2000, generate, analyse, summarise, verbose = FALSE, save = FALSE, store_results = FALSE)
cat(as.numeric(Sys.time() - start, units = "secs"), max(result$average), max(result$midpoint), max(result$monotone))
"""


def ours(name, sizes, **options):
    model = sdtframe.load(ROOT / "examples" / f"{name}.sdt", {"n": sizes})
    return sdtframe.reduce(sdtframe.evaluate(model, **options))["value"].values.squeeze()


def bounded_rules(total, count, n):
    average = np.where(count > 0, total / np.maximum(count, 1), 0.5)
    shrunk = 0.5 + (total - count / 2) / np.maximum(count + np.sqrt(count), 1)
    return np.array([average, shrunk, (total + (n - count) / 2) / n])


def missing_by_rows(n):
    """The method of Stata's wald_mse: samples of rows on a grid of sampling distributions."""
    rng, worst = np.random.default_rng(0), np.zeros(3)
    for response, mean in itertools.product(np.linspace(0.5, 1, 13), np.linspace(0, 1, 25)):
        rows = rng.random((3000, n))
        answers = bounded_rules((rows < response * mean).sum(1), (rows < response).sum(1), n)
        truths = response * mean + (1 - response) * np.linspace(0, 1, 25)
        regret = answers.var(1)[:, None] + (answers.mean(1)[:, None] - truths) ** 2
        worst = np.maximum(worst, regret.max(1))
    return worst


def missing_outcomes():
    theirs, expected = timed(lambda: missing_by_rows(650), 3)
    seconds, found = timed(lambda: ours("missing_outcomes", [650]), 7)
    np.testing.assert_allclose(found, expected, rtol=0.02)
    row(
        "`missing_outcomes`, n = 650, exact and searched",
        "`wald_mse`'s method in NumPy",
        theirs,
        seconds,
        "20×",
    )


def trial_by_dense_tables(n):
    k = np.arange(n + 1)
    gap, spread = (k - k[:, None]) / n, k * (n - k) / n
    critical = stats.t.ppf(0.975, 2 * n - 2) ** 2 / (n - 1) / n
    grid, worst = np.linspace(0, 1, max(41, int(3 * np.sqrt(n)))), []
    weights = stats.binom.pmf(k, n, grid[:, None])
    for rule in (
        lambda: (np.sign(gap) + 1) / 2,
        lambda: (gap > 0) & (gap**2 > critical * (spread + spread[:, None])),
    ):
        table = rule().astype(float, copy=False)

        def regret(gain, chance):
            return np.where(gain > 0, gain * (1 - chance), -gain * chance)

        def negative(state, table=table):
            control, treated = stats.binom.pmf(k, n, np.clip(state, 0, 1)[:, None])
            return -regret(state[1] - state[0], control @ table @ treated)

        surface = regret(grid - grid[:, None], weights @ table @ weights.T)
        start = grid[list(np.unravel_index(surface.argmax(), surface.shape))]
        simplex = start + np.array([[0, 0], [1, 0], [0, 1]]) * grid[1] / 2
        options = {"initial_simplex": simplex, "xatol": 1e-4, "fatol": 1e-7 * surface.max()}
        worst.append(-optimize.minimize(negative, start, method="Nelder-Mead", options=options).fun)
    return worst


def two_arm_trial():
    theirs, expected = timed(lambda: np.array([trial_by_dense_tables(n) for n in TRIAL_SIZES]).T)
    seconds, found = timed(lambda: ours("two_arm_trial", TRIAL_SIZES), 2)
    # One polished start may stop on a lower ripple of the t test's ridge.
    assert (found >= expected * (1 - 1e-7)).all() and (found <= expected * 1.05).all()
    sizes = ",".join(map(str, TRIAL_SIZES))
    memory = peak_memory(*SDT, "run", ROOT / "examples" / "two_arm_trial.sdt", "--set", f"n={sizes}")
    work = f"`two_arm_trial`, 8 sizes from 20 to 15,000, in {memory / 1e9:.2f} GB"
    row(work, "dense NumPy tables, Nelder–Mead", theirs, seconds, "5×, under 1 GB")


def continuous_by_numpy(n):
    """Beta draws are the dear part, so each batch of them serves all five response rates."""
    rng, worst = np.random.default_rng(0), np.zeros(3)
    for a, b in itertools.product(np.linspace(0.2, 4, 5), repeat=2):
        running = np.zeros((DRAWS, n + 1))
        np.cumsum(rng.beta(a, b, (DRAWS, n)), axis=1, out=running[:, 1:])
        for response in np.linspace(0.5, 1, 5):
            count = rng.binomial(n, response, DRAWS)
            average, _, midpoint = bounded_rules(running[np.arange(DRAWS), count], count, n)
            answers, mean = np.array([average, midpoint, average * (1 + count / n) / 2]), a / (a + b)
            truths = response * mean + (1 - response) * np.linspace(0, mean, 11)
            regret = answers.var(1)[:, None] + (answers.mean(1)[:, None] - truths) ** 2
            worst = np.maximum(worst, regret.max(1))
    return worst


def continuous_on_the_grid():
    """The baseline's own job: a criterion that asks for no search gets the grid's cells alone."""
    largest = sdtframe.Criterion(lambda cube: cube["regret"].max("state"), "largest_cell", needs=list)
    text = (ROOT / "examples" / "missing_continuous.sdt").read_text("utf-8")
    model = sdtframe.parse(text.replace("minimax_regret", "largest_cell"), plugins=[largest])
    return sdtframe.evaluate(model, DRAWS, method="simulate")["regret"].max("state").values


def missing_continuous():
    with threadpool_limits(1):
        theirs, expected = timed(lambda: np.array([continuous_by_numpy(n) for n in (50, 650)]).T, 3)
    for method, words in (("auto", "by default (exact)"), ("simulate", "simulated, searched and confirmed")):
        seconds, found = timed(lambda method=method: ours("missing_continuous", [50, 650], method=method), 3)
        np.testing.assert_allclose(found, expected, rtol=0.04)
        row(f"`missing_continuous`, {words}", "NumPy on one core, grid only", theirs, seconds, "3×")
    seconds, found = timed(continuous_on_the_grid, 3)
    np.testing.assert_allclose(found, expected, rtol=0.04)
    row("`missing_continuous`, simulated on the grid only", "the same", theirs, seconds, "3×")


def sim_design():
    if not shutil.which("Rscript"):
        cells(
            "`missing_continuous`, n = 50",
            "R's SimDesign",
            "skipped: Rscript is not on the PATH",
            "",
            "",
            "30×",
        )
        return
    printed = subprocess.run(
        ["Rscript", "-"], input=SIM_DESIGN, capture_output=True, text=True, check=True
    ).stdout
    theirs, *expected = map(float, printed.split()[-4:])
    seconds, found = timed(lambda: ours("missing_continuous", [50], method="simulate"), 5)
    np.testing.assert_allclose(found, expected, rtol=0.04)
    replications = 125 * DRAWS  # of the grid; our time also covers the search
    row(
        "The same simulated at n = 50, per replication",
        "R's SimDesign",
        theirs / replications,
        seconds / replications,
        "30×",
    )


def start_up():
    theirs, _ = timed(lambda: command(sys.executable, "-c", "import xarray, dask.array, scipy.special"), 7)
    seconds, _ = timed(lambda: command(*SDT, "run", ROOT / "examples" / "bounded_mean.sdt"), 7)
    baseline = "importing xarray, dask.array and scipy.special"
    row(
        "`sdt run bounded_mean.sdt`, whole process",
        baseline,
        theirs,
        seconds,
        "at most 2× its time",
        f"{seconds / theirs:.2f}× its time",
    )


if __name__ == "__main__":
    ours("bounded_mean", [10])
    heading()
    for benchmark in (missing_outcomes, two_arm_trial, missing_continuous, sim_design, start_up):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
