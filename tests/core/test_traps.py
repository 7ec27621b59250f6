"""Ordinary models on which a straightforward implementation is wrong. Each file's header has the right answer."""

from pathlib import Path

import numpy as np
import pytest

import sdtframe

TRAPS = Path(__file__).parent / "traps"


def one_row(y, rng):
    return rng.choice(y)


def run(name, overrides=None, **options):
    plugins = [sdtframe.Predictor(one_row, order_invariant=True)]
    return sdtframe.evaluate(sdtframe.load(TRAPS / f"{name}.sdt", overrides, plugins), **options)


EXACT = {
    "bayes_band": [0.000466770474],
    "bayes_prior": [0.000975467005],
    "cancellation": [1],
    "const_in_design": [0.00862068966],
    "empty_sample": [0.25, 0.0625, 0.25, 1 / (4 * (1 + 2**0.5) ** 2)],
    "equality_curve": [0.00865579232],
    "impossible_sample": [0.025],
    "island": [0.0249936],
    "narrow_peak": [0.000189135198],
    "narrow_second_peak": [2.5e-05, 6.37520995e-05],
    "open_supremum": [0.9453125],
    "tolerance_at_zero": [0.0483328768, 0.0483328768, 0.0388117768],
    "tuned_step": [0.0302842261],
}
SIMULATED = {
    "count_explosion": [0.0825],
    "heavy_lognormal": [26781.9274],
    "high_dimension": [0.2625],
    "random_plugin": [0.25],
    "rare_event": [0.999999091, 0.1372],
    "row_order": [0.01875],
}


@pytest.mark.parametrize("name", EXACT)
def test_exact(name):
    verdict = sdtframe.reduce(run(name))
    assert verdict["value"].values.ravel() == pytest.approx(EXACT[name], rel=1e-7)
    assert (verdict["se"] == 0).all()


@pytest.mark.parametrize("method", ["auto", "simulate"])
@pytest.mark.parametrize("name", SIMULATED)
def test_simulated(name, method):
    verdict = sdtframe.reduce(run(name, method=method))
    value, se = verdict["value"].values.ravel(), verdict["se"].values.ravel()
    assert ((se > 0) == (verdict["method"].values.ravel() == "simulated")).all()
    assert (np.abs(value - SIMULATED[name]) < np.where(se > 0, 3.5 * se, 1e-7 * value)).all()
    assert (se < 0.05 * value).all()
    assert verdict["trusted"].all()


def test_what_follows_from_a_constant_follows_its_override():
    cube = run("const_in_design", {"total": 200})
    assert cube["n"].values.tolist() == [200]
    assert sdtframe.reduce(cube)["value"].item() == pytest.approx(0.00431034483)


def test_cancellation_spares_every_state():
    assert run("cancellation")["risk"].values == pytest.approx(1, rel=1e-7)


def test_exact_refuses_too_many_count_vectors():
    with pytest.raises(sdtframe.SdtError, match=r"4\.26e\+12 distinct samples"):
        text = (TRAPS / "count_explosion.sdt").read_text().replace("mean(y)", "mean(y) + sd(y) * median(y)")
        sdtframe.evaluate(sdtframe.parse(text), method="exact")


def test_infinite_risk_names_no_winner():
    assert sdtframe.reduce(run("infinite_risk"))["value"].item() == np.inf
    verdict = sdtframe.reduce(run("infinite_risk", method="simulate"))
    assert not verdict["trusted"].any()
    assert not verdict["best"].any()
    assert "cannot be trusted" in sdtframe.format_verdicts([verdict])


@pytest.mark.parametrize("method", ["auto", "simulate"])
@pytest.mark.parametrize("n", [10, 100, 5000, 100_000_000])
def test_failure_in_a_dropped_tail(n, method):
    with pytest.raises(sdtframe.PredictorFailure, match="odds") as caught:
        run("tail_drop_infinite", {"n": n}, method=method)
    assert f"{n} rows of 1" in str(caught.value) or caught.value.sample["y"].tolist() == [1] * n


@pytest.mark.parametrize("name", ["heavy_lognormal", "rare_event"])
def test_errors_cover_heavy_tails(name):
    verdicts = [
        sdtframe.reduce(run(name, seed=seed, method="simulate")).isel(predictor=0) for seed in range(20)
    ]
    assert sum(abs(v["value"].item() - SIMULATED[name][0]) < 2 * v["se"].item() for v in verdicts) >= 17


def test_prior_with_infinite_density():
    text = (TRAPS / "bayes_prior.sdt").read_text().replace("~ beta(2, 200)", "~ beta(0.5, 0.5)")
    assert sdtframe.reduce(sdtframe.evaluate(sdtframe.parse(text)))["value"].item() == pytest.approx(
        0.0125, rel=1e-7
    )
