"""The risk of a random model by plain sums over all samples. Nothing here uses sdtframe."""

import itertools

import numpy as np
from scipy import special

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


def feasible(model, states, slack=0.0):
    names, met = _names(model, states), np.full(len(states), not model.either)
    for text in model.either:
        left, right = text.split("<=") if "<=" in text else text.split(">=")[::-1]
        met |= (formula(f"{left.strip()} - ({right})", names) <= slack)[:, 0]
    return met


def grid(model, total):
    points = int(total ** (1 / len(model.ranges)))
    axes = [own if isinstance(own, list) else np.linspace(*own, points) for own in model.ranges.values()]
    states = np.array(list(itertools.product(*axes)))
    return states[feasible(model, states)]


def _samples(model, names, nodes):
    """Puts every sample among the names, and gives their probabilities."""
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


def _losses(model, names, answer):
    """Of each sample, and the benchmark's."""
    if model.actions:
        wait, act = (formula(text, names) for text in model.actions)
        return answer * act + (1 - answer) * wait, np.minimum(wait, act)
    target = formula(model.target, names)
    if not model.predicts:
        return formula(model.loss, {"answer": answer, "outcome": target}), 0 * target

    def expected(a):
        zero, one = (formula(model.loss, {"answer": a, "outcome": y}) for y in (0, 1))
        return (1 - target) * zero + target * one

    best = 0.5 + 0 * target
    for radius in (0.5, 1e-2, 2e-4, 4e-6, 1e-7):
        tried = best + np.linspace(-radius, radius, 201)
        best = np.take_along_axis(tried, expected(tried).argmin(1)[:, None], 1)
    return expected(answer), expected(best)


def risks(model, rule, states, nodes=801, w=None):
    """Risk, regret, the quantile of the loss, and how far the first two may be off, in each state."""
    names = _names(model, states) | {"w": w}
    weights = _samples(model, names, nodes)
    losses, lowest = _losses(model, names, formula(model.predictors[rule], names))
    losses, weights = np.broadcast_arrays(losses, weights, names["t0"])[:2]
    terms = losses * weights
    result = {
        "risk": terms.sum(1),
        "regret": (terms - lowest * weights).sum(1),
        "error": np.zeros(len(states)),
    }
    if not model.is_discrete:
        result["error"] = np.abs(np.diff(terms, 2)).sum(1)
    elif model.criterion == "quantile_loss":
        order = losses.argsort(1)
        place = (np.take_along_axis(weights, order, 1).cumsum(1) < model.level).sum(1)
        result["quantile"] = np.sort(losses, 1)[np.arange(len(states)), place]
    return result
