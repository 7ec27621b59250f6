"""Over random boxes, the enclosure of a risk holds what the engine computes at random states within them.

Each bundled function, distribution and loss that declares a rule has a model here.
"""

import numpy as np
import pytest

import sdtframe
from sdtframe.graph.parts import Parts
from sdtframe.numerics.enclosure.taylor import exponents
from sdtframe.optimise import search
from sdtframe.optimise.enclosed_goals import EnclosedGoals

STATES = "state a in [0.1, 0.9]; state b in [0.5, 3]; let v = [a, b, a * b]\n"
OF_NUMBERS = "abs sign sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan tanh logistic logit"
OF_NUMBERS += " normal_cdf normal_quantile lgamma"
EXPRESSIONS = [f"{name}(a * b / 3)" for name in OF_NUMBERS.split()]
EXPRESSIONS += [
    "floor(3 * a * b)",
    "ceil(3 * a - b)",
    "round(a + b)",
    "mod(b, a)",
    "clip(a * b, 0.4, 1)",
]
EXPRESSIONS += [
    f"{name}(v)"
    for name in ("sum", "mean", "var", "sd", "min", "max", "prod", "norm", "median", "argmax", "argmin")
]
EXPRESSIONS += [f"{name}(v)[1]" for name in ("sort", "reverse", "cumsum", "diff", "softmax")]
EXPRESSIONS += [
    "dot(v, v)",
    "trace(outer(v, v))",
    "a ^ b",
    "any(v > 1)",
]
EXPRESSIONS += [
    "hellinger(bernoulli(a), bernoulli(a * a))",
    "total_variation(binomial(3, a), binomial(3, b / 4))",
]
EXPRESSIONS += ["hellinger(normal(a, b), normal(0, 1))", "hellinger(beta(a, b), beta(2, 3))"]
DISCRETE = [
    "bernoulli(a)",
    "binomial(7, a)",
    "poisson(a * b)",
    "categorical([a / 2, b / 6, 1 - a / 2 - b / 6])",
]
DISCRETE += ["negative_binomial(b, 0.5 + a / 2)", "mixture([a, 1 - a], [binomial(2, b / 3), bernoulli(a)])"]
CONTINUOUS = ["normal(a, b)", "uniform(-a, b)", "exponential(b)", "lognormal(a, b / 4)", "weibull(b + 1, a)"]
CONTINUOUS += [
    "gamma(3, b)",
    "gamma(0.4, b)",
    "gamma(b, 1 + a)",
    "chi_square(4)",
    "beta(b, 1 + a)",
    "beta(2, 3)",
]
CONTINUOUS += ["student_t(b + 2)", "student_t(5)"]
EXPRESSIONS += [f"mean({law}) + var({law}) + cdf({law}, a + 0.1) + density({law}, 0.3)" for law in CONTINUOUS]
LOSSES = ["squared(weight = b)", "absolute", "pinball(b / 4)", "misclassification(b, 2)", "log", "brier"]
LOSSES += ["= exp(answer - outcome) - answer", "= abs(answer - outcome) > 0.3; criterion minimax"]
LOSSES += ["= log1p(exp(answer)) - outcome * answer", "= (answer / 1e5 - outcome)^2"]
BINARY = "sample 6 { y ~ bernoulli(a) }; population { y ~ bernoulli(a * b / 3) }; predict y"
MODELS = [
    *(
        f"choose {{ this: loss {text}; other: loss 1e3 }}; predictor r = this; criterion minimax"
        for text in EXPRESSIONS
    ),
    *(f"sample 2 {{ y ~ {law} }}; estimate b; predictor r = tanh(mean(y))" for law in DISCRETE),
    *(f"sample {{ y ~ {law} }}; estimate a; predictor r = tanh(y)" for law in CONTINUOUS),
    *(f"sample {{ y ~ {law} }}; estimate a; predictor r = y > 0.6" for law in CONTINUOUS),
    *(f"{BINARY}; loss {loss}; predictor r = (sum(y) + 1) / 8" for loss in LOSSES),
    *(
        f"sample {n} {{ y ~ categorical([a / 2, b / 6, 1 - a / 2 - b / 6]) }}; predict y; loss {loss};"
        f"predictor r = [sum(y == 0) + 1, sum(y == 1) + 1, sum(y == 2) + 1] / {n + 3}"
        for n, loss in ((4, "log"), (30, "log"), (30, "brier"), (30, "misclassification"))
    ),
    "sample 200 { y ~ bernoulli(a) }; estimate a / b; loss absolute; predictor r = mean(y)",
    "sample 200 { y ~ bernoulli(a) }; sample 90 { z ~ bernoulli(b / 3) }; estimate a * b; predictor r = mean(y) > mean(z)",
    "sample 300 { y ~ bernoulli(a) }; estimate a; loss = abs(answer - outcome) > b / 40; predictor r = mean(y); criterion minimax",
    "sample 30 { y ~ categorical([a / 2, b / 6, 1 - a / 2 - b / 6]) }; estimate a; predictor r = median(y)",
    "sample 7 { s ~ bernoulli(a); y ~ bernoulli(b / 3) when s; z ~ bernoulli(a * b / 3) when not s }; estimate a * b;"
    "predictor r = mean(y, default = 0.3) * max(z, default = 2)",
    "sample 5 { hidden s ~ bernoulli(a); y ~ bernoulli(if s then b / 3 else 0.2); z ~ categorical([a / 2, 0.5 - a / 2, 0.5]) when y };"
    "estimate a; predictor r = mean(y) * mean(z, default = 1)",
    "sample 9 { y ~ bernoulli(a) }; sample 8 { z ~ bernoulli(b / 3) }; sample 7 { w ~ bernoulli(a * b / 3) };"
    "estimate [a, b]; predictor r = [mean(y) > mean(z), median(w)]",
    "sample { x ~ normal(a * b, 0.5) }; estimate b; predictor r = if abs(x) > 1 then x else clip(x, 0, 0.4)^2",
    "sample { x[2] ~ mvnormal([a, b], [[1, 0.6], [0.6, 2]]) }; estimate a; predictor r = if x[0] + x[1] > 2 then max(x) else 0",
    "sample 20 { hidden s ~ normal(a * b, 1); y = s when s > 0 }; estimate a; predictor r = mean(y, default = 0)",
    "sample 20 { y ~ normal(a, b) }; estimate a; predictor r = mean(clip(y, -1, 1.5))",
    "sample 400 { y ~ poisson(a * b) }; estimate a; predictor r = mean(min(y, 3))",
    "sample 9 { y ~ normal(a, b) }; estimate a; predictor r = 0.7 * mean(y)",
    "sample 5 { y[2] ~ bernoulli(a) }; estimate [a, b]; loss weighted_quadratic([1, 3]); predictor r = mean(y)",
    "sample 5 { y ~ bernoulli(a) }; population { y ~ normal(a, b) }; predict y; loss absolute; predictor r = mean(y)",
]


