"""For each model in models/, the NumPy script that an expert would write for that problem alone.

Each gives the maximum regret of the model's predictors, in the order of its verdict. Exact scripts zoom
in on the best point of a grid. Simulated ones take the largest estimate on the model's grid.
"""

import itertools

import numpy as np
from models.plugins import huber_location, interquartile_mean
from scipy import special, stats

DRAWS = 2000


def zoom(surface, *axes):
    """The maximum of surface(*axes), refined around the best grid point to about 1e-7."""
    bounds = [(axis[0], axis[-1]) for axis in axes]
    for _ in range(6):
        values = surface(*axes)
        at = np.unravel_index(values.argmax(), values.shape)
        axes = [
            np.clip(a[k] + (a[1] - a[0]) * np.linspace(-1, 1, 9), *b)
            for a, k, b in zip(axes, at, bounds, strict=True)
        ]
        axes = [np.linspace(axis[0], axis[-1], 9) for axis in axes]
    return values.max()


def binomial(n, p, k=None):
    k, p = np.arange(n + 1) if k is None else k, np.asarray(p)[..., None]
    choose = special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
    return np.exp(choose + special.xlogy(k, p) + special.xlog1py(n - k, -p))


def decision_regret(gain, chance):
    return np.where(gain > 0, gain * (1 - chance), -gain * chance)


def window(n, p):
    reach = 10 + 8 * np.sqrt(n * p * (1 - p))
    return np.arange(max(0, int(n * p - reach)), min(n, int(n * p + reach)) + 1)


def three_valued(n=1000):
    lows, highs = np.ogrid[: n + 1, : n + 1]
    mean = 1 + (highs - lows) / n
    median = (np.sign(2 * highs - n) - np.sign(2 * lows - n)) / 2 + 1
    log_factorial = special.gammaln(np.arange(n + 1) + 1)

    def regret(answer, low, high):
        if low + high > 1 + 1e-12:
            return 0
        i, j = window(n, low)[:, None], window(n, high)
        rest = n - i - j
        logs = special.xlogy(i, low) - log_factorial[i] + (special.xlogy(j, high) - log_factorial[j])
        logs += (
            rest * np.log(max(1 - low - high, 1e-300)) - log_factorial[np.maximum(rest, 0)] + log_factorial[n]
        )
        return (np.exp(np.where(rest >= 0, logs, -np.inf)) * (answer[i, j] - 1 + low - high) ** 2).sum()

    grid = np.linspace(0, 1, 21)
    surfaces = (np.vectorize(lambda a, b, d=d: regret(d, a, b)) for d in (mean, 0.9 * mean + 0.1 * median))
    return [zoom(lambda a, b, f=f: f(a[:, None], b), grid, grid) for f in surfaces]


def counts(n=400):
    values = np.arange(60)

    def regret(rates, row):
        weights = stats.poisson.pmf(values, rates[:, None])
        return (weights @ row**2 - (weights @ row) ** 2) / n + (weights @ row - rates) ** 2

    return [
        zoom(lambda r, row=row: regret(r, row), np.linspace(0.5, 6, 101))
        for row in (values, np.minimum(values, 9))
    ]


def unequal_blocks(n=8000):
    m = n // 8
    table = (np.sign(400 * np.arange(m + 1) - 50 * np.arange(n + 1)[:, None] - n) + 1) / 2
    grid = np.linspace(0, 1, 201)
    return [
        zoom(
            lambda p, q: decision_regret(q - 0.02 - p[:, None], binomial(n, p) @ table @ binomial(m, q).T),
            grid,
            grid,
        )
    ]


