"""Seeded, ordinary models. Each formula is written once, in what the language and Python have in common."""

from dataclasses import dataclass, field

import numpy as np
from scipy import stats


@dataclass
class Model:
    lines: list = field(default_factory=list)
    ranges: dict = field(default_factory=dict)  # each unknown's interval, or its list of values
    lets: dict = field(default_factory=dict)
    either: list = field(default_factory=list)  # a state must meet one of these
    blocks: dict = field(
        default_factory=dict
    )  # statistic -> (its law given the state, its values or None, divisor)
    actions: list = field(default_factory=list)  # their losses
    target: str = ""
    predicts: bool = False
    loss: str = ""
    predictors: dict = field(default_factory=dict)
    tuned: bool = False
    criterion: str = ""
    level: float = 0.5
    priors: list = field(default_factory=list)

    @property
    def text(self):
        return "\n".join(self.lines) + "\n"

    @property
    def is_discrete(self):
        return all(values is not None for _, values, _ in self.blocks.values())


class Writer:
    def __init__(self, seed):
        self.rng, self.model = np.random.default_rng(seed), Model()
        self.say = self.model.lines.append
        self.unit = 10.0 ** int(self.rng.integers(-6, 7)) if self.chance(0.5) else 1.0

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        """Never round, so that no comparison is an exact tie."""
        return float(f"{self.rng.uniform(low, high):.5g}") + 1.234e-7

    def let(self, name, formula):
        self.model.lets[name] = formula
        self.say(f"let {name} = {formula}")

    def unknowns(self, count):
        """As t0, t1, … in [0, 1], whatever the scale on which they are declared."""
        low, high = (0.0, 1.0) if self.chance(0.6) else (self.between(0, 0.3), self.between(0.6, 1))
        scale = self.pick(1.0, self.unit)
        vector = count > 1 and self.chance(0.3)
        if vector:
            self.say(f"state u[{count}] in [{low * scale!r}, {high * scale!r}]")
        for k in range(count):
            name = f"u[{k}]" if vector else f"u{k}"
            self.model.ranges[name] = (low * scale, high * scale)
            if not vector and k and self.chance(0.15):
                self.model.ranges[name] = sorted(self.between(low, high) * scale for _ in range(3))
                self.say(f"state {name} in {{{', '.join(map(repr, self.model.ranges[name]))}}}")
            elif not vector:
                self.say(f"state {name} in [{low * scale!r}, {high * scale!r}]")
        for k, name in enumerate(self.model.ranges):
            self.let(f"t{k}", f"{name} / {scale!r}")
        if count > 1 and self.chance(0.5):
            conditions = [
                f"abs(t0 - t1) <= {self.between(0.05, 0.5)}",
                f"t0 + t1 <= {self.between(1.3, 1.6)}",
                f"(t0 - 0.5) ** 2 + (t1 - 0.5) ** 2 <= {self.between(0.25, 0.3)}",
                f"t0 * t1 <= {self.between(0.3, 0.5)}",
                "t0 >= t1",
            ]
            self.model.either = list(self.rng.choice(conditions, self.pick(1, 1, 2), replace=False))
            self.say("require " + " or ".join(self.model.either))

    def block(self, k, share, kinds, most):
        """Its statistic mK estimates the share."""
        n, y, kind = int(self.pick(1, 2, 3, 5, 8, self.rng.integers(9, most))), f"y{k}", self.pick(*kinds)
        size, low, offset = self.between(0.5, 8), self.between(0.01, 0.3), self.pick(0, 0, 1000) * self.unit
        self.let(f"s{k}", share)
        s, unit = f"s{k}", self.unit
        draw, statistic, law, values, divisor = {
            "bernoulli": (f"{n} {{ {y} ~ bernoulli({s})", f"mean({y})", lambda p: stats.binom(n, p), n, n),
            "binomial": (f"{{ {y} ~ binomial({n}, {s})", f"{y} / {n}", lambda p: stats.binom(n, p), n, n),
            "poisson": (
                f"{min(n, 4)} {{ {y} ~ poisson({size} * ({s} + {low}))",
                f"mean({y}) / {size}",
                lambda p: stats.poisson(min(n, 4) * size * (p + low)),
                140,
                min(n, 4) * size,
            ),
            "normal": (
                f"{n} {{ {y} ~ normal({offset!r} + {unit!r} * {s}, {unit * 3 * low!r})",
                f"(mean({y}) - {offset!r}) / {unit!r}",
                lambda p: stats.norm(p, 3 * low / n**0.5),
                None,
                1,
            ),
            "exponential": (
                f"{n} {{ {y} ~ exponential(1 / ({unit!r} * ({s} + {low})))",
                f"mean({y}) / {unit!r}",
                lambda p: stats.gamma(n, scale=(p + low) / n),
                None,
                1,
            ),
            "uniform": (
                f"{{ {y} ~ uniform({s} - {low}, {s} + {low})",
                y,
                lambda p: stats.uniform(p - low, 2 * low),
                None,
                1,
            ),
        }[kind]
        self.say(f"sample {draw} }}")
        self.say(f"let m{k} = {statistic}")
        self.model.blocks[k] = (law, None if values is None else np.arange(values + 1), divisor)

    def sample(self, count):
        if count > 1 and self.chance(0.6):
            for k in range(2):
                self.block(k, f"t{k}", ["bernoulli", "binomial", "bernoulli", "poisson"][: 4 - k], 20)
            return self.pick("(m0 + m1) / 2", "m0 * m1", "max(m0, m1)", "0.8 * m0 + 0.2 * m1")
        share = self.pick("t0", "t0 ** 2", "0.1 + 0.8 * t0", *["t0 * t1", "(t0 + t1) / 2"] * (count > 1))
        self.block(
            0,
            share,
            ["bernoulli"] * 3 + ["binomial", "poisson", "normal", "normal", "exponential", "uniform"],
            150,
        )
        return "m0"

    def rule(self, m, w):
        centre, width = self.between(0.2, 0.8), self.between(0.05, 0.3)
        return self.pick(
            f"{w} * ({m}) + (1 - {w}) * {centre}",
            f"clip({m}, {w} * {width}, 1 - {w} * {width})",
            f"{centre} + ({m} - {centre}) * (abs({m} - {centre}) > {w} * {width})",
            f"{centre} + sign({m} - {centre}) * max(abs({m} - {centre}) - {w} * {width}, 0)",
            f"logistic(5 * {w} * ({m} - {centre}))",
        )

    def estimation(self, goal, m):
        model, unit = self.model, self.unit
        model.predicts = self.chance(0.25)
        width, slope = self.between(0.05, 0.4), self.between(0.3, 3)
        if model.predicts:
            unit, model.target = 1.0, goal
            self.say(f"population {{ z ~ bernoulli({goal}) }}\npredict z")
        else:
            model.target = f"{unit!r} * ({goal})"
            self.say(f"estimate {model.target}")
        e = f"((answer - outcome) / {unit!r})"
        named = {
            "squared": "(answer - outcome) ** 2",
            "absolute": "abs(answer - outcome)",
            f"pinball({width})": f"max({width} * (outcome - answer), ({width} - 1) * (outcome - answer))",
        }
        written = [
            f"exp(-{slope} * {e}) + {slope} * {e} - 1",
            f"min({e} ** 2, {width})",
            f"1 * (abs({e}) > {width})",
            f"{e} ** 4 * {self.unit!r}",
            f"log(1 + {e} ** 2 / {width})",
            f"{e} ** 2 * (1 + {slope} * ({e} > 0))",
        ]
        name = self.pick("squared", *named, None, None, None)
        model.loss = named[name] if name else self.pick(*written)
        self.say(f"loss {name}" if name else f"loss = {model.loss}")
        return lambda w: f"{unit!r} * ({self.rule(m, w)})"

    def choice(self, goal, m):
        level = self.between(0.2, 0.8)
        rival = self.pick(
            str(level), f"{level} * (1 - t0 / 2)", f"{level} + 0.1 * (t0 > {self.between(0.2, 0.8)})"
        )
        self.model.actions = [f"{self.unit!r} * ({rival})", f"{self.unit!r} * ({goal})"]
        self.say("choose {{ wait: loss {}; act: loss {} }}".format(*self.model.actions))
        return lambda w: self.pick(
            f"1 * ({m} < 2 * {w} * {level})", f"clip(0.5 - 4 * {w} * ({m} - {level}), 0, 1)"
        )

    def predictors(self, rule, count):
        model = self.model
        model.tuned = count == 1 and model.is_discrete and self.chance(0.2)
        for name in ["a"] if model.tuned else ["a", "b"]:
            formula = model.predictors[name] = rule("w" if model.tuned else self.between(0.3, 1))
            formula = f"mix(act = {formula}, wait = 1 - {formula})" if model.actions else formula
            self.say(f"predictor {name}{'(w in [0, 1])' * model.tuned} = {formula}")

    def criterion(self, count):
        model = self.model
        names = ["minimax_regret"] * 3 + ["minimax"]
        if not model.tuned:
            names += ["hurwicz", "against"] + ["quantile_loss"] * model.is_discrete
        if count == 1:
            names += ["bayes_regret", "gamma_minimax"][: 2 - model.tuned]
        model.criterion, model.level = self.pick(*names), self.between(0.1, 0.95)
        (low, high), *_ = model.ranges.values()
        if model.criterion in ("bayes_regret", "gamma_minimax"):
            for label in ["", "first: ", "second: "][: 1 + 2 * (model.criterion == "gamma_minimax")]:
                mean, sd = self.between(0, 1) * high, self.between(0.1, 1) * (high - low)
                model.priors.append(stats.norm(mean, sd))
                self.say(f"prior {label}u0 ~ normal({mean!r}, {sd!r})")
        written = {
            "hurwicz": f"hurwicz({model.level})",
            "against": 'minimax_regret(against = "best")',
            "quantile_loss": f"quantile_loss({model.level})",
            "gamma_minimax": 'gamma_minimax(priors = ["first", "second"])',
        }
        self.say("criterion " + written.get(model.criterion, model.criterion))


def random_model(seed):
    writer = Writer(seed)
    count = writer.pick(1, 1, 1, 2, 2, 3)
    writer.unknowns(count)
    statistic = writer.sample(count)
    goals = [["s0", "t0", "t0 * (1 - t0)"], ["s0", "t0 * t1", "max(t0, t1)"], ["t2 * t0 + (1 - t2) * t1"]]
    task = writer.pick(writer.estimation, writer.estimation, writer.choice)
    writer.predictors(task(writer.pick(*goals[count - 1]), statistic), count)
    writer.criterion(count)
    return writer.model
