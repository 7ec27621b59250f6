"""Maxima that a scan misses, and what a run claims of them. Each file's header has the right answer."""

import re
from pathlib import Path

import numpy as np
import pytest

import sdtframe
from sdtframe.numerics.bound import Bound, CrossedBounds
from sdtframe.optimise import prove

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
