"""Maxima that a scan misses, and what a run claims of them. Each file's header has the right answer."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats

import sdtframe
from sdtframe.numerics.bound import Bound, CrossedBounds
from sdtframe.optimise import exact, prove

MODELS = Path(__file__).parent / "models"
SPIKE = "state p in [0, 1]; sample 5 { y ~ bernoulli(p) }; estimate bump(p); predictor zero = 0"


def bump(p):
    return np.exp(-(((p - 0.31379) / 1e-5) ** 2)) + p / 2


def verdict_of(text, plugins=(), **options):
    return sdtframe.reduce(sdtframe.evaluate(sdtframe.parse(text, plugins=plugins), **options))


def declared(**rules):
    def own(p):
        return bump(p)

    sdtframe.declare(own, **rules)
    return [sdtframe.Function(own, name="bump", ranks={})]


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.sdt")), ids=lambda path: path.stem)
def test_the_right_value_by_default(path):
    right = float(re.match(r"# Right: ([\d.]+)", path.read_text())[1])
    verdict = verdict_of(path.read_text())
    assert verdict.value.item() == pytest.approx(right, rel=2e-6)
    assert verdict.value_lower.item() <= verdict.value.item() <= verdict.value_upper.item()
    assert verdict.evidence.item() == "proved" or path.stem == "jumps_two_unknowns"


def test_a_declared_rule_finds_and_proves_a_spike():
    verdict = verdict_of(SPIKE, declared(enclosure=bump))
    assert verdict.evidence.item() == "proved" and verdict.certified.item()
    assert verdict.value.item() == pytest.approx((1 + 0.31379 / 2) ** 2, rel=1e-6)


def test_nothing_is_assumed_of_a_plugin_that_declares_nothing():
    verdict = verdict_of(SPIKE, declared())
    assert verdict.evidence.item() == "found" and not verdict.certified.item()
    assert verdict.value_upper.item() == np.inf
    with pytest.raises(sdtframe.SdtError, match=r"(?s):1:.*cannot be proved.*bump"):
        verdict_of(SPIKE, declared(), prove=True)


def test_a_rule_that_contradicts_the_values_is_an_error():
    with pytest.raises(CrossedBounds):
        verdict_of(SPIKE, declared(enclosure=lambda p: p / 4))


def pretest_risk(b, rho=0.8, c=1.96):
    """Of x₀ − ρ x₁ unless |x₁| > c: the part of x₀ that x₁ does not explain, and ρ times the error in x₁'s bias."""
    low, high = -c - b, c - b
    inside = stats.norm.cdf(high) - stats.norm.cdf(low)
    squares = 1 - inside + high * stats.norm.pdf(high) - low * stats.norm.pdf(low)
    return 1 - rho**2 + rho**2 * (b**2 * inside + squares)


def highest(function, low, high):
    best = (grid := np.linspace(low, high, 2001))[function(grid).argmax()]
    around = np.clip(best + np.array([-1, 1]) * (high - low) / 2000, low, high)
    return max(
        function(best),
        -optimize.minimize_scalar(lambda x: -function(x), bounds=around, options={"xatol": 1e-12}).fun,
    )


CLOSED_FORMS = {
    "state b in [-3, 3] grid 3; sample { x[2] ~ mvnormal([0, b], [[1, 0.8], [0.8, 1]]) }; estimate 0;"
    "predictor r = if abs(x[1]) > 1.96 then x[0] else x[0] - 0.8 * x[1]": lambda: highest(
        pretest_risk, -3, 3
    ),
    "state p in [0, 1]; sample { x ~ binomial(100000, p) }; choose { go: loss p; stop: loss 1e-4 };"
    "predictor r = if x > 10 then stop else go": lambda: highest(
        lambda p: (p - 1e-4) * stats.binom.cdf(10, 100000, p), 1e-4, 1e-3
    ),
    "state p in [0, 1]; sample 50 { y ~ bernoulli(p) }; estimate p; predictor r = 3 + mean(y); report variance;"
    'criterion minimax(measure = "variance")': lambda: 1 / 200,
    "state w[3] in simplex(); require sum(log(1 / 3 / w)) / 3 <= log(2) / 3 - log(1.25) * 2 / 3; estimate w[0]; loss absolute;"
    "predictor r = 1": lambda: 5 / 6,
    "state w[3] in chi_square(0.1); estimate w @ [0, 1, 2]; loss absolute; predictor r = 0": lambda: (
        1 + (0.1 * 2 / 3) ** 0.5
    ),
    "state p[4] in [0, 1]; require abs(p[0] - p[1]) <= 0.1 and max(p[2], p[3]) <= p[0]; estimate p[0] + p[2] + p[3] - 3 * p[1];"
    "loss absolute; predictor r = -5": lambda: 5.3,
}


