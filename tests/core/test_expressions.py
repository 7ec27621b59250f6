import math

import numpy as np
import pytest
from scipy import integrate, stats

import sdtframe

VALUES = {
    "-2^2": -4,
    "2^-1 + 2**3^2": 512.5,
    "1 < 2 < 3": 1,
    "3 > 2 > 2": 0,
    "not 1 == 2 and (0 or 5)": 1,
    "8 / 4 / 2 - 1 - 1": -1,
    "0.1 + 0.2 == 0.3": 1,
    "0.3 - 0.2 - 0.1 > 0 or 0.3 - 0.2 - 0.1 < 0": 0,
    "1000000.1 - 1000000 - 0.1": 0,
    "1 + 1e-9 > 1": 1,
    "floor(100 * 0.29) + ceil(0.1 * 3 * 10)": 32,
    "sign(sum([0.1, 0.2, -0.3]))": 0,
    "sum([j^2 for j in 0..4])": 30,
    "[1, 2, 3][-1] + sum([1, 2, 3, 4][1:3])": 8,
    "([[1, 2], [3, 4]] @ [1, 1])[1] + [[1, 2], [3, 4]][0, 1]": 9,
    "solve([[2, 0], [0, 4]], [1, 1])[1]": 0.25,
    "var([1, 2, 4]) + quantile([1, 2, 4], 0.75)": 7 / 3 + 3,
    "min(3, 1, 2) + max([3, 1, 2])": 4,
    "round(2.5) + round(0.145, 2) + mod(0.3, 0.1)": 3.15,
    "linspace(0, 1, 11)[3] * 10": 3,
    'if "a" == "b" then 1 else 2': 2,
    "all([1, 1]) + any([0, 0]) + argmax([0.3, 0.1 + 0.2])": 1,
    "2 × 3 − 1 ≤ 5": 1,
    "mean(beta(2, 6)) + var(uniform(0, 6))": 3.25,
    "quantile(gamma(3, 2), 0.9)": stats.gamma(3, scale=0.5).ppf(0.9),
    "quantile(student_t(4), 0.01)": stats.t(4).ppf(0.01),
    "quantile(binomial(10, 0.3), 0.5) + median(poisson(4.2))": 7,
    "var(mixture([0.5, 0.5], [normal(-1, 1), normal(1, 1)]))": 2,
    "cdf(mixture([0.3, 0.7], [normal(0, 1), exponential(2)]), quantile(mixture([0.3, 0.7], [normal(0, 1), exponential(2)]), 0.8))": 0.8,
    "hellinger(bernoulli(0.3), bernoulli(0.1 + 0.2)) + hellinger(beta(2, 3), beta(2, 3))": 0,
    "hellinger(bernoulli(0), bernoulli(1))": 1,
    "hellinger(normal(0, 1), normal(1, 1))^2": 1 - math.exp(-1 / 8),
    "hellinger(exponential(1), exponential(4))^2": 0.2,
    "hellinger(beta(2, 3), beta(4, 1.5))^2": 1
    - integrate.quad(lambda x: math.sqrt(stats.beta.pdf(x, 2, 3) * stats.beta.pdf(x, 4, 1.5)), 0, 1)[0],
    "total_variation(normal(0, 1), normal(1, 1))": 2 * stats.norm.cdf(0.5) - 1,
    "total_variation(bernoulli(0.5), binomial(2, 0.5))": 0.25,
}


@pytest.mark.parametrize("expression", VALUES)
def test_value(expression):
    model = sdtframe.parse(f"estimate 0\npredictor rule = {expression}")
    assert model.first.rules[0].answer.value == pytest.approx(VALUES[expression], rel=1e-8, abs=0)


