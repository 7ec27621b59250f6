"""The textbook models, exactly, beside simulation: our own, and a NumPy script's to a relative standard error of 0.1%.

The script is told the worst state and simulates only that, where we search all states. It is timed on a pilot, which
also gives the number of draws that it needs. With the Python of an older install as its argument, that install's
default run takes the place of our own simulation.
"""

import math
import sys

import numpy as np
from harness import ROOT, cells, command, heading, shown, timed
from scipy import special

import sdtframe

MODELS = ROOT / "tests" / "textbook" / "models"
PILOT = 20_000
OLDER = """
import sys, time, sdtframe
model, times = sdtframe.load(sys.argv[1]), []
for _ in range(2):
    start = time.perf_counter()
    sdtframe.reduce(sdtframe.evaluate(model))
    times.append(time.perf_counter() - start)
print(min(times))
"""


def capped_mean(rng, draws):
    return [(np.minimum(rng.poisson(6, (draws, 400)), 9).mean(1) - 6) ** 2]


def five_point_scale(rng, draws):
    values = np.arange(5)
    shares = special.softmax(np.log([0.1, 0.25, 0.3, 0.25, 0.1]) + 0.047181 * values)
    return [(shares @ values - 2) * (rng.multinomial(200, shares, draws) @ values <= 400)]


def lifetimes(rng, draws):
    y = rng.exponential(3, (draws, 101))
    return [np.abs(y.mean(1) - 3), np.abs(np.median(y, 1) / math.log(2) - 3)]


def normal_trial(rng, draws):
    control, treated = rng.normal(0, 2, (2, draws, 40))
    gap, se = treated.mean(1) - control.mean(1), np.sqrt((control.var(1) + treated.var(1)) / 39)
    return [0.3362 * (gap + 0.3362 < 0), 0.6513 * (gap + 0.6513 <= special.stdtrit(78, 0.95) * se)]


def normal_variance(rng, draws):
    squares = 10 * rng.normal(0, 2, (draws, 10)).var(1)
    return [(squares / k - 4) ** 2 for k in (9, 10, 11)]


def poisson_trial(rng, draws):
    gap = rng.poisson(2.748927, (draws, 50)).sum(1) - rng.poisson(3, (draws, 50)).sum(1)
    return [(3 - 2.748927) * (np.sign(gap) + 1) / 2]


def two_waves(rng, draws):
    p0, p1 = 0.435164, 0.556031
    a0, a1 = rng.binomial(10, p0, draws), rng.binomial(10, p1, draws)
    m = 10 + 5 * np.sign(a1 - a0)
    gap = (a0 + rng.binomial(20 - m, p0)) * (10 + m) - (a1 + rng.binomial(m, p1)) * (30 - m)
    return [(p1 - p0) * (np.sign(gap) + 1) / 2]


def winsorised_mean(rng, draws):
    y = rng.standard_normal((draws, 200)) * np.where(rng.random((draws, 200)) < 0.1, 10, 1)
    return [np.clip(y, -1.5, 1.5).mean(1) ** 2]


def verdict(model, **options):
    return sdtframe.reduce(sdtframe.evaluate(model, **options))


def compare(path):
    model = sdtframe.load(path)
    ours, found = timed(lambda: verdict(model), 2)
    if len(sys.argv) > 1 and path.stem != "large_cdf":  # which 0.1.0 refused
        simulated = float(command(sys.argv[1], "-I", "-c", OLDER, path))
    else:
        simulated = timed(lambda: verdict(model, method="simulate"), 2)[0]
    row = [f"`{path.stem}`", "/".join(np.unique(found["evidence"])), shown(ours), shown(simulated)]
    # The others have no sample to speak of, or a loss with no finite variance, whose simulation never gets there.
    if (script := globals().get(path.stem)) is None:
        return cells(*row, "", "")
    seconds, losses = timed(lambda: np.array(script(np.random.default_rng(0), PILOT)), 2)
    mean, sd = losses.mean(1), losses.std(1)
    assert (np.abs(found["value"].values.ravel() - mean) < 5 * sd / PILOT**0.5).all()
    theirs = seconds * (sd / (1e-3 * mean)).max() ** 2 / PILOT
    return cells(*row, shown(theirs), f"{theirs / ours:.3g}×")


def resampled_table(rows):
    text = """data d
        state s in {1}
        sample 20 { i ~ categorical(repeat(1 / len(d.wage), len(d.wage))); y = d.wage[i] }
        predict y
        predictor average = mean(y)"""
    import pandas as pd

    table = pd.DataFrame({"wage": np.random.default_rng(0).lognormal(size=rows)})
    seconds, found = timed(lambda: verdict(sdtframe.parse(text, data={"d": table})), 2)
    cells(f"A table of {rows:,} rows, resampled", found["evidence"].item(), shown(seconds), "", "", "")


if __name__ == "__main__":
    heading("Model", "Evidence", "Exact", "Simulated", "NumPy, one state, to 0.1%", "Ratio (target 100×)")
    for path in sorted(MODELS.glob("*.sdt")):
        compare(path)
    resampled_table(100_000)
