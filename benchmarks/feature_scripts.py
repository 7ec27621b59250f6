"""For each model in features/, the script that an expert would write for that problem alone.

Each uses what the expert knows of its problem, such as where the worst state lies, and none proves its maximum.
It gives the figures that bench_features.py reads from our result, in the same order.
"""

import numpy as np
from expert_scripts import binomial, decision_regret, zoom
from scipy import ndimage, optimize, signal, special


def unit(n):
    """A grid on [0, 1] with several points to a standard error."""
    return np.linspace(0, 1, 1 + int(12 * np.sqrt(n)))


def costly_treatment(n):
    treats = 1.0 * (
        (np.arange(2 * n + 1) + 1) / (2 * n + 2) - (np.arange(n + 1)[:, None] + 1) / (n + 2) > 0.1003
    )

    def regret(p0, p1):
        return decision_regret(p1 - 0.1 - p0[:, None], binomial(n, p0) @ treats @ binomial(2 * n, p1).T)

    return [zoom(regret, unit(4 * n), unit(4 * n))]


def unequal_normal_trial(n):
    """Regret scales with sigma, so the largest is the worst."""
    df, se = 3 * n - 2, 1.6 * np.sqrt(1.5 / n)

    def worst(level):
        critical = special.stdtrit(df, 1 - level)
        found = optimize.minimize_scalar(lambda d: -d * special.nctdtr(df, d, critical), bounds=(0, 4))
        return -found.fun * se

    return [worst(0.025), worst(0.3)]


def pooled_counts(n):
    k = np.arange(int(2 * n + 9 * np.sqrt(2 * n)))
    y, z = k[:, None], k
    answer = np.where((y - z) ** 2 <= 2.7055 * (y + z), (y + z) / 2, y) / n

    def risk(here, there):
        a, b = (
            np.exp(k * np.log(n * r[:, None]) - n * r[:, None] - special.gammaln(k + 1))
            for r in (here, there)
        )
        return a @ answer**2 @ b.T - 2 * here[:, None] * (a @ answer @ b.T) + here[:, None] ** 2

    return [zoom(risk, *[0.2 + 1.8 * unit(n)] * 2)]


def agresti_coull(n):
    """Length is greatest at one half, and coverage is lowest just outside an end of some interval."""
    centre = (np.arange(n + 1) + 2) / (n + 4)
    half = 1.96 * np.sqrt(centre * (1 - centre) / (n + 4))
    low, high = centre - half, centre + half
    p = np.concatenate([low - 1e-12, high + 1e-12])
    p = p[(p > 0) & (p < 1)]
    first, last = np.searchsorted(high, p), np.searchsorted(low, p, "right") - 1
    coverage = special.bdtr(last, n, p) - np.where(first > 0, special.bdtr(first - 1, n, p), 0)
    return [binomial(n, 0.5) @ (2 * half), coverage.min()]


def non_inferiority(n):
    """Size falls with the critical value, so bisect among the statistic's values."""
    q = (np.arange(n + 1) + 1) / (n + 2)
    z = (q - q[:, None] + 0.1) / np.sqrt((q * (1 - q) + (q * (1 - q))[:, None]) / (n + 2))

    def highest(region, shift):
        def chance(p0):
            return ((binomial(n, p0) @ region) * binomial(n, np.clip(p0 + shift, 0, 1))).sum(1)

        return zoom(chance, max(0, -shift) + (1 - abs(shift)) * unit(n))

    values = np.unique(z[(z > 1) & (z < 3)].round(11)) + 1e-10
    low, high = 0, len(values) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if highest(1.0 * (z > values[middle]), -0.1) <= 0.05 else (middle + 1, high)
    return [highest(1.0 * (z <= values[low]), 2 / np.sqrt(n) - 0.1)]


def single_arm_size(gap):
    """Power rises with p, so the two boundaries are the only states to try."""
    n = np.arange(1, 2001)
    most = np.minimum(n, np.floor(0.5 + 0.3 * n + 1.645 * np.sqrt(0.21 * n)))
    misses = special.bdtr(most, n, 0.3 + gap)
    first = np.argmax((special.bdtrc(most, n, 0.3) <= 0.05) & (misses <= 0.1))
    return [n[first], misses[first]]