def five_designs():
    worst = []
    for n, m, w, cut, fee in itertools.product((20, 40), (20, 80), (0.6, 0.8), (0.3, 0.5), (0, 0.02)):
        table = w * np.arange(n + 1)[:, None] / n + (1 - w) * np.arange(m + 1) / m > cut + 1e-12

        def surface(p, gap, n=n, m=m, table=table, cost=cut + fee):
            chance = np.einsum(
                "pk,pgk->pg", binomial(n, p) @ table, binomial(m, np.clip(p[:, None] + gap, 0, 1))
            )
            return decision_regret(p[:, None] - cost, chance)

        worst.append(zoom(surface, np.linspace(0, 1, 101), np.linspace(-0.1, 0.1, 5)))
    return worst


def fifty_predictors(n=200):
    rng, cuts = np.random.default_rng(0), np.linspace(0.5, 5.4, 50)
    noise, wild = rng.standard_normal((DRAWS, n)), rng.random((DRAWS, n)) < 0.1
    samples = (np.where(wild, spread * noise, noise) for spread in np.linspace(1, 10, 10))
    risks = [[(np.clip(y, -c, c).mean(1) ** 2).mean() for c in cuts] for y in samples]
    return np.max(risks, 0) / (2 * special.ndtr(cuts) - 1) ** 2


def thousand_members(n=500):
    cuts, mean = np.linspace(0.0001, 0.1, 1000)[:, None], np.arange(n + 1) / n
    answers = np.where(np.abs(mean - 0.5) <= cuts + 1e-13, 0.5 + (mean - 0.5) * 10 * cuts, mean)
    grid = np.linspace(0, 1, 4001)
    weights = binomial(n, grid).T
    return (answers**2 @ weights - 2 * grid * (answers @ weights) + grid**2).max(1)


def twenty_unknowns(k=20):
    """The expert knows that the risk depends on the length of the mean alone."""
    noise, risks = np.random.default_rng(0).standard_normal((DRAWS, k)), []
    for length in np.linspace(0, 4, 21):
        theta = length * np.eye(k)[0]
        x = theta + noise
        risks.append(((x * np.maximum(0, 1 - (k - 2) / (x**2).sum(1, keepdims=True)) - theta) ** 2).mean())
    return [max(risks)]


def per_sample_plugin(n=40):
    rng = np.random.default_rng(0)
    return [
        max(
            np.mean([huber_location(y) ** 2 for y in rng.standard_t(df, (DRAWS, n))])
            for df in np.linspace(3, 30, 8)
        )
    ]


def batched_plugin(n=500):
    rng, shapes = np.random.default_rng(0), np.linspace(0.5, 5, 21)
    return [
        max(
            ((interquartile_mean(rng.standard_gamma(shape, (DRAWS, n))) - shape) ** 2).mean()
            for shape in shapes
        )
    ]


def custom_loss(n=300):
    count, ones = np.arange(n + 1)[:, None], np.arange(n + 1)
    answer = np.minimum((ones + 1) / (count + 2), 1)

    def surface(responses, means):
        errors = (3 * (answer - p) for p in means)
        by_count = [
            (stats.binom.pmf(ones, count, p) * (np.exp(e) - e - 1)).sum(1)
            for p, e in zip(means, errors, strict=True)
        ]
        return binomial(n, responses) @ np.transpose(by_count)

    return [zoom(surface, np.linspace(0.6, 1, 11), np.linspace(0, 1, 21))]


def tiny_sample(n=5):
    return [
        zoom(
            lambda p: (binomial(n, p) * np.abs(np.arange(n + 1) / n - p[:, None])).sum(1),
            np.linspace(0, 1, 201),
        )
    ]


def million_rows(n=1_000_000):
    """The expert knows that the rule is a threshold on the count, and that regret peaks beside 0.3."""
    mean = np.arange(n + 1) / n
    threshold = (mean - 1.645 * np.sqrt(mean * (1 - mean) / (n - 1)) > 0.3).argmax()
    near = 0.3 + np.linspace(-10, 10, 201) / np.sqrt(n)
    return [zoom(lambda p: decision_regret(p - 0.3, stats.binom.sf(threshold - 1, n, p)), near)]