class Reached(BaseException):
    """Carries the first proof's goals out of the run."""


@pytest.mark.parametrize("text", MODELS)
def test_the_enclosure_holds_the_risk(text, monkeypatch):
    def first_search(self, goals, effort, *rest, **options):
        raise Reached(EnclosedGoals(self.space, self.risk, goals, effort, self.grid.points[:1]))

    monkeypatch.setattr(search.Searcher, "search", first_search)
    with pytest.raises(Reached) as reached:
        sdtframe.evaluate(sdtframe.parse(STATES + text), workers=1, checkpoint=False)
    (goals,), rng, count = reached.value.args, np.random.default_rng(0), 6
    centre = rng.uniform([0.2, 0.8], [0.8, 2.7], (count, 2))
    radius = np.array([0.1, 0.3]) * np.geomspace(1, 1e-4, count)[:, None]
    shares = np.clip(rng.uniform(-1.3, 1.3, (4, count, 2)), -1, 1)
    with np.errstate(all="ignore"):
        parts = Parts.of(centre - radius, centre + radius, np.zeros(count, int))
        found = goals.enclose(parts.boxes(goals.variables, goals.free), np.full(count, 1e-4))[0]
        true = goals.values(np.zeros(4 * count, int), (centre + shares * radius).reshape(-1, 2))[0].reshape(
            4, -1
        )
    powers = exponents(found.model.monomials, found.model.count)[:, None, None, : len(goals.free)]
    fitted = ((shares[..., goals.free] ** powers).prod(-1) * found.model.terms[:, None]).sum(0)
    rounding = 1e-7 * np.abs(true) + 1e-10
    assert ((true >= found.low - rounding) & (true <= found.high + rounding)).all()
    assert (np.abs(true - fitted) <= found.model.slack + rounding).all()
    assert (found.high - found.low)[-1] < 0.05 * (1 + np.abs(true).max())
