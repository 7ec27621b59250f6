"""Repeated samples, numbered actions and choices by covariate, against the same models written out."""

import numpy as np
import pytest
from scipy import stats

import sdtframe
from sdtframe.cli import main

ARMS = """
const sizes = [4, 2, 3]
state p[3] in {0.2, 0.7}
sample sizes[j] for j in 0..2 { y ~ bernoulli(p[j]); z ~ bernoulli(0.5) }
"""
WRITTEN = "state p[3] in {0.2, 0.7}\n" + "".join(
    f"sample {n} {{ y{j} ~ bernoulli(p[{j}]); z{j} ~ bernoulli(0.5) }}\n" for j, n in enumerate([4, 2, 3])
)
NUMBERED, NAMED = (
    "choose { arm[3]: welfare p }\n",
    "choose { a: welfare p[0]; b: welfare p[1]; c: welfare p[2] }\n",
)


def regret(text, **options):
    return sdtframe.evaluate(sdtframe.parse(text), **options)["regret"].values


@pytest.mark.parametrize(
    "short, long",
    [
        ("best(arm = mean(y))", "best(a = mean(y0), b = mean(y1), c = mean(y2))"),
        ("best(arm = sum(net))", "best(a = sum(y0 - z0), b = sum(y1 - z1), c = sum(y2 - z2))"),
        ("mix(arm = count(y) / 9)", "mix(a = 4 / 9, b = 2 / 9, c = 3 / 9)"),
        ("if max(mean(y[1:])) > mean(y[0]) then arm[-1] else arm[0]", "if max(mean(y1), mean(y2)) > mean(y0) then c else a"),
        ("arm[argmax(sum(y when z))]", "[argmax([sum(y0 when z0), sum(y1 when z1), sum(y2 when z2)]) == k for k in 0..2]"),
        ("if any(t_test(y, y[0], 0.3)) then arm[1] else arm[0]", "if t_test(y1, y0, 0.3) or t_test(y2, y0, 0.3) then b else a"),
        ("best(arm = mean(y > mean(sum(y)) / 2))", "best(a = mean(y0 > m), b = mean(y1 > m), c = mean(y2 > m))"),
        ("if pooled_mean(y[:2], z[2]) > 0.5 then arm[1] else arm[2]", "if sum(y0) + sum(y1) + sum(z2) > 4.5 then b else c"),
    ],
)  # fmt: skip
def test_same_as_written_out(short, long):
    assert regret(f"{ARMS}{NUMBERED}let net = y - z\npredictor r = {short}") == pytest.approx(
        regret(f"{WRITTEN}{NAMED}let m = (sum(y0) + sum(y1) + sum(y2)) / 6\npredictor r = {long}")
    )


def test_blocks_are_simulated_independently():
    text = (
        "sample for j in 0..2 { x ~ normal(0, 1) }\nsample 2 for j in 0..1 { y ~ normal(0, 1) }\nestimate 0\n"
    )
    value = regret(text + "predictor r = sum(x) + sum(sum(y))", method="simulate", draws=20_000)
    assert value.item() == pytest.approx(7, rel=0.05)


@pytest.mark.parametrize("method", ["exact", "simulate"])
@pytest.mark.parametrize(
    "covariate", ["x ~ bernoulli(0.3)", "hidden u ~ categorical([0.7, 0.2, 0.1]); x = u > 0"]
)
def test_choice_by_covariate(method, covariate):
    model = sdtframe.parse(f"""
        state q in {{0.4}}
        sample 3 {{ y ~ bernoulli(q) }}
        population {{ {covariate} }}
        choose given x {{ no: loss 0.5; yes: loss q + x }}
        predictor r = if sum(y) > new.x then yes else no
        report error
    """)
    cube = sdtframe.evaluate(model, method=method)
    wrong = np.array([0.7 * 0.6**3, 0.3 * stats.binom.sf(1, 3, 0.4)])
    for name, value in {
        "regret": wrong @ [0.1, 0.9],
        "risk": 0.43 + wrong @ [0.1, 0.9],
        "error": wrong.sum(),
    }.items():
        assert abs(cube[name].item() - value) <= 4 * cube[f"{name}_se"].item() + 1e-12


def test_choice_by_a_continuous_covariate():
    text = "population { x ~ uniform(0, 1) }\nchoose given x { no: loss 0.5; yes: loss x }\n"
    cube = sdtframe.evaluate(sdtframe.parse(text + "predictor r = if new.x < 0.2 then yes else no"))
    assert abs(cube["regret"].item() - 0.045) < 4 * cube["regret_se"].item() < 0.002
    assert abs(cube["risk"].item() - 0.42) < 4 * cube["risk_se"].item() < 0.003


@pytest.mark.parametrize(
    "text, message",
    [
        ("sample 3 for j in 1..3 { y ~ bernoulli(0.5) }", "numbered from 0"),
        ("sample 3 for j in 0..999 { y ~ bernoulli(0.5) }", "200 times at most"),
        (ARMS + "estimate 0\npredictor r = y + 1", "Pick one sample"),
        (ARMS + "estimate 0\npredictor r = mean(y[3])", "no position 3"),
        (ARMS + "estimate 0\npredictor r = mean(y[sum(y[0])])", "fixed in advance"),
        (ARMS + "estimate 0\npredictor r = mean(y[1:] - y)", "2 samples cannot be paired with 3"),
        (ARMS + "choose { arm: welfare p; other: loss 0 }", r"write arm\[3\]"),
        (ARMS + "choose { arm[2]: welfare p }", "needs a vector of 2"),
        (ARMS + NUMBERED + "predictor r = best(arm = mean(y[1:]))", "needs a vector of 3"),
        (ARMS + NUMBERED + "predictor r = arm", "several actions"),
        (ARMS + NUMBERED + "predictor r = arm[sum(y[0])]", "fails on a sample"),
        (ARMS + "choose given y { a: loss 0; b: loss 1 }", "choose needs a population"),
        ("sample 3 for j in 0..1 { hidden y ~ bernoulli(0.5) }\nestimate 0\npredictor r = sum(mean(y))", "cannot use the hidden"),
    ],
)  # fmt: skip
def test_mistakes(text, message):
    with pytest.raises(sdtframe.SdtError, match=message):
        regret(text)


BY_GROUP = """
state p[2] in [0, 1]
sample 1 + 2 * g for g in 0..1 { y ~ bernoulli(p[g]) }
population { x ~ bernoulli(0.3) }
choose given x { no: welfare 0.5; yes: welfare p[x] }
predictor timid = if mean(y)[new.x] == 1 then yes else no
"""


def test_solving_and_applying_a_choice_by_covariate(tmp_path, capsys):
    """Each group is a problem of its own, which the majority of its 1 or 3 rows solves."""
    (model := tmp_path / "model.sdt").write_text(BY_GROUP)
    (rows := tmp_path / "rows.csv").write_text("y0,y1\n1,0\n,1\n,1\n")
    p = np.linspace(0, 0.5, 5001)
    lowest = 0.7 / 16 + 0.3 * ((0.5 - p) * stats.binom.sf(1, 3, p)).max()
    assert not main(["solve", str(model)])
    assert f"best possible: {lowest:.8f}"[:21] in capsys.readouterr().out
    assert not main(["apply", str(model), str(rows), "--format", "csv"])
    assert [line.split(",")[2] for line in capsys.readouterr().out.splitlines()[1:3]] == ["yes", "no"]
