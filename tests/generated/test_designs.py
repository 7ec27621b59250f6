"""Random two-stage designs under random constraints, against binomial sums on a fine grid."""

import itertools

import numpy as np
import pytest
from scipy.stats import binom

import sdtframe
from sdtframe.study import design

P = np.linspace(0, 1, 201)


def reference(n1, n2, low, high, strict):
    """The chance of going, and the rows expected, at each of P."""
    first, second = np.arange(n1 + 1)[:, None], np.arange(n2 + 1)
    goes_on = first > low
    go = goes_on & ((first + second > high) if strict else (first + second >= high))
    one, two = binom.pmf(first.T, n1, P[:, None]), binom.pmf(second, n2, P[:, None])
    return np.einsum("pi,ij,pj->p", one, go * 1.0, two), n1 + n2 * one @ goes_on[:, 0]


@pytest.mark.parametrize("seed", range(4))
def test_the_best_design_and_who_is_eligible(seed, monkeypatch):
    monkeypatch.setattr(design, "_FEW", 1)  # so that most are left at a first look
    monkeypatch.setattr(design, "LEADERS", 2)
    rng = np.random.default_rng(seed)
    poor, good = rng.choice([0.1, 0.2, 0.3]), rng.choice([0.6, 0.7, 0.8])
    strict = seed % 2
    kept = np.interp([poor, good], P, reference(4, 5, rng.integers(2), rng.integers(2, 5), strict)[0])
    size, power = kept + rng.uniform(0.01, 0.1, 2) * [1, -1]
    condition, meets = [(f"p == {poor}", np.isclose(P, poor)), (f"p <= {good}", good + 1e-9 >= P)][seed // 2]
    model = sdtframe.parse(f"""
        design n1 in 2..4; design low in 0..2; design n2 in {{3, 5}}; design high in 1..5
        require low < n1 and low <= high
        state p in [0, 1]
        sample n1 {{ a ~ bernoulli(p) }}; sample n2 {{ b ~ bernoulli(p) }}
        choose {{ halt: loss p; go: loss 0.5 }}
        predictor rule = if sum(a) > low and sum(a) + sum(b) {">" if strict else ">="} high then go else halt
        report goes = answer[1]; report rows = n1 + n2 * (sum(a) > low)
        subject to goes <= {size} where p <= {poor}
        subject to goes >= {power} where not (p < {good})
        criterion minimax(measure = "rows", where = {condition})
    """)
    table = sdtframe.best_design(model, workers=1).set_index(["n1", "low", "n2", "high"])
    eligible = {}
    for n1, low, n2, high in itertools.product(range(2, 5), range(3), (3, 5), range(1, 6)):
        if not (low < n1 and low <= high):
            assert (n1, low, n2, high) not in table.index
            continue
        row, (goes, rows) = table.loc[n1, low, n2, high], reference(n1, n2, low, high, strict)
        worst = goes[poor + 1e-9 >= P].max(), goes[good - 1e-9 <= P].min()
        assert row["eligible"] == (worst[0] <= size and worst[1] >= power)
        if row["eligible"]:
            eligible[n1, low, n2, high] = rows[meets].max()
            found = row[["value", "worst_goes", "worst_goes_2"]].tolist()
            assert found == pytest.approx([rows[meets].max(), *worst], rel=1e-8)
        else:
            assert row["worst_goes"] > size or row["worst_goes_2"] < power
    lowest = min(eligible.values())
    assert {*table.index[table["best"]]} == {key for key, value in eligible.items() if value < lowest + 1e-9}
