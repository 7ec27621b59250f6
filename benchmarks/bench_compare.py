"""`compare` beside a bare loop of the same fits; the cost of more shifts; memory; and the learning examples.

python benchmarks/bench_compare.py [speed] [shifts] [memory] [examples] [--small]
"""

import sys

import numpy as np
import pandas as pd
from harness import ROOT, SDT, command, heading, peak_memory, row, shown, timed
from harness import cells as print_cells
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

from sdtframe_learners import compare

SMALL = "--small" in sys.argv
LEARNERS = {
    "ridge": Ridge(),
    "forest": RandomForestRegressor(3 if SMALL else 20, min_samples_leaf=3),
    "booster": HistGradientBoostingRegressor(max_iter=3 if SMALL else 30),
}
TEN = ["none", "groups(region)", "kl(0.05)", "kl(0.5)", "chi_square(0.1)", "chi_square(1)", "cvar(0.1)"]
TEN += ["cvar(0.5)", "kl(0.1, by = region)", "cvar(0.25, by = region)"]


def table(rows, columns):
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.normal(size=(rows, columns - 1))).add_prefix("x")
    features["region"] = rng.integers(8, size=rows)
    return features, features["x0"] + np.sin(2 * features["x1"]) + rng.normal(size=rows) * (
        1 + features["region"] / 8
    )


def bare_loop(features, y, n, draws):
    """On one core: each learner on each sample, scored on the other rows. It leaves out K-fold and every shift."""
    rng, sums, y = np.random.default_rng(0), np.zeros((len(LEARNERS), len(y))), y.to_numpy()
    with threadpool_limits(1):
        for _ in range(draws):
            training, unseen = np.split(rng.permutation(len(y)), [n])
            for total, learner in zip(sums, LEARNERS.values(), strict=True):
                fit = clone(learner).fit(features.iloc[training], y[training])
                total[unseen] += (fit.predict(features.iloc[unseen]) - y[unseen]) ** 2


def speed():
    data, n, draws = table(5000, 10), 500, 8 if SMALL else 200
    ours = timed(lambda: compare(LEARNERS, *data, n, shifts="kl(0.1)", draws=draws, workers=2))[0]
    row(
        "3 learners on 5,000 rows, two cores",
        "a bare loop",
        timed(lambda: bare_loop(*data, n, draws))[0],
        ours,
        "1.7×",
    )


def shifts():
    data, n, draws = table(5000, 10), 500, 8 if SMALL else 128

    def seconds(own):
        return timed(lambda: compare(LEARNERS, *data, n, shifts=own, draws=draws, workers=2))[0]

    one, ten = np.min([[seconds("kl(0.1)"), seconds(TEN)] for _ in range(2)], 0)
    row("ten shifts", "one shift", one, ten, "under 5% more", f"{ten / one - 1:+.1%}")


def large():
    compare(LEARNERS, *table(50_000, 26), [200, 1000], shifts=TEN, draws=8 if SMALL else 64, workers=1)


def memory():
    peak = peak_memory(sys.executable, __file__, "large", *["--small"] * SMALL)
    print_cells(
        "50,000 rows × 26 columns, 2 sizes, ten shifts", "", "", f"{peak / 1e6:.0f} MB", "", "under 1 GB"
    )


def examples():
    for path in sorted((ROOT / "examples/learning").glob("*.sdt"))[SMALL : 2 if SMALL else None]:
        script = path.with_suffix(".py")
        words = [sys.executable, script] if script.exists() else [*SDT, "run", path]
        print_cells(path.name, "", "", shown(timed(lambda words=words: command(*words))[0]), "", "a minute")


if __name__ == "__main__":
    parts = [word for word in sys.argv[1:] if word != "--small"] or ["speed", "shifts", "memory", "examples"]
    heading()
    for part in parts:
        globals()[part]()
