"""Random small models: the exact engine against a plain loop over every sample, and simulation against both."""

import itertools
import statistics

import numpy as np
import pytest

import sdtframe


def seen(rows):
    return [y for _, y in rows if y is not None]


def mean(values, default):
    return sum(values) / len(values) if values else default


# Each statistic as it is typed in a model, and as plain Python on rows of (x, y).
STATISTICS = {
    "mean(y{k}, default = 0.3)": lambda rows: mean(seen(rows), 0.3),
    "median(y{k}, default = 1)": lambda rows: statistics.median(seen(rows) or [1]),
    "var(y{k}, default = 0)": lambda rows: statistics.variance(seen(rows)) if len(seen(rows)) > 1 else 0,
    "max(y{k}, default = -1) * mean(x{k})": lambda rows: (
        max(seen(rows), default=-1) * mean([x for x, _ in rows], 0)
    ),
    "mean(y{k} when x{k} == 1, default = 0.5)": lambda rows: mean(seen([r for r in rows if r[0]]), 0.5),
    "sum(y{k}^2 - x{k}) / (count(y{k}) + 1)": lambda rows: (
        sum(y * y - x for x, y in rows if y is not None) / (len(seen(rows)) + 1)
    ),
    "quantile(y{k}, 0.3, default = 0)": lambda rows: np.quantile(seen(rows) or [0], 0.3),
    "mean(if observed(y{k}) then y{k} else x{k})": lambda rows: mean(
        [x if y is None else y for x, y in rows], 0
    ),
    "midpoint(y{k}, bounds = [0, 2])": lambda rows: mean([1 if y is None else y for _, y in rows], 0),
}
OUTCOMES = {
    "bernoulli(if x{k} then p else q)": lambda x, p, q: [1 - (p if x else q), p if x else q],
    "binomial(2, p)": lambda x, p, q: [(1 - p) ** 2, 2 * p * (1 - p), p * p],
    "categorical([p * q, 1 - p, p - p * q])": lambda x, p, q: [p * q, 1 - p, p - p * q],
}
RESPONSES = {"1": lambda x, q: 1, "0.7": lambda x, q: 0.7, "(q + x{k}) / 2": lambda x, q: (q + x) / 2}
# The task, the answer made of the statistic T, and (risk, regret) for an answer t.
TASKS = [
    ("estimate p - q", "T", lambda t, p, q: [(t - p + q) ** 2] * 2),
    ("estimate p\nloss absolute", "T", lambda t, p, q: [abs(t - p)] * 2),
    (
        "population { y ~ binomial(2, q) }\npredict y",
        "T",
        lambda t, p, q: [(t - 2 * q) ** 2 + 2 * q * (1 - q), (t - 2 * q) ** 2],
    ),
    (
        "population { y ~ bernoulli(p) }\npredict y\nloss misclassification",
        "T > 0.41",
        lambda t, p, q: [(loss := 1 - p if t > 0.41 else p), loss - min(p, 1 - p)],
    ),
    (
        "choose {\n a: loss p\n b: welfare -q\n}",
        "if T > 0.61 then a else mix(a = 0.25, b = 0.75)",
        lambda t, p, q: [(loss := p if t > 0.61 else p / 4 + 3 * q / 4), loss - min(p, q)],
    ),
]


def row_law(outcome, response, p, q):
    law = {}
    for x, weight in ((0, 0.6), (1, 0.4)):
        answers = RESPONSES[response](x, q)
        law[x, None] = weight * (1 - answers)
        law |= {(x, y): weight * answers * chance for y, chance in enumerate(OUTCOMES[outcome](x, p, q))}
    return {row: chance for row, chance in law.items() if chance > 0}


