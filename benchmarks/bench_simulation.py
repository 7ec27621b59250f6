"""Simulation studies of robust estimators, each beside a vectorised NumPy script with as many draws.

The scripts draw their noise once for all states, and report the largest estimate on the grid. Our time is given for
that job alone, and for a default run, which also searches between the grid's states and confirms on fresh draws.
With the default draws, a dear grid's cells get fewer, and the maximum as many.
Each is one run in a fresh process, after the imports, so it includes whatever is compiled or loaded on the way.
"""

import itertools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from harness import cells, heading, shown, timed

import sdtframe

DRAWS = 2000
ESTIMATORS = """
estimate 0
predictor average = mean(y)
predictor middle = median(y)
predictor clipped = mean(clip(y, -2, 2))
"""
CONTAMINATION = "state share in [0, 0.2] grid 11; state spread in [1, 10] grid 10"
SHARES, SPREADS = np.linspace(0, 0.2, 11), np.linspace(1, 10, 10)


def worst(samples, estimators):
    return np.max([[np.mean(answer**2) for answer in estimators(y)] for y in samples], 0)


def three_estimators(y):
    return y.mean(1), np.median(y, axis=1), y.clip(-2, 2).mean(1)


def noise(n):
    rng = np.random.default_rng(0)
    return rng.standard_normal((DRAWS, n)), rng.random((DRAWS, n))


def contaminated(n):
    z, u = noise(n)
    states = itertools.product(SHARES, SPREADS)
    return worst((np.where(u < share, spread * z, z) for share, spread in states), three_estimators)


def shifted(n):
    z, u = noise(n)
    states = itertools.product(SHARES, np.linspace(0, 5, 11))
    return worst((z + shift * (u < share) for share, shift in states), three_estimators)


def skewed(n):
    def estimators(y):
        low, middle, high = np.quantile(y, [0.25, 0.5, 0.75], axis=1)
        reach = 3 * (high - low)
        clipped = y.clip((middle - reach)[:, None], (middle + reach)[:, None])
        return (low + 2 * middle + high) / 4 - 1, clipped.mean(1) - 1, y.mean(1) - y.std(1, ddof=1) / n - 1

    z = noise(n)[0]
    return worst((np.exp(spread * z) for spread in np.linspace(0.1, 1, 46)), estimators)


STUDIES = {
    "contaminated": (
        contaminated,
        f"""{CONTAMINATION}
        sample n {{ hidden wild ~ bernoulli(share); y ~ normal(0, if wild then spread else 1) }} {ESTIMATORS}""",
    ),
    "mixture": (
        contaminated,
        f"""{CONTAMINATION}
        sample n {{ y ~ mixture([1 - share, share], [normal(0, 1), normal(0, spread)]) }} {ESTIMATORS}""",
    ),
    "shifted": (
        shifted,
        f"""state share in [0, 0.2] grid 11; state shift in [0, 5] grid 11
        sample n {{ hidden wild ~ bernoulli(share); hidden z ~ normal(0, 1); y = z + shift * wild }} {ESTIMATORS}""",
    ),
    "skewed": (
        skewed,
        """state spread in [0.1, 1] grid 46
        sample n { y ~ lognormal(0, spread) }
        estimate 1
        predictor trimean = (quantile(y, 0.25) + 2 * median(y) + quantile(y, 0.75)) / 4
        predictor clipped = mean(clip(y,
          median(y) - 3 * (quantile(y, 0.75) - quantile(y, 0.25)),
          median(y) + 3 * (quantile(y, 0.75) - quantile(y, 0.25))))
        predictor lowered = mean(y) - sd(y) / n""",
    ),
}
# A criterion that asks for no search gets the grid's cells alone.
LARGEST_CELL = sdtframe.Criterion(lambda cube: cube["regret"].max("state"), "largest_cell", needs=list)


def ours(name, n, criterion, workers=1, draws=DRAWS):
    text = f"design n in {{{n}}}\n{STUDIES[name][1]}\ncriterion {criterion}"
    model = sdtframe.parse(text, plugins=[LARGEST_CELL])
    cube = sdtframe.evaluate(model, draws, method="simulate", workers=workers)
    return sdtframe.reduce(cube, plugins=[LARGEST_CELL])["value"].values.ravel()


def after_imports(*arguments):
    ours("shifted", 2, "minimax_regret")
    return timed(lambda: ours(*arguments))


def compare(name, n):
    theirs, expected = timed(lambda: STUDIES[name][0](n))
    times = []
    for options in (
        ("largest_cell", 1),
        ("minimax_regret", 1),
        ("minimax_regret", None),
        ("minimax_regret", 1, None),
    ):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            seconds, found = fresh.submit(after_imports, name, n, *options).result()
        np.testing.assert_allclose(found, expected, rtol=0.15)  # each has a standard error of about 3%
        times.append(f"{shown(seconds)} ({theirs / seconds:.2g}×)")
    cells(f"`{name}`, n = {n:,}", shown(theirs), *times)


if __name__ == "__main__":
    heading(
        "Study",
        "Script",
        "The grid, one core",
        "Searched, one core",
        "Searched, all cores",
        "Default draws, one core",
    )
    cases = [argument.split(":") for argument in sys.argv[1:]]  # such as contaminated:200
    for name, n in cases or [*itertools.product(STUDIES, (50, 200)), ("contaminated", 2000)]:
        compare(name, int(n))
