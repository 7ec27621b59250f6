"""Designs in stages: a bandit against NumPy written for it, and a group-sequential test against R's gsDesign.

The second needs an Rscript with gsDesign, on the path or named by RSCRIPT.
"""

import os
import shutil

import numpy as np
from harness import ROOT, command, heading, in_turns, row
from scipy import optimize

import sdtframe

BANDIT = (ROOT / "benchmarks/models/greedy_bandit.sdt").read_text("utf-8")
POCOCK = """
state mu in linspace(0, 1.98, 100)
stages 5 {
  carry total = 0
  x ~ normal(mu, 1)
  next total = total + x
  stop when abs(total) >= 2.41317622 * sqrt(stage)
}
choose { accept: loss 0; reject: loss 1 }
predictor pocock = if abs(total) >= 2.41317622 * sqrt(stage) then reject else accept
report looks = stage
criterion minimax
"""
# A grid of r = 18 is gsDesign's default, and is good to about 1e-6.
GSDESIGN = """
suppressMessages(library(gsDesign))
z <- rep(2.41317622, 5)
work <- function() gsProbability(k = 5, theta = seq(0, 1.98, length.out = 100), n.I = 1:5, a = -z, b = z, r = 18)
times <- replicate(9, system.time(for (i in 1:10) found <<- work())[["elapsed"]] / 10)
cat(format(c(median(times), colSums(found$upper$prob + found$lower$prob), found$en), digits = 15))
"""


def bandit_in_numpy(patients=100):
    """Paths are counted once, with the four counts packed into one integer; then a grid, and a polish."""
    steps = np.array([1, 1 << 8, 1 << 16, 1 << 24])
    keys, paths = np.zeros(1, np.int64), np.ones(1)
    for _ in range(patients):
        s0, f0, s1, f1 = (keys >> shift & 255 for shift in (0, 8, 16, 24))
        arm = 2 * ((s1 + 1) * (s0 + f0 + 2) > (s0 + 1) * (s1 + f1 + 2))
        keys, place = np.unique(
            np.concatenate([keys + steps[arm], keys + steps[arm + 1]]), return_inverse=True
        )
        paths = np.bincount(place, np.tile(paths, 2))
    s0, f0, s1, f1 = (keys >> shift & 255 for shift in (0, 8, 16, 24))
    weighted, powers = paths * (s0 + s1), np.arange(patients + 1)

    def chances(p, successes, failures):
        p = np.atleast_1d(p)[:, None]
        return (p**powers)[:, successes] * ((1 - p) ** powers)[:, failures]

    def lost(p0, p1):
        return patients * np.maximum.outer(p0, p1) - (chances(p0, s0, f0) * weighted) @ chances(p1, s1, f1).T

    grid = np.linspace(0, 1, 41)
    start = grid[list(np.unravel_index(lost(grid, grid).argmax(), (41, 41)))]
    return -optimize.minimize(lambda p: -lost(*p).item(), start, bounds=[(0, 1)] * 2).fun


def bandit():
    return sdtframe.reduce(sdtframe.evaluate(sdtframe.parse(BANDIT)))["value"].item()


def pocock(model):
    cube = sdtframe.evaluate(model)
    return np.concatenate([cube["risk"].values.ravel(), cube["looks"].values.ravel()])


if __name__ == "__main__":
    heading()
    assert abs(bandit() / bandit_in_numpy() - 1) < 1e-6
    theirs, ours = in_turns(bandit_in_numpy, bandit, turns=5)
    row(
        "Greedy bandit of 100 patients, searched and proved",
        "NumPy recursion, grid and polish",
        theirs,
        ours,
        "2×",
    )
    if rscript := os.environ.get("RSCRIPT") or shutil.which("Rscript"):
        theirs, *values = map(float, command(rscript, "-e", GSDESIGN.strip().replace("\n", "; ")).split())
        model = sdtframe.parse(POCOCK)
        assert np.allclose(pocock(model), values, rtol=0, atol=1e-5)
        (ours,) = in_turns(lambda: pocock(model))
        row(
            "Pocock's test: power and expected looks at 100 effects",
            "gsDesign's gsProbability",
            theirs,
            ours,
            "2×",
        )
