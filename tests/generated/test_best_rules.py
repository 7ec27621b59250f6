"""Random problems for the solver, against a general optimiser that is given every sample and every state."""

import itertools

import numpy as np
import pytest
from scipy import optimize

import sdtframe
from sdtframe.graph.curvature import curvature
from sdtframe.graph.frame import Frame

pytestmark = pytest.mark.filterwarnings("ignore:The upper bound")

E = "(answer - outcome)"
# As a model writes it, and as smooth pieces of the error whose maximum it is. All are 0 at an error of 0.
LOSSES = [
    ("loss absolute", [lambda e: e, lambda e: -e]),
    ("loss pinball(0.3)", [lambda e: 0.7 * e, lambda e: -0.3 * e]),
    (f"loss = if answer > outcome then 3 * {E} else -{E}", [lambda e: 3 * e, lambda e: -e]),
    (f"loss = {E}^4", [lambda e: e**4]),
    (f"loss = abs{E}^1.5", [lambda e: abs(e) ** 1.5]),
    (f"loss = exp(2 * {E}) - 2 * {E} - 1", [lambda e: np.exp(2 * e) - 2 * e - 1]),
    (f"loss = max({E}^2, abs{E} / 4)", [lambda e: e**2, lambda e: e / 4, lambda e: -e / 4]),
    (f"loss = {E} * {E}", [lambda e: e**2]),
]


def experiment(rng):
    """The model's first lines, and state × sample."""
    states, kinds, n = rng.integers(2, 5), rng.integers(2, 4), rng.integers(1, 3)
    laws = rng.dirichlet(np.ones(kinds), states)
    text = f"const laws = {laws.tolist()}\nstate s in 0..{states - 1}\nsample {n} {{ y ~ categorical(laws[s]) }}\n"
    return text, np.array(
        [laws[:, list(rows)].prod(1) for rows in itertools.product(range(kinds), repeat=n)]
    ).T


def assert_brackets(text, value, slack, scale=1.0):
    (optimum,) = sdtframe.solve(sdtframe.parse(text), workers=1).optima
    assert optimum.closed and optimum.lower / scale - slack <= value <= optimum.upper / scale + slack


@pytest.mark.parametrize("seed", range(8))
def test_convex_losses_agree_with_a_convex_program(seed):
    rng = np.random.default_rng(seed)
    (text, chances), (loss, pieces) = experiment(rng), LOSSES[seed % len(LOSSES)]
    (states, samples), scale = chances.shape, 10.0 ** rng.integers(-6, 7) if seed % len(LOSSES) < 3 else 1.0
    targets = rng.random(states)

    def slack(z):
        """z is the maximum, the answers, and a bound on the loss of each in each state."""
        errors, bounds = z[1 : 1 + samples] - targets[:, None], z[1 + samples :].reshape(states, samples)
        return np.concatenate(
            [z[0] - (chances * bounds).sum(1), *((bounds - f(errors)).ravel() for f in pieces)]
        )

    start = np.concatenate([[5], np.full(samples, 0.5), np.full(chances.size, 4)])
    constraints, options = {"type": "ineq", "fun": slack}, {"ftol": 1e-13, "maxiter": 500}
    found = optimize.minimize(lambda z: z[0], start, method="SLSQP", constraints=constraints, options=options)
    text += f"const targets = {(scale * targets).tolist()}\nestimate targets[s]\n{loss}"
    assert_brackets(text, found.fun, 1e-6 * found.fun + 1e-10, scale)


@pytest.mark.parametrize("seed", range(8))
def test_constraints_agree_with_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    text, chances = experiment(rng)
    (states, samples), actions = chances.shape, rng.integers(2, 4)
    losses, uses, sign = rng.random((states, actions)), rng.random((states, actions)), rng.choice([-1, 1])
    risk, used = ((chances[:, :, None] * own[:, None]).reshape(states, -1) for own in (losses, uses))
    bound = round(float(rng.uniform(uses[1:].min(), uses[1:].max())), 3)
    rows = np.block([[risk, -np.ones((states, 1))], [sign * used[1:], np.zeros((states - 1, 1))]])
    found = optimize.linprog(
        np.append(np.zeros(samples * actions), 1),
        rows,
        np.append(np.zeros(states), np.full(states - 1, sign * bound)),
        np.column_stack([np.kron(np.eye(samples), np.ones(actions)), np.zeros(samples)]),
        np.ones(samples),
    )
    text += f"const losses = {losses.tolist()}\nconst uses = {uses.tolist()}\nchoose {{\n"
    text += "".join(f"a{k}: loss losses[s][{k}]\n" for k in range(actions))
    text += "}\nreport used = answer @ uses[s]\ncriterion minimax\n"
    text += f"subject to used {'<=' if sign > 0 else '>='} {bound} where s >= 1"
    if found.success:
        assert_brackets(text, found.fun, 1e-8)
    else:
        with pytest.raises(sdtframe.SdtError, match="no rule can keep"):
            sdtframe.solve(sdtframe.parse(text), workers=1)


def expression(rng, depth):
    if not depth:
        return rng.choice([E, "answer", f"(answer - {rng.normal():.2f})".replace("- -", "+ "), "outcome"])
    a, b, c = expression(rng, depth - 1), expression(rng, rng.integers(depth)), f"({rng.normal():.2f})"
    forms = [f"({a} + {b})", f"({a} - {b})", f"({c} * {a})", f"({a} * {b})", f"({c} / {a})", f"abs({a})"]
    forms += [f"max({a}, {b})", f"min({a}, {c})", f"exp({a})", f"(-log({a}))", f"(-sqrt({a}))"]
    forms += [f"({a})^{rng.choice([2, 3, 4, 1.5, 0.5])}", f"(if {b} > {c} then {a} else {b})"]
    return rng.choice(forms)


def shape_of(loss):
    task = sdtframe.parse(f"state t in {{0.4}}\nestimate t\nloss = {loss}").first.task
    body, answer, outcome = task.loss.args
    frame, x = Frame(np.array([[0.4]]), {outcome: np.array([[0.4]])}), np.linspace(-4, 4, 4001)[:, None, None]
    with np.errstate(all="ignore"):
        return curvature(frame, body, answer), np.ravel(frame.child({answer: x + 1e-4})[body] + 0 * x)


@pytest.mark.parametrize("seed", range(3))
def test_what_is_called_convex_is_convex(seed):
    rng, convex = np.random.default_rng(seed), 0
    for _ in range(40):
        found, values = shape_of(loss := f"{expression(rng, rng.integers(1, 4))} + answer / 1000")
        if found.convex and (defined := np.flatnonzero(np.isfinite(values))).size > 2:
            own, convex = values[defined[0] : defined[-1] + 1], convex + 1
            assert (np.diff(own, 2) >= -1e-11 * (1 + np.abs(own[1:-1]))).all(), loss
    assert convex > 5


@pytest.mark.parametrize(
    ("loss", "convex"),
    [
        (f"if abs{E} < 0.3 then {E}^2 / 2 else 0.3 * abs{E} - 0.045", True),
        (f"if abs{E} < 0.3 then {E}^2 / 2 else 0.3 * abs{E} - 0.0449", False),
        (f"{E} * (({E} > 0) - 0.2)", True),
        ("answer / outcome - log(answer / outcome) - 1", True),
        (f"min({E}^2, 1e6)", False),
        (f"if {E} > -0.4 then -1.9 else {E}", False),
        (f"if abs{E} < 1e-5 then 0 else {E}^2", False),
    ],
)
def test_losses_in_pieces(loss, convex):
    assert shape_of(loss)[0].convex == convex
