"""Random models against the plain reference. `python test_whole_models.py FIRST LAST` runs other seeds."""

import sys
import time
from dataclasses import dataclass

import numpy as np
import plain_reference as plain
import pytest
from random_models import Model, random_model

import sdtframe

FINE = 40001


def states_of(model, data, prefix=""):
    columns = [
        data[prefix + "u"].values[..., int(name[2])] if "[" in name else data[prefix + name].values
        for name in model.ranges
    ]
    return np.stack(columns, -1)


@dataclass
class Goal:
    """`sign` times a rule's measure, less its rival's, in the states that meet a condition."""

    model: Model
    rule: str
    measure: str
    w: float | None = None
    where: str = ""
    sign: int = 1
    rival: str = ""

    def __call__(self, states, nodes=801):
        """Its values, and how far they may be off."""
        values, errors = plain.measured(self.model, self.rule, self.measure, states, nodes, self.w)
        if self.rival:
            others, more = plain.measured(self.model, self.rival, self.measure, states, nodes)
            values, errors = (
                values - (others if self.rival == "wise" else np.minimum(values, others)),
                errors + more,
            )
        return self.sign * values, errors

    def reached(self):
        """A value that some state surely reaches: the best of a grid, and of ever closer looks around it."""
        model, rng = self.model, np.random.default_rng(0)
        states = plain.grid(model, 1500 if model.is_discrete else 130, self.where)
        for radius in 0.05 / 3.0 ** np.arange(9 * model.is_discrete):
            states = states[np.argsort(-self(states)[0])[:3]]
            near = plain.around(model, states, radius, 8, rng)
            states = np.vstack([states, near[plain.feasible(model, near, self.where)]])
        values, errors = self(states[np.argsort(-self(states)[0])[:2]], FINE)
        return (values - errors).max(initial=-np.inf)

    def averaged(self):
        """Under the worst prior, and how far that may be off."""
        states = plain.grid(self.model, 4001 if self.model.is_discrete else 201)
        (values, errors), results = self(states, 1601), []
        for prior in self.model.priors[-2:]:
            weights = prior.pdf(states[:, 0]) * np.r_[0.5, np.ones(len(states) - 2), 0.5]
            weights /= weights.sum()
            results.append(
                (values @ weights, errors @ weights + np.abs(np.diff(values, 2)).sum() * weights.max())
            )
        return np.max(results, 0)

    def check_maximum(self, value, upper, state, slack):
        model, reached, name = self.model, self.reached(), f"{self.measure} of {self.rule}"
        assert not reached > upper + slack, f"{name}: {reached} is above the proved bound {upper}"
        assert reached <= value + slack, f"{name}: a state reaches {reached}, above {value}"
        # A supremum may be approached and not attained, so the states just around count too.
        near = plain.around(
            model, state[None], 1e-8, 20 if model.is_discrete else 2, np.random.default_rng(0)
        )
        values, errors = self(np.vstack([state, near]), FINE)
        assert plain.feasible(model, state[None], self.where, 1e-8).all(), "the worst state is not feasible"
        assert (values + errors).max() >= value - slack, f"{name}: {value} is not reached; {values.max()} is"


def check_cells(model, rule, cube, w):
    rows = np.flatnonzero(cube.feasible.values & (cube.origin.values == "grid"))
    rows = rows[np.linspace(0, len(rows) - 1, 4).astype(int)] if len(rows) else np.array([0])
    size = np.nanmax(np.abs(cube.risk.values))
    for measure in ("risk", "regret"):
        expected, error = plain.measured(model, rule, measure, states_of(model, cube)[rows], FINE, w)
        gap = np.abs(cube[measure].values[rows] - expected)
        assert (gap <= error + 1e-6 * size).all(), f"{measure} of {rule} is off by {gap.max() / size}"
    return size


def check_tuning(goal, value, slack):
    states = plain.grid(goal.model, 501, goal.where)
    for goal.w in np.linspace(0.013, 0.993, 15):
        if goal.model.priors:
            most = sum(goal.averaged())
        else:
            values, _ = goal(states)
            most = values.max() + np.abs(np.diff(values)).max()
        assert value <= most + slack, f"w = {goal.w} gives at most {most}, below {value}"


def check_constraint(model, rule, verdict, size):
    measure, sign, bound, where = model.constraint
    name = "worst_" + ("variance" if (measure, model.report) == ("seen", "variance") else measure)
    value, far = (sign * float(verdict[name + end]) for end in ("", "_upper" if sign > 0 else "_lower"))
    slack = 2e-6 * abs(value) + 1e-9 * (size if measure in ("risk", "regret") else 1)
    state = states_of(model, verdict, name + "_at_")
    Goal(model, rule, measure, None, where, sign).check_maximum(value, far, state, slack)
    assert bool(verdict.eligible) == (value <= sign * bound), "eligibility"


def check_simulation(model, exact):
    cube = sdtframe.evaluate(sdtframe.parse(model.text), method="simulate", workers=1, checkpoint=False)
    drawn = sdtframe.reduce(cube)
    # With few kinds of sample a maximum may sit on a narrow tooth, which a noisy search need not find.
    close = abs(drawn.value - exact.value) <= 5 * drawn.se + 0.03 * abs(exact.value)
    assert (close | ~drawn.trusted).all(), f"simulated {drawn.value.values} for {exact.value.values}"


def check(seed):
    model = random_model(seed)
    cube = sdtframe.evaluate(sdtframe.parse(model.text), workers=1, checkpoint=False)
    verdicts = sdtframe.reduce(cube)
    assert (verdicts.method == "exact").all(), "simulated"
    for k, rule in enumerate(model.predictors):
        verdict = verdicts.isel(predictor=k)
        value, w = float(verdict.value), float(verdict.w) if model.tuned else None
        size = check_cells(model, rule, cube.isel(predictor=k), w)
        slack = 2e-6 * abs(value) + {"oracle": 1e-7, "report": 0}.get(model.criterion, 1e-9) * size
        rival = {"against": "ab".replace(rule, ""), "oracle": "wise"}.get(model.criterion, "")
        goal = Goal(model, rule, model.measure, w, model.where, rival=rival)
        if model.priors:
            expected, error = goal.averaged()
            assert abs(value - expected) <= error + slack, f"{rule}: {value} for {expected} ± {error}"
        elif model.criterion == "hurwicz":
            high, low = (
                cube.summary_value.isel(predictor=k).sel(objective=f"{e} risk") for e in ("max", "min")
            )
            assert goal.reached() <= high + slack, "maximum"
            assert Goal(model, rule, "risk", sign=-1).reached() <= slack - low, "minimum"
            assert value == pytest.approx(float(model.level * high + (1 - model.level) * low))
        else:
            goal.check_maximum(value, float(verdict.value_upper), states_of(model, verdict), slack)
        if model.constraint:
            check_constraint(model, rule, verdict, size)
        if model.tuned:
            check_tuning(goal, value, slack)
    if model.criterion == "oracle":
        check_cells(model, "wise", cube.sel(predictor="wise"), None)
    if model.simulated:
        check_simulation(model, verdicts)
    return verdicts.evidence.values.tolist()


@pytest.mark.parametrize(
    "seed", sorted({*range(29), 30028, 30061} - {1, 7, 9, 13, 19, 20})
)  # those take seconds each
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
