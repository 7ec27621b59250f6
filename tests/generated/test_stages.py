"""Random designs in stages, against a plain loop over all their paths."""

import itertools
import math
import random

import numpy as np
import pytest

import sdtframe

STATES = "state p in {0, 0.3, 0.85}\nstate q in {0.5, 1}\n"


def bernoulli(p):
    return [(0, 1 - p), (1, p)]


def binomial(n, p):
    return [(k, math.comb(n, k) * p**k * (1 - p) ** (n - k)) for k in range(n + 1)]


def repeated(law, times):
    picks = itertools.product(law, repeat=times)
    return [([value for value, _ in pick], math.prod(chance for _, chance in pick)) for pick in picks]


# Each is a line of the model, and the same in Python: a law, or a value.
DRAWS = [
    ("y ~ bernoulli(p)", "bernoulli(p)"),
    ("y ~ bernoulli(if a > b then p else q)", "bernoulli(p if a > b else q)"),
    ("y ~ bernoulli(p * q / (1 + abs(a)))", "bernoulli(p * q / (1 + abs(a)))"),
    ("y ~ binomial(2, q)", "binomial(2, q)"),
    ("y ~ binomial(1 + (a > 0), p)", "binomial(1 + (a > 0), p)"),
    ("y ~ categorical([p / 2, 1 - p, p / 2])", "[(0, p / 2), (1, 1 - p), (2, p / 2)]"),
    ("v[2] ~ bernoulli(p); y = sum(v)", "binomial(2, p)"),
    (
        "v[2] ~ bernoulli([p, q]); y = v[0] - v[1]",
        "[(0, 1 - p - q + 2*p*q), (1, p*(1 - q)), (-1, q*(1 - p))]",
    ),
    ("hidden u ~ uniform(0, 1); y = u < p", "bernoulli(p)"),
    ("hidden h ~ bernoulli(q); y ~ bernoulli(p * h)", "bernoulli(p * q)"),
    (
        "g ~ bernoulli(1 / stage); y ~ bernoulli(if g then p else q)",
        "bernoulli(p / stage + q * (1 - 1 / stage))",
    ),
    ("w ~ bernoulli(p) when a < 2; y = if observed(w) then w else 0", "bernoulli(p * (a < 2))"),
    ("e ~ exponential(1 + abs(a)); f ~ exponential(2); y = e > f", "bernoulli(2 / (3 + abs(a)))"),
]
UPDATES = [
    "a + y",
    "a + 2 * y - 1",
    "max(0, a - y)",
    "a + 0.1 * y - 0.3",
    "b + y * stage",
    "b - a",
    "b + (y > 0)",
]
STOPS = ["a >= 2", "abs(a - b) > 1.05", "y == 0 and stage > 1", "a + b > stage + 0.05"]
ANSWERS = ["a / (1 + stage)", "(a + b) / 5", "0.5 * (a > b + 0.05)", "stage / 4"]
COSTS = ["0", "0.01 * stage", "0.1 * p * stage", "0.2 * q"]


class Design:
    def __init__(self, seed):
        rng = random.Random(seed)
        self.pilot, self.later = (
            rng.choice([0, 0, 2]),
            rng.choice([None, None, "2", "2 * (a > 0.05)", "stage"]),
        )
        self.count = rng.choice(["3", "2", "1 + sum(first)", "sum(first)"] if self.pilot else ["3", "2"])
        self.lines = [("draw", *rng.choice(DRAWS))]
        rest = [("next", name, rng.choice(UPDATES)) for name in "ab"]
        rest += [("stop", "", rng.choice(STOPS)) for _ in range(rng.randrange(3))]
        self.lines += rng.sample(rest, len(rest))
        self.answer, self.cost = rng.choice(ANSWERS), rng.choice(COSTS)
        self.answer += " + sum(more) / 7" * bool(self.later)
        self.cost += " + 0.03 * count(more)" * bool(self.later)

    @property
    def text(self):
        forms = {"draw": "{0}", "next": "next {0} = {1}", "stop": "stop when {1}"}
        lines = "\n".join(forms[kind].format(*parts) for kind, *parts in self.lines)
        pilot = f"sample {self.pilot} {{ first ~ bernoulli(q) }}\n"
        later = f"sample {self.later} {{ more ~ bernoulli(if b > 0.05 then p else 1 - q) }}\n"
        return (
            f"{STATES}{pilot * bool(self.pilot)}stages {self.count} {{\n"
            f"carry a = {'sum(first)' if self.pilot else 0}; carry b = 0\n{lines}\n}}\n{later * bool(self.later)}"
            f"cost {self.cost}\nestimate p\npredictor guess = {self.answer}\nreport gain = q * stage - p * b"
        )

    def paths(self, names, place=0):
        """Each way on from the start of a line, with its probability."""
        if place == 0 and names["stage"] == eval(self.count, names):
            yield names, 1
            return
        names = names | {"stage": names["stage"] + (place == 0)}
        kind, name, body = self.lines[place]
        value, following = eval(body, names), (place + 1) % len(self.lines)
        if kind == "stop" and value:
            yield names, 1
            return
        for own, chance in value if kind == "draw" else [(value, 1)]:
            change = {"draw": {"y": own}, "next": {name: round(own, 9)}, "stop": {}}[kind]
            for end, rest in self.paths(names | change, following):
                yield end, chance * rest

    def expected(self, p, q):
        total = np.zeros(2)
        for first, chance in repeated(bernoulli(q), self.pilot):
            start = {"p": p, "q": q, "first": first, "a": sum(first), "b": 0, "stage": 0, "count": len}
            for end, rest in self.paths(start | {"bernoulli": bernoulli, "binomial": binomial}):
                law = bernoulli(p if end["b"] > 0.05 else 1 - q)
                for more, last in repeated(law, eval(self.later or "0", end)):
                    names = end | {"more": more}
                    loss = (eval(self.answer, names) - p) ** 2 + eval(self.cost, names)
                    total += chance * rest * last * np.array([loss, q * end["stage"] - p * end["b"]])
        return total


def compared(design, **options):
    cube = sdtframe.evaluate(sdtframe.parse(design.text), workers=1, **options).squeeze("predictor")
    expected = np.array(
        [design.expected(p, q) for p, q in zip(cube["p"].values, cube["q"].values, strict=True)]
    )
    return cube, expected


@pytest.mark.parametrize("seed", range(30))
def test_recursion_agrees_with_a_loop_over_all_paths(seed):
    cube, expected = compared(Design(seed), method="exact")
    found = np.column_stack([cube["regret"], cube["gain"]])
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-9)
    np.testing.assert_allclose(cube["risk"], cube["regret"])


@pytest.mark.parametrize("seed", range(8))
def test_simulation_agrees_with_a_loop_over_all_paths(seed):
    cube, expected = compared(Design(seed), method="simulate", draws=4000)
    assert (
        abs(cube["regret"] - expected[:, 0]) <= 5 * cube["regret_se"] + 1e-3 * expected[:, 0] + 1e-9
    ).all()
    assert (abs(cube["gain"] - expected[:, 1]) <= 5 * cube["gain_se"] + 1e-9).all()
