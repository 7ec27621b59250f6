"""Approximate cross-validation and learners against their peers. `pip install bbai` for the first row."""

import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
from harness import heading, row, timed
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegressionCV
from sklearn.model_selection import LeaveOneOut
from threadpoolctl import threadpool_limits

import sdtframe
from sdtframe_learners.native import least_squares
from sdtframe_penalised import Tuner
from sdtframe_penalised.estimators import PenalisedClassifier

SHIFT = (Path(__file__).parents[1] / "examples/learning/covariate_shift.sdt").read_text()
FOREST = """
state bend in {1}
sample 100 {
  x[3] ~ uniform(-2, 2)
  y ~ normal(x[0] + bend * tanh(x[1]), 1)
}
predict y given x
predictor forest = sklearn("RandomForestRegressor", x, y, n_estimators = 30, random_state = 0)
"""


def logit_ridge() -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 50))
    y = 1.0 * (rng.random(500) < expit(x @ rng.normal(0, 0.2, 50)))
    grid = np.geomspace(1e3, 1e-2, 20)
    work = "Logit ridge, n = 500, p = 50, 20 penalties, approximate leave-one-out"
    ours, fitted = timed(lambda: PenalisedClassifier(penalties=grid).fit(x, y), 9)

    def log_likelihood(model: Any, x: np.ndarray, y: np.ndarray) -> float:
        return -np.logaddexp(0, (1 - 2 * y) * (x @ model.coef_.ravel() + model.intercept_)).mean()

    exact = LogisticRegressionCV(
        Cs=1 / grid,
        l1_ratios=[0],
        cv=LeaveOneOut(),
        scoring=log_likelihood,
        use_legacy_attributes=False,
    )
    theirs, _ = timed(lambda: exact.fit(x, y))
    assert np.isclose(1 / exact.C_, fitted.penalty_)
    row(work, "scikit-learn's exact leave-one-out", theirs, ours, "150×")
    if importlib.util.find_spec("bbai"):
        from bbai.glm import LogisticRegression

        theirs, losses = timed(lambda: [LogisticRegression(C=1 / p).fit(x, y).aloocv_ for p in grid], 9)
        assert grid[np.argmin(losses)] == fitted.penalty_
        row(work, "bbai", theirs, ours, "3×")
    else:
        print(f"| {work} | bbai is not installed: skipped | | | | 3× |")


def lasso_newton(x: np.ndarray, y: np.ndarray, penalty: float, b: np.ndarray) -> np.ndarray:
    """Logit lasso by Newton steps on the active set, from a warm start."""
    for _ in range(100):
        p = expit(x @ b)
        gradient = (p - y) @ x
        signs = np.where(b != 0, np.sign(b), -np.sign(gradient) * (np.abs(gradient) > penalty))
        active = np.flatnonzero(signs)
        if not active.size:
            break
        columns = x[:, active]
        step = np.linalg.solve(
            (columns.T * (p - p * p)) @ columns, gradient[active] + penalty * signs[active]
        )
        moved = b[active] - step
        b = np.zeros_like(b)
        b[active] = moved * (moved * signs[active] > 0)
        if np.abs(step).max() < 1e-6:
            break
    return b


def lasso_by_refits(x: np.ndarray, y: np.ndarray, grid: np.ndarray) -> np.ndarray:
    path = [np.zeros(x.shape[1])]
    for penalty in grid:
        path.append(lasso_newton(x, y, penalty, path[-1]))
    losses = np.zeros(len(grid))
    for i in range(len(y)):
        rest = np.delete(x, i, 0), np.delete(y, i)
        refits = [lasso_newton(*rest, penalty, b) for penalty, b in zip(grid, path[1:], strict=True)]
        losses += np.logaddexp(0, (1 - 2 * y[i]) * (refits @ x[i]))
    return losses / len(y)


def logit_lasso() -> None:
    rng = np.random.default_rng(0)
    grid = np.geomspace(40, 0.4, 14)
    x = rng.normal(size=(500, 400, 10))
    y = 1.0 * (rng.random((500, 400)) < expit(x[..., :3].sum(2) / 4))
    tuner = Tuner("logit", "lasso", penalties=grid, intercept=False)
    ours, fit = timed(lambda: tuner.fit(x, y), 3)
    theirs, exact = timed(lambda: np.array([lasso_by_refits(x[at], y[at], grid) for at in range(3)]))
    assert np.allclose(fit.cv_loss[:3], exact, atol=5e-3)
    assert np.all(exact[range(3), fit.cv_loss[:3].argmin(1)] < exact.min(1) + 3e-3)
    work = "Tuned logit lasso, n = 400, p = 10, 14 penalties, per replication"
    row(work, "leave-one-out by warm-started refits in NumPy", theirs / 3, ours / 500, "200×")


def verdict(text: str, plugins: Any = (), **options: Any) -> np.ndarray:
    return sdtframe.reduce(sdtframe.evaluate(sdtframe.parse(text, plugins=plugins), **options))[
        "value"
    ].values


def native_least_squares() -> None:
    """The whole run is timed against the fits and predictions alone, of which one in 200 is made."""
    lines = (line for line in SHIFT.splitlines() if "KNeighbors" not in line)
    text = "\n".join(lines).replace('sklearn("LinearRegression", ', "least_squares(")
    kept, counts = [], []

    def recorded(features: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
        answers = least_squares(features, y, new=new)
        for at in range(-sum(counts) % 200, len(y), 200):
            kept.append([array[at].copy() for array in (features, y, new, answers)])
        counts.append(len(y))
        return answers

    recorder = sdtframe.Predictor(recorded, features="features", batched=True)
    expected = verdict(text.replace("least_squares", "recorded"), [recorder], workers=1)
    ours, values = timed(lambda: verdict(text, workers=1), 2)
    theirs, answers = timed(lambda: [LinearRegression().fit(x, y).predict(new) for x, y, new, _ in kept], 2)
    assert np.allclose(values, expected, rtol=0.05)
    assert all(np.allclose(answer, sample[3]) for answer, sample in zip(answers, kept, strict=True))
    work = f"Least squares in covariate_shift.sdt, {sum(counts):,} fits, one core"
    row(work, "a loop over LinearRegression", theirs * sum(counts) / len(kept), ours, "30×")


def forest() -> None:
    """The whole run, with the start of its workers, is timed against the fits and predictions alone."""
    peer, seconds = RandomForestRegressor(30, random_state=0), []

    def bare(name: str, features: np.ndarray, y: np.ndarray, new: np.ndarray, **settings: Any) -> np.ndarray:
        spent, answers = timed(lambda: peer.fit(features, y).predict(new))
        seconds.append(spent)
        return answers

    plugins = [sdtframe.Predictor(bare, features="features")]
    expected = verdict(FOREST.replace("sklearn", "bare"), plugins, draws=150, workers=1)
    ours, values = timed(lambda: verdict(FOREST, draws=150, workers=2))
    assert np.allclose(values, expected)
    work = f"A random forest through sklearn(…), {len(seconds)} fits, two cores"
    row(work, "the same fits and predictions on their own", sum(seconds), ours, "1.8×")


if __name__ == "__main__":
    heading()
    with threadpool_limits(1):
        # bbai comes last: its server keeps a core busy until this process ends.
        for benchmark in (logit_lasso, native_least_squares, forest, logit_ridge):
            benchmark()