DISTRIBUTIONS = {
    "bernoulli(0.3)": stats.bernoulli(0.3),
    "binomial(12, 0.3)": stats.binom(12, 0.3),
    "categorical([0.2, 0.5, 0.3])": stats.rv_discrete(values=([0, 1, 2], [0.2, 0.5, 0.3])),
    "poisson(2.5)": stats.poisson(2.5),
    "uniform(-1, 2)": stats.uniform(-1, 3),
    "normal(1, 2)": stats.norm(1, 2),
    "beta(0.3, 2)": stats.beta(0.3, 2),
    "beta(0.02, 0.05)": stats.beta(0.02, 0.05),
    "gamma(0.7, 2)": stats.gamma(0.7, scale=0.5),
    "exponential(2)": stats.expon(scale=0.5),
    "lognormal(0.1, 0.5)": stats.lognorm(0.5, scale=math.exp(0.1)),
    "student_t(7)": stats.t(7),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distribution_against_scipy(name, cube_of):
    law = DISTRIBUTIONS[name]
    text = f"sample {{ x ~ {name} }}\nestimate mean({name})\npredictor one = x\nreport below = x <= 0.4\nreport spread = var({name})"
    exact = cube_of(text, method="exact")
    assert [exact[name].item() for name in ("risk", "spread", "below")] == pytest.approx(
        [law.var(), law.var(), law.cdf(0.4)], rel=1e-7
    )
    simulated = cube_of(text, method="simulate", draws=40_000)
    assert abs(simulated["risk"].item() - law.var()) <= 4 * simulated["risk_se"].item()
    assert abs(simulated["below"].item() - law.cdf(0.4)) <= 4 * simulated["below_se"].item()


def test_tabulated_draws_match_the_quantile_function():
    from sdtframe_distributions import Beta, Gamma, StudentT

    scores = np.random.default_rng(0).standard_normal(5000) * 2
    for law in (
        Beta(np.asarray(0.2), np.asarray(4.0)),
        Gamma(np.asarray(2.0), np.asarray(3.0)),
        StudentT(np.asarray(2.0)),
    ):
        with np.errstate(all="ignore"):
            assert law.transform(law.prepare(scores)) == pytest.approx(
                law.from_score(scores), rel=2e-3, abs=1e-6
            )
            assert law.transform(law.prepare(scores / 2)).mean() == pytest.approx(
                law.from_score(scores / 2).mean(), abs=3e-6
            )


MISSING = """
    sample 3 {{
      hidden s ~ bernoulli(0.5)
      y ~ bernoulli(0.25) when s
      z = 2 * y
    }}
    estimate 0
    predictor rule = 0
    report statistic = {}
"""


@pytest.mark.parametrize("method", ["exact", "simulate"])
@pytest.mark.parametrize(
    "statistic, expected",
    [
        ("count(z + 1)", 1.5),
        ("count(if observed(y) then y else 0)", 3),
        ("sum(observed(y) and y == 1)", 0.375),
        ("count(observed(y) and y == 1)", 3),
        ("if count(y) > 0 then mean(y) else 1", 0.875 * 0.25 + 0.125),
        ("count(y) > 0 and mean(y) > 2", 0),
        ("sum(log(y) when y > 0)", 0),
        ("sum(y when y == 1)", 0.375),
        ("(1e6 + count(y) / 10) - 1e6 == count(y) / 10", 1),
    ],
)
def test_missing_values(statistic, expected, method, cube_of):
    cube = cube_of(MISSING.format(statistic), method=method)
    assert abs(cube["statistic"].item() - expected) <= 4 * cube["statistic_se"].item() + 1e-12


@pytest.mark.parametrize("method", ["exact", "simulate"])
@pytest.mark.parametrize(
    "statistic", ["mean(y) > 0.5", "max(mean(y), 0)", "sum(y / y)", "if sd(y) > 1 then 0 else 1", "mean(y)^0"]
)
def test_nothing_hides_an_undefined_value(statistic, method, cube_of):
    with pytest.raises(sdtframe.PredictorFailure, match="sample: y = "):
        cube_of(MISSING.format(statistic), method=method)


@pytest.mark.parametrize(
    "statistic, expected",
    [
        ("y[0] * y[1]", 0.09),
        ("mean(y[1:] - y[:-1])", 0),
        ("y @ [1, 2, 3, 4]", 3),
        ("sort(y)[3]", 1 - 0.7**4),
        ("cumsum(y)[2]", 0.9),
    ],
)
def test_rows_by_position(statistic, expected, cube_of):
    cube = cube_of(
        f"sample 4 {{ y ~ bernoulli(0.3) }}\nestimate 0\npredictor rule = 0\nreport statistic = {statistic}"
    )
    assert abs(cube["statistic"].item() - expected) <= 4 * cube["statistic_se"].item() + 1e-12


@pytest.mark.parametrize("method", ["exact", "simulate"])
def test_random_index_and_vector_rows(method, cube_of):
    cube = cube_of(
        """
        state p[2] in {0.2, 0.7}
        sample 3 {
          g ~ categorical([0.25, 0.75])
          y[2] ~ bernoulli(p[g])
        }
        estimate 0.25 * p[0] + 0.75 * p[1]
        predictor rule = mean(y)[1]
        """,
        method=method,
    )
    mean = cube["p"].values @ [0.25, 0.75]
    assert (
        np.abs(cube["risk"].values[:, 0] - mean * (1 - mean) / 3) <= 4 * cube["risk_se"].values[:, 0] + 1e-12
    ).all()


CLEAN = 'const größe = 4\nstate θ in [0, 1]\ndesign n in {5, 10}\nsample n { y ~ bernoulli(θ) }\nestimate θ\npredictor a = mean(y)^2 * größe\npredictor b = 0.5\nrequire θ <= 0.9\ncriterion minimax_regret(against = "b")\n'
AS_TYPED = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "no last newline": str.rstrip,
    "comment at the end": lambda text: text + "# done",
    "indented": lambda text: "\n\n  " + text.replace("\n", "  \n  "),
    "trailing commas": lambda text: text.replace("1]", "1,]").replace("10}", "10,}").replace("(y)", "(y,)"),
    "continued lines": lambda text: text.replace(", ", ", # more\n  "),
    "brace on its own line": lambda text: text.replace("n { y", "n\n{\n y"),
    "decomposed accents": lambda text: text.replace("const größe", "const gro\u0308ße"),
    "typeset": lambda text: text.replace("<=", "≤").replace('"b"', "“b”").replace("^", "**"),
}


@pytest.mark.parametrize("style", AS_TYPED)
def test_files_as_people_type_them(style, tmp_path):
    (tmp_path / "m.sdt").write_bytes(AS_TYPED[style](CLEAN).encode())
    typed, clean = sdtframe.load(tmp_path / "m.sdt"), sdtframe.parse(CLEAN)
    assert typed.designs == clean.designs
    assert [rule.answer for rule in typed.first.rules] == [rule.answer for rule in clean.first.rules]
    assert typed.first.constraints == clean.first.constraints
    assert typed.first.criteria[0].arguments == {"against": "b"}


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_named(encoding, tmp_path):
    (tmp_path / "m.sdt").write_bytes("# Müller\n".encode(encoding))
    with pytest.raises(sdtframe.SdtError, match="Save the file as UTF-8"):
        sdtframe.load(tmp_path / "m.sdt")


def test_names_may_start_like_keywords_and_repeat_across_namespaces(verdict_of):
    verdict = verdict_of("""
        state beta in [0, 1]
        let order = beta
        const data = 3
        sample data { info ~ bernoulli(order) }
        estimate beta
        predictor oracle = mean(info)
        predictor midpoint = midpoint(info)
    """)
    assert verdict["value"].values == pytest.approx(1 / 12)
    assert verdict["best"].all()
