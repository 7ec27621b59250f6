"""The solver against one run of the same model, and against learning in games on a fine grid.

Run it as `python benchmarks/bench_solve.py`, or with some of `runs`, `races` and `cases`. Everything runs on one core.
`release PATH` times the largest example against the `sdt` command of another version.
"""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from harness import ROOT, SDT, cells, command, heading, row, shown, timed
from scipy.stats import binom
from threadpoolctl import threadpool_limits

import sdtframe

EXAMPLES = ROOT / "examples"
GAP = 1e-3
PATIENCE = 15.0  # seconds for one baseline; if it has not reached the gap by then, the ratio is a lower bound

Bounds = Iterator[tuple[float, float]]


def normalised(logs: np.ndarray) -> np.ndarray:
    weights = np.exp(np.maximum(logs - logs.max(), -200))  # the floor avoids slow subnormal numbers
    return weights / weights.sum()


def missing_on_grid(n: int, most: float, fictitious: bool) -> Bounds:
    """Fictitious play, or multiplicative weights, for nature against the Bayes rule.

    Regret is convex in the mean of the missing, so only its ends are on the grid. The count of answers and
    the count of ones contract one at a time. The step of the weights is constant, which is far quicker
    here than the textbook's shrinking one, and about the longest that converges.
    """
    response, seen, k = np.linspace(1 - most, 1, 51), np.linspace(0, 1, 101), np.arange(n + 1)
    by_response = binom.pmf(k, n, response[:, None])
    by_mean = binom.pmf(k, k[:, None, None], seen[:, None])  # answers × mean × ones
    by_response[by_response < 1e-100] = by_mean[by_mean < 1e-100] = 0
    targets = response[:, None] * seen + np.outer([0, 1], 1 - response)[..., None]
    logs, visits = np.zeros(targets.shape), np.full(targets.shape, 1 / targets.size)
    while True:
        prior = visits / visits.sum() if fictitious else normalised(logs)
        pooled = by_response.T @ np.array([prior.sum(0), (prior * targets).sum(0)])
        mass, total = (pooled.swapaxes(0, 1) @ by_mean).swapaxes(0, 1)
        rule = total / (mass + 1e-300)
        first, second = by_response @ (by_mean @ np.stack([rule, rule * rule], -1)).transpose(2, 0, 1)
        regret = second - 2 * targets * first + targets**2
        yield float((prior * regret).sum()), float(regret.max())
        visits.flat[regret.argmax()] += 1
        logs += regret / regret.max()


def trial_on_grid(n_control: int, n_treated: int, fictitious: bool) -> Bounds:
    """Fictitious play, or multiplicative weights, on 201 × 201 states; the arms contract one at a time."""
    p = np.linspace(0, 1, 201)
    control, treated = (binom.pmf(np.arange(n + 1), n, p[:, None]) for n in (n_control, n_treated))
    control[control < 1e-50] = treated[treated < 1e-50] = 0
    gain = p - p[:, None]
    never = np.maximum(gain, 0)  # the regret of never treating
    visits, total, priors = np.ones_like(gain) / gain.size, np.zeros_like(gain), np.zeros_like(gain)
    logs, rounds = np.zeros_like(gain), 0
    while True:
        rounds += 1
        prior = visits / visits.sum() if fictitious else normalised(logs)
        worth = control.T @ (prior * gain) @ treated
        regret = never - gain * (control @ (worth > 0) @ treated.T)
        total += regret
        lower = float((prior * regret).sum())
        if fictitious:
            visits.flat[total.argmax()] += 1
        else:
            logs += regret / regret.max() * 8 / np.sqrt(rounds)
            priors += prior
            if rounds % 20 == 0:  # the average prior is the one that converges
                worth = control.T @ (priors * gain) @ treated
                lower = max(lower, ((priors * never).sum() - worth[worth > 0].sum()) / rounds)
        yield lower, float(total.max() / rounds)


def learn(bounds: Bounds) -> tuple[float, float, float]:
    start, lower, upper = time.perf_counter(), 0.0, np.inf
    for below, above in bounds:
        lower, upper = max(lower, below), min(upper, above)
        if upper - lower <= GAP * lower or time.perf_counter() - start > PATIENCE:
            break
    return time.perf_counter() - start, lower, upper