def paired_lead(n):
    lead = int(np.ceil(np.sqrt(n)))

    def regret(p0, p1):
        up, down = p1 * (1 - p0[:, None]), p0[:, None] * (1 - p1)
        going = np.zeros((2 * lead - 1, *up.shape))
        going[lead - 1], treats, pairs, stay = 1, 0, 0, 1 - up - down
        for _ in range(n):
            pairs, treats = pairs + going.sum(0), treats + going[-1] * up
            before, going = going, going * stay
            going[1:] += before[:-1] * up
            going[:-1] += before[1:] * down
        return decision_regret(p1 - p0[:, None], treats + going[lead:].sum(0)) + 0.05 * pairs / n**1.5

    return [zoom(regret, unit(n / 4), unit(n / 4))]


def futility(n):
    """Armitage's recursion, once under mu = 0; a likelihood ratio turns its densities into those of any mu."""
    sd, (nodes, weights) = 0.3 / np.sqrt(n), special.roots_legendre(int(12 * np.sqrt(n)))
    looks = [(np.zeros(1), np.ones(1))]
    for look in range(1, n):
        low, (before, mass) = 0.6 * look / n - 0.45, looks[-1]
        x = low + (0.6 - low) * (nodes + 1) / 2
        density = np.exp(-0.5 * ((x[:, None] - before) / sd) ** 2) @ mass / (sd * np.sqrt(2 * np.pi))
        looks.append((x, density * weights * (0.6 - low) / 2))

    def regret(mu):
        treats = taken = 0
        for look, (x, mass) in enumerate(looks):
            going = mass * np.exp(mu[:, None] * (x - mu[:, None] * look / n / 2) / 0.09)
            low = 0.3 if look == n - 1 else 0.6
            treats += (going * special.ndtr((x + mu[:, None] / n - low) / sd)).sum(1)
            taken += going.sum(1)
        return decision_regret(mu, treats) + 0.02 * taken / n

    return [zoom(regret, np.linspace(-1, 1, 21))]


def bounded_share(n):
    """The prior on a grid with the highest Bayes risk, which is concave; then its rule's maximum risk."""
    p = 0.1 + 0.5 * unit(n)
    chances = binomial(n, p)

    def risks(answer, chances=chances, p=p):
        return (chances * (answer - p[:, None]) ** 2).sum(1)

    def rule(prior):
        return (prior * p) @ chances / (prior @ chances + 1e-300)

    def loss(roots):
        prior = roots**2 / (roots @ roots)
        risk = 4 * n * risks(rule(prior))
        return -prior @ risk, -2 * roots * (risk - prior @ risk) / (roots @ roots)

    options = {"ftol": 1e-13, "gtol": 1e-9, "maxcor": 30}
    roots = optimize.minimize(loss, np.ones(len(p)), jac=True, method="L-BFGS-B", options=options).x
    answer = rule(roots**2 / (roots @ roots))
    return [zoom(lambda p: risks(answer, binomial(n, p), p), 0.1 + 0.5 * unit(16 * n))]


def best_choice(n):
    """A linear program over the chance of treating each sample. The worst states of each solution join it."""
    p = np.linspace(0, 1, 801)
    first, second, gain = binomial(n, p), binomial(2 * n, p), p - 0.15 - p[:, None]
    i, j = (own.ravel() for own in np.meshgrid(*[np.arange(0, 801, 100)] * 2))
    average = first.T @ gain @ second / gain.size  # a little of it breaks ties, or the rounds would not end
    while True:
        rows = -gain[i, j, None] * (first[i, :, None] * second[j, None]).reshape(len(i), -1)
        found = optimize.linprog(
            np.append(-0.01 * average.ravel(), 1),
            np.column_stack([rows, -np.ones(len(i))]),
            -np.maximum(gain[i, j], 0),
            bounds=(0, 1),
        )
        regret = decision_regret(gain, first @ found.x[:-1].reshape(n + 1, -1) @ second.T)
        if regret.max() <= found.x[-1] * (1 + 1e-4):
            return [regret.max()]
        peaks = np.nonzero((regret == ndimage.maximum_filter(regret, 3)) & (regret > found.x[-1]))
        i, j = np.append(i, peaks[0]), np.append(j, peaks[1])


def drifting_series(n):
    """All series at once, with as many draws as our final estimate has."""
    shocks = np.random.default_rng(0).standard_t(6, (4000, n))
    every = [signal.lfilter([1], [1, -memory], shocks) for memory in (0, 0.3, 0.6, 0.8)]
    return [max(np.mean(centre(y, 1) ** 2) for y in every) for centre in (np.mean, np.median)]


batched_series = drifting_series
