"""Members measured together, beside the same members written out one by one."""

import sys

import numpy as np
import pytest

import sdtframe
from sdtframe.risk.engine import Effort
from sdtframe.risk.evaluator import Evaluator
from sdtframe.risk.families import Members
from sdtframe.runtime.executor import Executor

ONE_ARM = "state p in [0, 1]\nsample {n} {{ y ~ bernoulli(p) }}\n"
TWO_ARMS = "state p in [0, 1]\nstate q in [0, 1]\nsample {n} {{ y ~ bernoulli(p) }}\nsample 3 {{ z ~ bernoulli(q) }}\n"
# A model, and predictors in which C and D stand for the parameters. Values of C such as 0.25 tie with sample means.
KINDS = [
    (
        ONE_ARM + "estimate p",
        ["if abs(mean(y) - 0.5) <= C then D else mean(y)", "1e6 * D + C * mean(y)", "C"],
    ),
    (ONE_ARM + "estimate p\nloss absolute", ["max(mean(y), C) * (1 - D)"]),
    (ONE_ARM + "estimate [p, p * p]", ["[mean(y) + C, D * mean(y)]", "C * mean(y) + D"]),
    (ONE_ARM + "population {{ w ~ bernoulli(p) }}\npredict w", ["(sum(y) + C) / ({n} + 1 + D)"]),
    (
        TWO_ARMS + "choose {{ a: loss p; b: loss q }}\ncost 0.01 * sum(y)",
        [
            "if mean(y) - mean(z) >= C then b else a",
            "best(a = -mean(y), b = D - mean(z) - C)",
            "mix(a = C, b = 1 - C)",
        ],
    ),
    ("state p in [0, 3]\nsample {{ t ~ normal(p, 1) }}\nestimate p", ["if abs(t) > 3 * C then t else D"]),
    ("state p in [1, 3]\nsample {n}0 {{ y ~ normal(0, p) }}\nestimate 0", ["mean(clip(y, -C - 1, D + 1))"]),
    ("state p in [1, 3]\nsample {n} {{ y ~ poisson(p) }}\nestimate p", ["C * mean(y) + D"]),
]


def both_ways(seed):
    """The problem with a family, whose members are followed by a predictor for each."""
    rng = np.random.default_rng(seed)
    head, bodies = KINDS[seed % len(KINDS)]
    body, cs, ds = (
        rng.choice(bodies),
        rng.choice(np.arange(9) / 8, 3, False),
        rng.random(2).round(2) + [0, 0.001],
    )
    lines = [head, f"predictor f(c in {{{{{', '.join(map(str, cs))}}}}}, d in {{{{{ds[0]}, {ds[1]}}}}}) = "]
    lines[1] += body.replace("C", "c").replace("D", "d")
    pairs = [(c, d) for c in cs for d in ds]
    lines += [
        f"predictor g{k} = {body.replace('C', str(c)).replace('D', str(d))}" for k, (c, d) in enumerate(pairs)
    ]
    return sdtframe.parse("\n".join(lines).format(n=4 * rng.integers(1, 4))).first, rng


def check(seed):
    problem, rng = both_ways(seed)
    points, members, apart = problem.reference[:5], problem.rules[:6], problem.rules[6:]
    with Executor(1) as executor:
        evaluator = Evaluator(problem, "auto", executor)
        family = Members(evaluator, members[0], problem.integrand)
        for picks in (None, [np.sort(rng.choice(5, 2, False)) for _ in members]):
            together = family.measure(points, members, picks, Effort(), None)
            alone = evaluator.evaluate(points, list(map(problem.integrand, apart)), picks)
            for own, expected in zip(together, alone, strict=True):
                assert own.value == pytest.approx(expected.value, rel=1e-8, abs=1e-13)


@pytest.mark.parametrize("seed", range(2 * len(KINDS)))
def test_a_family_gives_what_its_members_do(seed):
    check(seed)


def test_a_member_that_fails_is_named_and_the_others_are_finished():
    text = ONE_ARM.format(n=4) + "estimate p\npredictor f(c in {0, 1, 2, 3, 4}) = 1 / (sum(y) + c)"
    with pytest.raises(sdtframe.PredictorFailure, match=r"f\(c=0\)") as failure:
        sdtframe.evaluate(sdtframe.parse(text), workers=1)
    assert sdtframe.reduce(failure.value.cube)["value"].values[1] == pytest.approx(1)


def test_a_candidate_may_not_read_the_state():
    text = ONE_ARM.format(n=4) + "estimate p\npredictor f(c in [0, 1]) = if c > 0.9 then p else c * mean(y)"
    with pytest.raises(sdtframe.ModelError, match="cannot use the state"):
        sdtframe.evaluate(sdtframe.parse(text), workers=1)


def test_an_oracle_tunes_a_parameter_inside_a_sum_over_rows():
    text = "state p in {1, 2}\nsample 30 { y ~ normal(p, 1) }\nestimate p\npredictor m = mean(y)\n"
    text += "oracle o(c in [0.5, 2]) = mean(clip(c * y, -50, 50))"
    risk = sdtframe.evaluate(sdtframe.parse(text), workers=1)["risk"].sel(predictor="o")
    assert risk.values == pytest.approx([p**2 / (1 + 30 * p**2) for p in (1, 2)], rel=1e-7)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        check(seed)