@pytest.mark.parametrize("text", CLOSED_FORMS)
def test_a_closed_form_is_proved(text):
    verdict, right = verdict_of(text), CLOSED_FORMS[text]()
    assert verdict.evidence.item() == "proved"
    assert verdict.value_lower.item() <= right <= verdict.value_upper.item()


def test_bounds_hold_at_an_offset_of_many_standard_deviations():
    text = "state m in [1e6, 1000000.1]; sample 20 { y ~ normal(m, 0.01) }; estimate m; predictor r = mean(clip(y, 0, 2e6))"
    verdict = verdict_of(text)
    assert verdict.value_lower.item() <= 0.01**2 / 20 <= verdict.value_upper.item()


def test_a_family_with_a_total_of_its_own_is_not_taken_for_a_simplex():
    class Capped(sdtframe.Region):
        lower, upper, total = 0.0, 1.0, 0.5

        def project(self, points):
            return np.clip(points, 0, 1)

        def vertices(self, rng, count):
            return np.eye(2)

    family = sdtframe.StateFamily(lambda size: Capped(), "capped")
    verdict = verdict_of("state w[2] in capped(); estimate sum(w); predictor r = 0", [family])
    assert verdict.evidence.item() == "proved" and verdict.value.item() == 4


def test_counts_too_improbable_to_list_are_allowed_for_where_the_loss_is_vast():
    verdict = verdict_of(
        "state p in [0.7, 0.9]; sample { x ~ negative_binomial(3, p) }; estimate 0; predictor t = 1.8^x"
    )
    assert verdict.value_lower.item() <= (0.7 / (1 - 0.3 * 1.8**2)) ** 3 <= verdict.value_upper.item()


def test_of_many_dear_proofs_those_of_the_leaders_come_first(monkeypatch):
    monkeypatch.setattr(exact, "_LEADERS", 2)
    monkeypatch.setattr(exact, "_WORK_AFTER_LEADERS", 0)
    text = "state p in [0, 1]; sample 5 { y ~ bernoulli(p) }; estimate p; loss absolute"
    text += "; predictor r(c in {0.4, 0.3, 0.2, 0.1, 0}) = mean(y) + c"
    assert verdict_of(text).evidence.values.ravel().tolist() == ["found"] * 2 + ["proved"] * 3
    assert (verdict_of(text, prove=True).evidence == "proved").all()


def test_a_chance_that_rounding_hides_is_not_proved_to_be_zero():
    text = "state p in [0.9, 0.95]; sample 50 { y ~ bernoulli(p) }; choose { b: loss 1; a: loss 0 }"
    verdict = verdict_of(text + "; predictor t = if sum(y) < 20 then b else a")
    assert verdict.value_upper.item() >= stats.binom.cdf(19, 50, 0.9)


def test_a_plugin_predictor_needs_no_rule():
    plugins = [sdtframe.Predictor(lambda y: np.median(y), name="middle", order_invariant=True)]
    verdict = verdict_of(
        "state p in [0, 1]; sample 1 { y ~ bernoulli(p) }; estimate p; predictor m = middle(y)", plugins
    )
    assert verdict.evidence.item() == "proved" and verdict.value.item() == pytest.approx(0.25)


def test_a_proof_that_runs_out_leaves_a_true_bound_and_prove_goes_on(monkeypatch):
    monkeypatch.setitem(prove._AFFORDABLE_WORK, 1, 1e6)
    text = (MODELS / "quantile_hl_60.sdt").read_text()
    short, whole = (verdict_of(text, prove=flag, checkpoint=False) for flag in (False, True))
    assert (short.evidence.item(), whole.evidence.item()) == ("found", "proved")
    assert (
        short.value.item() <= whole.value_upper.item()
        and whole.value.item() <= short.value_upper.item() < np.inf
    )


def test_crossed_bounds_are_never_clamped():
    with pytest.raises(CrossedBounds):
        Bound(1.0, "found", 0.5, 0.9)