def one_run(name: str, overrides: dict[str, Any]) -> Any:
    return sdtframe.evaluate(sdtframe.load(EXAMPLES / f"{name}.sdt", overrides), workers=1)


def solved(name: str, tolerance: float, **overrides: Any) -> tuple[float, Any]:
    def action() -> Any:
        model = sdtframe.load(EXAMPLES / f"{name}.sdt", overrides)
        return sdtframe.solve(model, tolerance=tolerance, compare=tolerance < GAP, workers=1).optima[0]

    seconds, optimum = timed(action, 3)
    assert optimum.closed, f"{name} {overrides} did not close"
    return seconds, optimum


def race(work: str, baseline: str, bounds: Bounds, ours: tuple[float, Any]) -> None:
    (theirs, lower, upper), (seconds, optimum) = learn(bounds), ours
    # A grid's upper bound holds only on the grid, so it may fall a little short of the true value.
    assert lower <= optimum.upper and optimum.lower <= upper * 1.002, f"{work}: the answers differ"
    reached = upper - lower <= GAP * lower
    note, more = ("", "") if reached else (f", stopped at a gap of {upper / lower - 1:.2%}", "> ")
    cells(
        work,
        baseline + note,
        more + shown(theirs),
        shown(seconds),
        f"{more}{theirs / seconds:.3g}×",
        "20×" if theirs > 1 else "2×",
    )


def against_runs() -> None:
    for name, overrides in [
        *(("missing_outcomes", {"n": n}) for n in (10, 50, 200, 650)),
        ("two_arm_trial", {"n": 100}),
        ("design/unequal_arms", {"n_treated": 37}),
    ]:
        run, cube = timed(functools.partial(one_run, name, overrides), 3)
        seconds, optimum = solved(name, 1e-4, **overrides)
        assert optimum.lower <= cube["regret"].max("state").min() * (1 + 1e-9)
        work = f"solve {name}, " + ", ".join(f"{key} = {value}" for key, value in overrides.items())
        target = "at most 100 runs" if name == "missing_outcomes" else "solves"
        row(work, "one run", run, seconds, target, f"{seconds / run:.0f} runs")


def against_learning() -> None:
    races = [
        *(
            (f"missing_outcomes, n = {n}", "missing_outcomes", {"n": n}, missing_on_grid, (n, 0.5))
            for n in (50, 200)
        ),
        ("arms of 100", "two_arm_trial", {"n": 100}, trial_on_grid, (100, 100)),
        (
            "arms of 100 and 37",
            "design/unequal_arms",
            {"n_control": 100, "n_treated": 37},
            trial_on_grid,
            (100, 37),
        ),
    ]
    for work, name, overrides, learner, arguments in races:
        ours = solved(name, GAP, **overrides)
        for fictitious, baseline in ((True, "fictitious play"), (False, "multiplicative weights")):
            race(f"0.1% gap, {work}", baseline, learner(*arguments, fictitious), ours)


def whole_processes() -> None:
    tiny = min(
        timed(lambda: command(*SDT, "run", EXAMPLES / "bounded_mean.sdt", "--set", "n=1", "--workers", 1))[0]
        for _ in range(3)
    )
    for path in sorted((ROOT / "tests/solver/models").glob("*.sdt")):
        if "false" not in path.name:  # that one is refused
            seconds, _ = timed(functools.partial(command, *SDT, "solve", path, "--workers", 1))
            row(
                f"sdt solve {path.name}",
                "a tiny run",
                tiny,
                seconds,
                "at most 10 runs",
                f"{seconds / tiny:.1f} runs",
            )


def against_release(other: str) -> None:
    arguments = "solve", EXAMPLES / "missing_outcomes.sdt", "--set", "n=650", "--workers", 1
    theirs, ours = (timed(functools.partial(command, *own, *arguments), 2)[0] for own in ([other], SDT))
    row("sdt solve missing_outcomes.sdt, n = 650", "the other version", theirs, ours, "3×")


def main() -> None:
    parts = {"runs": against_runs, "races": against_learning, "cases": whole_processes}
    solved("missing_outcomes", 1e-4, n=2)  # imports
    heading("work", "baseline", "baseline time", "our time", "ratio", "target")
    if sys.argv[1:2] == ["release"]:
        against_release(sys.argv[2])
    else:
        for name in sys.argv[1:] or parts:
            parts[name]()


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