@pytest.mark.parametrize("seed", range(30))
def test_engines_agree_with_brute_force(seed):
    rng = np.random.default_rng(seed)

    def pick(options):
        return list(options)[rng.integers(len(options))]

    sizes = [[1], [3], [4], [2, 1], [1, 2]][seed // 5 % 5]
    blocks = [(size, pick(OUTCOMES), pick(RESPONSES), pick(STATISTICS)) for size in sizes]
    task, answer, losses = TASKS[seed % 5]
    text = f"state p in {{0, {rng.random():.3f}, 1}}\nstate q in {{{rng.random():.3f}, 1}}\n"
    for k, (size, outcome, response, _) in enumerate(blocks):
        lines = (
            f"x{{k}} ~ bernoulli(0.4)\nhidden s{{k}} ~ bernoulli({response})\ny{{k}} ~ {outcome} when s{{k}}"
        )
        text += f"sample {size} {{\n{lines.format(k=k)}\n}}\n"
    statistic = " - ".join(f"({block[3].format(k=k)})" for k, block in enumerate(blocks))
    model = sdtframe.parse(f"{text}{task}\npredictor rule = {answer.replace('T', f'({statistic})')}")
    exact = sdtframe.evaluate(model, method="exact")
    simulated = sdtframe.evaluate(model, method="simulate", draws=4000, seed=seed)

    for state in exact["state"]:
        cell = exact.sel(state=state).squeeze()
        p, q = cell["p"].item(), cell["q"].item()
        samples = []
        for size, outcome, response, name in blocks:
            law = row_law(outcome, response, p, q)
            every = itertools.product(law, repeat=size)
            samples.append([(STATISTICS[name](rows), np.prod([law[row] for row in rows])) for rows in every])
        expected = np.zeros(2)
        for (first, weight), *others in itertools.product(*samples):
            weight *= np.prod([other[1] for other in others])
            expected += weight * np.array(losses(first - sum(other[0] for other in others), p, q))
        assert [cell["risk"].item(), cell["regret"].item()] == pytest.approx(expected, rel=1e-10, abs=1e-13)
        noisy = simulated.sel(state=state).squeeze()
        assert abs(noisy["regret"].item() - expected[1]) <= 5 * noisy["regret_se"].item() + 1e-3


@pytest.mark.parametrize("seed", range(6))
def test_tiled_tables_agree_with_dense_ones(seed, cube_of):
    """Large enough for several tiles, dropped tails and the factorised product; the states include both ends."""
    from scipy.stats import binom

    rng = np.random.default_rng(seed)
    n, m = int(rng.integers(150, 400)), int(rng.integers(1, 4)) * (seed % 2)
    cube = cube_of(f"""
        state r in {{0, 1e-9, {rng.random()}, 0.99999, 1}}
        state p in {{0, 1e-7, {rng.random()}, 0.9999999, 1}}
        sample {n} {{
          hidden s ~ bernoulli(r)
          y ~ bernoulli(p) when s
        }}
        sample {m} {{ z ~ bernoulli(p) }}
        estimate p
        predictor rule = sin(sum(y)) / 20 + (sum(y) + sum(z)) / (count(y) + {m} + 1)
    """)
    count, ones, extra = np.ogrid[: n + 1, : n + 1, : m + 1]
    answer = np.sin(ones) / 20 + (ones + extra) / (count + m + 1)
    for r, p, regret in zip(cube["r"].values, cube["p"].values, cube["regret"].values[:, 0], strict=True):
        weights = binom.pmf(count, n, r) * binom.pmf(ones, count, p) * binom.pmf(extra, m, p)
        assert regret == pytest.approx((weights * (answer - p) ** 2).sum(), rel=1e-7, abs=1e-14)


@pytest.mark.parametrize("seed", range(8))
def test_search_is_never_beaten_by_a_fine_grid(seed, value_of):
    from scipy.stats import binom

    rng = np.random.default_rng(seed)
    n, m = (int(size) for size in rng.integers(3, 60, 2))
    margin, cost, radius = (
        round(x, 3) for x in (rng.uniform(-0.2, 0.2), rng.uniform(0, 0.1), rng.uniform(0.2, 0.7))
    )
    found = value_of(f"""
        state p in [0, 1]
        state q in [0, 1]
        require (p - 0.4)^2 + (q - 0.5)^2 <= {radius}^2
        sample {n} {{ a ~ bernoulli(p) }}
        sample {m} {{ b ~ bernoulli(q) }}
        choose {{ old: welfare p; new: welfare q - {cost} }}
        predictor rule = if mean(b) - mean(a) > {margin} + 0.000001 then new else old
    """)
    grid = np.linspace(0, 1, 1501)
    picks_new = np.arange(m + 1) / m - np.arange(n + 1)[:, None] / n > margin + 1e-6
    chance = (
        binom.pmf(np.arange(n + 1), n, grid[:, None])
        @ picks_new
        @ binom.pmf(np.arange(m + 1), m, grid[:, None]).T
    )
    gain = grid - cost - grid[:, None]
    regret = np.where(gain > 0, gain * (1 - chance), -gain * chance)
    finest = regret[(grid[:, None] - 0.4) ** 2 + (grid - 0.5) ** 2 <= radius**2].max()
    assert finest * (1 - 1e-9) <= found <= finest * 1.003
