"""Poisson counts, LINEX and log losses are tabulated once for all states. The references are plain sums."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import sdtframe
from sdtframe.model.separable.exponential import exponential_guess
from sdtframe.risk import plan

NONRESPONSE = """
state response in [0.6, 1] grid 3
state p in [0, 1] grid 5
sample 180 {{ hidden seen ~ bernoulli(response); y ~ bernoulli(p) when seen }}
estimate p + {offset}
loss = {loss}
predictor laplace = {offset} + (sum(y) + 1) / (count(y) + 2)
"""
LOSSES = {
    "exp(3 * (answer - outcome)) - 3 * (answer - outcome) - 1": lambda e: np.exp(3 * e) - 3 * e - 1,
    "exp((outcome - answer) / 50) + (answer - outcome) / 50": lambda e: np.exp(-e / 50) + e / 50,
    "(exp(answer - outcome) + exp(outcome - answer)) / 2 + 2 * (answer - outcome)^2": lambda e: (
        np.cosh(e) + 2 * e**2
    ),
}


@pytest.mark.parametrize(("loss", "offset"), [*zip(LOSSES, (0, 0, 1000), strict=True)])
def test_an_exponential_loss_agrees_with_the_plain_sum(loss, offset):
    model = sdtframe.parse(NONRESPONSE.format(loss=loss, offset=offset))
    assert exponential_guess(model.first.task, model.first.reference)
    cube, seen, ones = sdtframe.evaluate(model), np.arange(181)[:, None], np.arange(181)
    answer = np.minimum((ones + 1) / (seen + 2), 1)
    expected = np.array(
        [
            (stats.binom.pmf(seen, 180, r) * stats.binom.pmf(ones, seen, p) * LOSSES[loss](answer - p)).sum()
            for r, p in zip(cube["response"].values, cube["p"].values, strict=True)
        ]
    )
    np.testing.assert_allclose(cube["risk"].values.ravel(), expected, rtol=1e-8)
    np.testing.assert_allclose(cube["regret"].values.ravel(), expected - LOSSES[loss](0), rtol=1e-6)
    assert sdtframe.reduce(cube)["evidence"].item() == "proved"


@pytest.mark.parametrize(
    "loss",
    [
        "exp(answer - outcome) - 2 * (answer - outcome)",  # the outcome is not the best answer
        "exp(answer) - answer * exp(outcome)",  # it is no function of the error
        "(answer - outcome)^2 * exp(answer - outcome)",
        "exp(answer - outcome) - (answer - outcome) - 0.1 * (answer - outcome)^2",
        "(1 + response) * (answer - outcome)^2",
    ],
)
def test_other_losses_are_left_as_written(loss):
    problem = sdtframe.parse(NONRESPONSE.format(loss=loss, offset=0)).first
    assert exponential_guess(problem.task, problem.reference) is None


def test_a_choice_between_two_large_counts_is_proved():
    text = """state a in [0, 150]; state b in [100, 150]; sample { x ~ poisson(a); y ~ poisson(b) }
    choose { first: welfare a; second: welfare b }; predictor larger = if x > y then first else second"""
    verdict = sdtframe.reduce(sdtframe.evaluate(sdtframe.parse(text)))
    # Ties go to the second, so the worst state has the first ahead, at the top of its range.
    worst = optimize.minimize_scalar(lambda b: -(150 - b) * stats.skellam.cdf(0, 150, b), bounds=(100, 150))
    assert verdict["evidence"].item() == "proved"
    assert verdict["value"].item() == pytest.approx(-worst.fun, rel=1e-8)


def test_an_answer_that_is_huge_on_improbable_counts_is_still_proved():
    text = "state a in [0.1, 2]; sample { x ~ poisson(a) }; estimate exp(a); predictor unbiased = 2^x"
    verdict = sdtframe.reduce(sdtframe.evaluate(sdtframe.parse(text)))
    assert verdict["evidence"].item() == "proved"
    assert verdict["value"].item() == pytest.approx(np.exp(6) - np.exp(4), rel=1e-9)


@pytest.mark.parametrize(
    "answer", ["(sum(y) + 0.5) / (count(y) + 1)", "(sum(y) + 0.5) / (count(y) + 1) * (sum(y) != 7)"]
)
def test_log_loss_agrees_with_the_plain_sum(answer):
    text = f"""state response in [0.6, 1] grid 3; state p in [0, 1] grid 5
    sample 60 {{ hidden seen ~ bernoulli(response); y ~ bernoulli(p) when seen }}
    population {{ y ~ bernoulli(p) }}; predict y; loss log; predictor r = {answer}"""
    cube, seen, ones = sdtframe.evaluate(sdtframe.parse(text)), np.arange(61)[:, None], np.arange(61)
    table = np.minimum((ones + 0.5) / (seen + 1), 0.999) * ((ones != 7) | ("7" not in answer))
    for r, p, found in zip(
        cube["response"].values, cube["p"].values, cube["regret"].values.ravel(), strict=True
    ):
        chances = stats.binom.pmf(seen, 60, r) * stats.binom.pmf(ones, seen, p)
        divergence = special.rel_entr(p, table) + special.rel_entr(1 - p, 1 - table)
        assert found == pytest.approx(chances[chances > 0] @ divergence[chances > 0], rel=1e-9)
    assert "7" in answer or sdtframe.reduce(cube)["evidence"].item() == "proved"


@pytest.mark.parametrize("loss", ["log", "brier", "misclassification"])
def test_a_loss_over_classes_agrees_with_the_plain_sum(loss):
    text = f"""state p[3] in simplex(); sample 30 {{ y ~ categorical(p) }}; predict y; loss {loss}
    predictor r = [sum(y == 0) + 1, sum(y == 1) + 0.5, sum(y == 2) + 0.5] / 32"""
    cube = sdtframe.evaluate(sdtframe.parse(text))
    counts = np.array([[a, b, 30 - a - b] for a in range(31) for b in range(31 - a)])
    answer, states = (counts + [1, 0.5, 0.5]) / 32, cube["p"].values[:, None]
    regrets = {
        "log": special.rel_entr(states, answer).sum(-1),
        "brier": ((states - answer) ** 2).sum(-1),
        "misclassification": states.max(-1) - (states * answer).sum(-1),
    }
    chances = np.exp(
        special.gammaln(31) + (special.xlogy(counts, states) - special.gammaln(counts + 1)).sum(-1)
    )
    np.testing.assert_allclose(cube["regret"].values.ravel(), (chances * regrets[loss]).sum(1), 1e-9, 1e-16)
    assert sdtframe.reduce(cube)["evidence"].item() == "proved"


@pytest.mark.parametrize(
    ("loss", "plain"),
    [
        ("(answer / outcome - 1)^2", lambda a, o: (a / o - 1) ** 2),
        ("(log(answer) - log(outcome))^2 * outcome", lambda a, o: np.log(a / o) ** 2 * o),
    ],
)
def test_a_written_square_agrees_with_the_plain_sum(loss, plain):
    text = f"""state p in [0.1, 0.9] grid 3; state q in [0.1, 0.9] grid 4; estimate p / q; loss = {loss}
    sample 150 {{ x ~ bernoulli(p) }}; sample 150 {{ y ~ bernoulli(q) }}; predictor r = (sum(x) + 0.5) / (sum(y) + 0.5)"""
    cube, k = sdtframe.evaluate(sdtframe.parse(text)), np.arange(151)
    expected = [
        stats.binom.pmf(k, 150, p) @ plain((k[:, None] + 0.5) / (k + 0.5), p / q) @ stats.binom.pmf(k, 150, q)
        for p, q in zip(cube["p"].values, cube["q"].values, strict=True)
    ]
    np.testing.assert_allclose(cube["regret"].values.ravel(), expected, rtol=1e-9)


def test_a_proof_that_is_asked_for_goes_on_where_the_table_is_too_steep(monkeypatch):
    monkeypatch.setattr(plan, "_QUICK_SECONDS", 0)
    text = """state p in [0.6, 0.9]; sample 40 { y ~ bernoulli(p) }; estimate 1 / p
    loss = (answer / outcome - 1)^2; predictor r = 40 / (sum(y) + 0.001)"""
    usual, asked = (
        sdtframe.reduce(sdtframe.evaluate(sdtframe.parse(text), prove=own)) for own in (False, True)
    )
    k = np.arange(41)
    assert (usual["evidence"].item(), asked["evidence"].item()) == ("found", "proved")
    assert asked["value"].item() == pytest.approx(
        stats.binom.pmf(k, 40, 0.6) @ (24 / (k + 0.001) - 1) ** 2, rel=1e-7
    )
