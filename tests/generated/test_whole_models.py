"""Random models against the plain reference. `python test_whole_models.py FIRST LAST` runs other seeds."""

import sys
import time

import numpy as np
import plain_reference as plain
import pytest
from random_models import random_model

import sdtframe

FINE = 40001


def states_of(model, data):
    columns = [
        data["u"].values[..., int(name[2])] if "[" in name else data[name].values for name in model.ranges
    ]
    return np.stack(columns, -1)


def objective(model, rule, states, nodes=801, w=None):
    """What the criterion maximises or averages, and how far that may be off."""
    own = plain.risks(model, rule, states, nodes, w)
    if model.criterion == "against":
        rival = plain.risks(model, "ab".replace(rule, ""), states, nodes)
        return np.maximum(own["risk"] - rival["risk"], 0), own["error"] + rival["error"]
    measure = {"minimax_regret": "regret", "bayes_regret": "regret", "quantile_loss": "quantile"}
    return own[measure.get(model.criterion, "risk")], own["error"]


def scanned(model, rule, sign=1, w=None):
    """A value that some state surely reaches."""
    states = plain.grid(model, 1500 if model.is_discrete else 130)
    values, _ = objective(model, rule, states, w=w)
    values, errors = objective(model, rule, states[np.argsort(-sign * values)[:2]], FINE, w)
    return (sign * values - errors).max()


def averaged(model, rule, w=None):
    states = plain.grid(model, 4001 if model.is_discrete else 201)
    (values, errors), results = objective(model, rule, states, 1601, w), []
    for prior in model.priors[-2:]:
        weights = prior.pdf(states[:, 0]) * np.r_[0.5, np.ones(len(states) - 2), 0.5]
        weights /= weights.sum()
        results.append(
            (values @ weights, errors @ weights + np.abs(np.diff(values, 2)).sum() * weights.max())
        )
    return max(value for value, _ in results), max(error for _, error in results)


def check_cells(model, rule, cube, w):
    rows = np.flatnonzero(cube.feasible.values & (cube.origin.values == "grid"))
    rows = rows[np.linspace(0, len(rows) - 1, 4).astype(int)] if len(rows) else np.array([0])
    expected = plain.risks(model, rule, states_of(model, cube)[rows], FINE, w)
    size = np.nanmax(np.abs(cube.risk.values))
    for measure in ("risk", "regret"):
        gap = np.abs(cube[measure].values[rows] - expected[measure])
        assert (gap <= expected["error"] + 1e-6 * size).all(), (
            f"{measure} of {rule} is off by {gap.max() / size}"
        )
    return size


def check_maximum(model, rule, verdict, w, slack):
    value, reached = float(verdict.value), scanned(model, rule, w=w)
    assert not reached > float(verdict.value_upper) + slack, f"{rule}: {reached} is above the proved bound"
    assert reached <= value + slack, f"{rule}: a state reaches {reached}, above {value}"
    # A supremum may be approached and not attained, so the states just around count too.
    state = states_of(model, verdict)
    widths = np.array([np.ptp(own) * isinstance(own, tuple) for own in model.ranges.values()])
    moves = np.random.default_rng(0).normal(size=(40 if model.is_discrete else 3, len(state))) * widths
    around = np.clip(state + 1e-9 * moves, *np.array([(own[0], own[-1]) for own in model.ranges.values()]).T)
    values, errors = objective(model, rule, np.vstack([state, around]), FINE, w)
    assert plain.feasible(model, state[None], 1e-8).all(), "the worst state is not feasible"
    assert (values + errors).max() >= value - slack, f"{rule}: {value} is not reached; {values.max()} is"


def check_tuning(model, value, slack):
    states = plain.grid(model, 501)
    for w in np.linspace(0.013, 0.993, 15):
        if model.priors:
            most = sum(averaged(model, "a", w))
        else:
            values, _ = objective(model, "a", states, w=w)
            most = values.max() + np.abs(np.diff(values)).max()
        assert value <= most + slack, f"w = {w} gives at most {most}, below {value}"


def check(seed):
    model = random_model(seed)
    cube = sdtframe.evaluate(sdtframe.parse(model.text), workers=1, checkpoint=False)
    verdicts = sdtframe.reduce(cube)
    assert (verdicts.method == "exact").all(), "simulated"
    for k, rule in enumerate(model.predictors):
        verdict = verdicts.isel(predictor=k)
        value, w = float(verdict.value), float(verdict.w) if model.tuned else None
        slack = 2e-6 * abs(value) + 1e-9 * check_cells(model, rule, cube.isel(predictor=k), w)
        if model.priors:
            expected, error = averaged(model, rule, w)
            assert abs(value - expected) <= error + slack, f"{rule}: {value} for {expected} ± {error}"
        elif model.criterion == "hurwicz":
            high, low = (
                cube.summary_value.isel(predictor=k).sel(objective=f"{e} risk") for e in ("max", "min")
            )
            assert scanned(model, rule) <= high + slack and -scanned(model, rule, -1) >= low - slack, (
                "extremes"
            )
            assert value == pytest.approx(float(model.level * high + (1 - model.level) * low))
        else:
            check_maximum(model, rule, verdict, w, slack)
        if model.tuned:
            check_tuning(model, value, slack)
    return verdicts.evidence.values.tolist()


@pytest.mark.parametrize("seed", range(25, 55))
def test_a_random_model_agrees_with_the_plain_reference(seed):
    check(seed)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        started = time.process_time()
        try:
            outcome = "ok " + " ".join(check(seed))
        except Exception as error:
            outcome = f"FAILED {type(error).__name__}: {error}"[:240].replace("\n", " ")
        print(seed, f"{time.process_time() - started:.1f} s", outcome, flush=True)
