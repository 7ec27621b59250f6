"""The risk of a random model by plain sums over all samples. Nothing here uses sdtframe."""

import itertools
from types import SimpleNamespace

import numpy as np
from scipy import special, stats

FUNCTIONS = {
    "abs": np.abs, "max": np.maximum, "min": np.minimum, "clip": np.clip, "sign": np.sign,
    "exp": np.exp, "log": np.log, "logistic": special.expit,
}  # fmt: skip


def formula(text, names):
    return eval(text, FUNCTIONS, names)


def _names(model, states):
    names = {"u": states.T[..., None]} | {f"u{k}": column[:, None] for k, column in enumerate(states.T)}
    for name, text in model.lets.items():
        names[name] = formula(text, names)
    return names


def feasible(model, states, where="", slack=0.0):
    names = _names(model, states)

    def holds(text):
        left, right = text.split("<=") if "<=" in text else text.split(">=")[::-1]
        return (formula(f"{left.strip()} - ({right})", names) <= slack)[:, 0]

    met = np.any([*map(holds, model.either), np.full(len(states), not model.either)], 0)
    if model.simplex:
        met &= (states >= -slack).all(1) & (np.abs(states.sum(1) - 1) < 1e-9)
    return met & holds(where) if where else met


def grid(model, total, where=""):
    points = int(total ** (1 / (len(model.ranges) - model.simplex)))
    axes = [own if isinstance(own, list) else np.linspace(*own, points) for own in model.ranges.values()]
    states = np.array(list(itertools.product(*axes[: len(axes) - model.simplex])))
    if model.simplex:
        states = np.column_stack([states, 1 - states.sum(1)])
    return states[feasible(model, states, where)]


def around(model, states, radius, count, rng):
    """`count` pairs of opposite states near each, within the ranges but not always feasible."""
    low, high = np.array([(own[0], own[-1]) for own in model.ranges.values()]).T
    moves = radius * (high - low) * [isinstance(own, tuple) for own in model.ranges.values()]
    moves = moves * rng.normal(size=(count, *states.shape))
    near = np.clip(states + np.vstack([moves, -moves]), low, high).reshape(-1, len(low))
    return near / near.sum(1, keepdims=True) if model.simplex else near


def _samples(model, names, nodes):
    """Puts every sample among the names, and gives their probabilities."""
    if model.three:
        n, first, second, *statistics = model.three
        i, j = np.array([(i, j) for i in range(n + 1) for j in range(n + 1 - i)]).T
        names["m0"], names["m1"] = (formula(text, {"i": i, "j": j}) for text in statistics)
        a, b = formula(first, names), formula(second, names)
        return special.comb(n, i) * special.comb(n - i, j) * a**i * b**j * np.abs(1 - a - b) ** (n - i - j)
    if not model.is_discrete:
        ((law, _, _),) = model.blocks.values()
        scores, own = np.linspace(-10, 10, nodes), law(names["s0"])
        tails = special.ndtr(-np.abs(scores))
        half = nodes // 2
        names["m0"] = np.hstack([own.ppf(tails[:half]), own.isf(tails[half:])])
        return np.exp(-(scores**2) / 2) / np.exp(-(scores**2) / 2).sum()
    weights, mesh = 1.0, np.meshgrid(*(values for _, values, _ in model.blocks.values()))
    for (k, (law, values, divisor)), counts in zip(model.blocks.items(), mesh, strict=True):
        names[f"m{k}"] = counts.ravel() / divisor
        weights = weights * law(np.clip(names[f"s{k}"], 0, 1)).pmf(values)[:, counts.ravel()]
    return weights


def _normal_outcome(model, answer, mean):
    """The losses that are named are a square, or two straight lines."""
    over, under, far = (formula(model.loss, {"answer": a, "outcome": 0.0}) for a in (1.0, -1.0, 2.0))
    if far > 3 * over:
        return (answer - mean) ** 2 + model.spread**2, model.spread**2
    z, best = (answer - mean) / model.spread, special.ndtri(under / (over + under))
    loss = (over + under) * (z * special.ndtr(z) + stats.norm.pdf(z)) - under * z
    return model.spread * loss, model.spread * (over + under) * stats.norm.pdf(best)


def _binary_outcome(model, answer, mean):
    def expected(a):
        zero, one = (formula(model.loss, {"answer": a, "outcome": y}) for y in (0, 1))
        return (1 - mean) * zero + mean * one

    best = 0.5 + 0 * mean
    for radius in (0.5, 1e-2, 2e-4, 4e-6, 1e-7):
        tried = best + np.linspace(-radius, radius, 201)
        best = np.take_along_axis(tried, expected(tried).argmin(1)[:, None], 1)
    return expected(answer), expected(best)


def _losses(model, names, rule):
    """Of each sample, and the benchmark's."""
    if model.members:
        judge, loss, lowest = _normal_outcome if model.spread else _binary_outcome, 0, 0
        for share, x, mean in model.members:
            own = judge(model, formula(rule, names | {"new": SimpleNamespace(x=x)}), formula(mean, names))
            loss, lowest = loss + formula(share, names) * own[0], lowest + formula(share, names) * own[1]
        return loss, lowest
    answer = formula(rule, names)
    if model.actions:
        wait, act = (formula(text, names) for text in model.actions)
        return answer * act + (1 - answer) * wait, np.minimum(wait, act)
    if model.half_width:
        return 2 * formula(model.half_width, names), 0
    return formula(model.loss, {"answer": answer, "outcome": formula(model.target, names)}), 0


def _best_weight(model, names, weights):
    """The oracle's risk is convex in it."""
    low, high = 0 * names["t0"], 1 + 0 * names["t0"]
    for _ in range(45):
        inner = [(2 * low + high) / 3, (low + 2 * high) / 3]
        left, right = ((_losses(model, names | {"w": w}, model.oracle)[0] * weights).sum(1) for w in inner)
        low, high = np.where((left < right)[:, None], [low, inner[1]], [inner[0], high])
    return (low + high) / 2


def measured(model, rule, measure, states, nodes=801, w=None):
    """In each state, and how far that may be off."""
    names = _names(model, states) | {"w": w}
    weights = _samples(model, names, nodes)
    if rule == "wise":
        names["w"] = _best_weight(model, names, weights)
    rule = model.predictors.get(rule, model.oracle)
    if measure == "coverage":
        values = formula(f"abs({rule} - {model.target}) <= {model.half_width}", names)
    elif measure == "seen" and model.report == "variance":
        values = (formula(rule, names) - (formula(rule, names) * weights).sum(-1, keepdims=True)) ** 2
    elif measure == "seen":
        values = formula(model.report, names | {"answer": formula(rule, names)})
    else:
        losses, lowest = _losses(model, names, rule)
        values = losses + formula(model.cost, names) - lowest * (measure == "regret")
    values, weights = np.broadcast_arrays(values, weights, names["t0"])[:2]
    if measure == "quantile":
        place = (np.take_along_axis(weights, values.argsort(1), 1).cumsum(1) < model.level).sum(1)
        return np.sort(values, 1)[np.arange(len(states)), place], np.zeros(len(states))
    terms = values * weights
    return terms.sum(1), np.abs(np.diff(terms, 2)).sum(1) * (not model.is_discrete)
