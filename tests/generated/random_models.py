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
    three: tuple = ()  # for rows of three kinds: their number, the chances of two, and m0 and m1 from counts i, j
    simplex: bool = False
    actions: list = field(default_factory=list)  # their losses
    target: str = ""
    members: list = field(default_factory=list)  # of the population: (share, covariate, mean outcome)
    spread: float = 0.0  # of a normal outcome; 0 for a binary one
    half_width: str = ""  # of an interval
    cost: str = "0"
    report: str = ""  # the formula of `seen`, or "variance"
    oracle: str = ""
    measure: str = ""
    where: str = ""
    constraint: tuple = ()  # measure, sign, bound, condition
    simulated: bool = False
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


class Median:
    """Of an odd number of draws."""

    def __init__(self, law, count):
        self.law, self.share = law, stats.beta((count + 1) / 2, (count + 1) / 2)

    def ppf(self, level):
        return self.law.ppf(self.share.ppf(level))

    def isf(self, level):
        return self.law.isf(self.share.ppf(level))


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
        offset = self.pick(0.0, 0.0, 0.0, 1000 * scale) if low else 0.0
        low, high = low + offset / scale, high + offset / scale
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
            self.let(f"t{k}", f"({name} - {offset!r}) / {scale!r}" if offset else f"{name} / {scale!r}")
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

    def shares(self):
        """Three that sum to 1, often within a divergence of some others."""
        model, (a, b) = self.model, (self.between(0.1, 0.45) for _ in range(2))
        model.simplex, model.ranges = True, {f"u[{k}]": (0.0, 1.0) for k in range(3)}
        self.say("state u[3] in simplex()")
        for k in range(3):
            self.let(f"t{k}", f"u[{k}]")
        term = self.pick("{t} * log(max({t}, 1e-12) / {p})", "({t} - {p}) ** 2 / {p}", "abs({t} - {p})", "")
        if term:
            radius, centre = self.between(0.03, 0.4), [a, b, 1 - a - b]
            model.either = [
                " + ".join(term.format(t=f"t{k}", p=p) for k, p in enumerate(centre)) + f" <= {radius}"
            ]
            whole = f"sum({term.format(t='u', p=centre)}) <= {radius}"
            self.say("require " + self.pick(whole, *model.either))

    def condition(self):
        """Some states of any model meet it."""
        return self.pick(f"t0 <= {self.between(0.45, 0.55)}", f"t0 >= {self.between(0.02, 0.1)}", "")

    def three_kinds(self):
        n = int(self.rng.integers(1, 16))
        self.let("s0", "t0")
        if self.model.simplex:
            self.model.three = (n, "t0", "t1", f"i / {n}", f"j / {n}")
            self.say(f"sample {n} {{ y ~ categorical(u) }}\nlet m0 = mean(y == 0)\nlet m1 = mean(y == 1)")
        else:
            self.model.three = (
                n,
                "t1 * t0",
                "t1 * (1 - t0)",
                "(i + (i + j == 0) / 2) / max(i + j, 1)",
                f"(i + j) / {n}",
            )
            self.say(f"sample {n} {{ r ~ bernoulli(t1); y ~ bernoulli(t0) when r }}")
            self.say("let m0 = mean(y, default = 0.5)\nlet m1 = mean(r)")

    def block(self, k, share, kinds, most):
        """Its statistic mK estimates the share."""
        n, y, kind = int(self.pick(1, 2, 3, 5, 8, self.rng.integers(9, most))), f"y{k}", self.pick(*kinds)
        size, low, offset = (
            self.between(0.5, 8),
            self.between(0.01, 0.3),
            self.pick(0, 0, 1e3, 1e5) * self.unit,
        )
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
            "two normals": (
                f"{{ {y} ~ normal({offset!r} + {unit!r} * {s}, {unit * low!r}); "
                f"x ~ normal({offset!r} + {unit!r} * {s}, {unit * 2 * low!r})",
                f"(0.7 * {y} + 0.3 * x - {offset!r}) / {unit!r}",
                lambda p: stats.norm(p, low * 0.85**0.5),
                None,
                1,
            ),
            "median": (
                f"{n | 1} {{ {y} ~ lognormal(log({unit!r} * ({s} + 0.1)), {low})",
                f"median({y}) / {unit!r}",
                lambda p: Median(stats.lognorm(low, scale=p + 0.1), n | 1),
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
        if self.model.simplex or count > 1 and self.chance(0.6):
            if self.model.simplex or self.chance(0.25):
                self.three_kinds()
            for k in range(0 if self.model.three else 2):
                self.block(k, f"t{k}", ["bernoulli", "binomial", "bernoulli", "poisson"][: 4 - k], 20)
            return self.pick("(m0 + m1) / 2", "m0 * m1", "max(m0, m1)", "0.8 * m0 + 0.2 * m1")
        share = self.pick("t0", "t0 ** 2", "0.1 + 0.8 * t0", *["t0 * t1", "(t0 + t1) / 2"] * (count > 1))
        continuous = ["normal", "normal", "two normals", "median", "exponential", "uniform"]
        self.block(0, share, ["bernoulli"] * 5 + ["binomial", "poisson"] + continuous, 150)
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
        width, slope = self.between(0.05, 0.4), self.between(0.3, 3)
        if self.chance(0.3):
            unit, model.target = 1.0, goal
            self.population(goal)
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
        name = self.pick("squared", *named, *[None] * (0 if model.spread else 3))
        model.loss = named[name] if name else self.pick(*written)
        self.say(f"loss {name}" if name else f"loss = {model.loss}")
        if len(model.members) > 1:
            return lambda w: f"new.x * ({self.rule(m, w)}) + (1 - new.x) * ({self.rule('m0', w)})"
        error = f"(answer - {model.target}) / {unit!r}"
        model.report = self.pick("variance", error, f"abs({error}) > {width}")
        if name and not model.members and model.is_discrete:
            model.oracle = f"{unit!r} * (w * ({m}) + (1 - w) * {self.between(0.2, 0.8)})"
        return lambda w: f"{unit!r} * ({self.rule(m, w)})"

    def population(self, goal):
        model, last = self.model, f"t{len(self.model.ranges) - 1}"
        model.spread = self.pick(0, 0, self.between(0.1, 2))
        law = f"normal({{}}, {model.spread})" if model.spread else "bernoulli({})"
        if self.chance(0.3):
            model.members = [(f"0.1 + {last} / 2", 1, goal), (f"0.9 - {last} / 2", 0, "t0")]
            draw = law.format(f"if x then {goal} else t0")
            self.say(f"population {{ x ~ bernoulli(0.1 + {last} / 2); z ~ {draw} }}\npredict z given x")
        else:
            model.members = [("1", 0, goal)]
            self.say(f"population {{ z ~ {law.format(goal)} }}\npredict z")

    def interval(self, goal, m):
        model, level = self.model, self.between(0.5, 0.95)
        model.target, model.constraint = f"{self.unit!r} * ({goal})", ("coverage", -1, level, "")
        model.half_width = f"{self.unit!r} * ({self.between(0.1, 0.5)} + {self.between(0, 0.2)} * abs({m}))"
        self.say(f"interval {model.target} at {level}")
        return lambda w: f"{self.unit!r} * ({self.rule(m, w)})"

    def choice(self, goal, m):
        level = self.between(0.2, 0.8)
        rival = self.pick(
            str(level), f"{level} * (1 - t0 / 2)", f"{level} + 0.1 * (t0 > {self.between(0.2, 0.8)})"
        )
        self.model.actions = [f"{self.unit!r} * ({rival})", f"{self.unit!r} * ({goal})"]
        self.say("choose {{ wait: loss {}; act: loss {} }}".format(*self.model.actions))
        self.model.report = self.pick("answer", "answer * t0")
        return lambda w: self.pick(
            f"1 * ({m} < 2 * {w} * {level})", f"clip(0.5 - 4 * {w} * ({m} - {level}), 0, 1)"
        )

    def predictors(self, rule, count):
        model = self.model
        model.tuned = count == 1 and model.is_discrete and not model.half_width and self.chance(0.25)
        for name in ["a"] if model.tuned else ["a", "b"]:
            formula = model.predictors[name] = rule("w" if model.tuned else self.between(0.3, 1))
            if model.actions:
                formula = f"mix(act = {formula}, wait = 1 - {formula})"
            elif model.half_width:
                formula = f"[{formula} - {model.half_width}, {formula} + {model.half_width}]"
            self.say(f"predictor {name}{'(w in [0, 1])' * model.tuned} = {formula}")
        if self.chance(0.1):
            model.cost = f"{self.unit!r} * {self.between(0, 0.05)}" + self.pick(
                "", " * abs(m0)" * model.is_discrete
            )
            self.say(f"cost {model.cost}")

    def criterion(self, count):
        model, (ends, *_) = self.model, self.model.ranges.values()
        names = ["minimax_regret"] * 3 + ["minimax"]
        if not model.tuned:
            names += ["hurwicz", "against"] + ["quantile_loss"] * model.is_discrete
            names += ["report"] * bool(model.report) + ["oracle"] * 2 * (bool(model.oracle) and count < 3)
        if count == 1:
            names += ["bayes_regret", "gamma_minimax"][: 2 - model.tuned]
        model.criterion, model.level = self.pick(*names), self.between(0.1, 0.95)
        measures = {
            "minimax_regret": "regret",
            "bayes_regret": "regret",
            "quantile_loss": "quantile",
            "report": "seen",
        }
        model.measure = measures.get(model.criterion, "risk")
        if model.criterion in ("bayes_regret", "gamma_minimax"):
            for label in ["", "first: ", "second: "][: 1 + 2 * (model.criterion == "gamma_minimax")]:
                mean, sd = (self.between(least, 1) * (ends[1] - ends[0]) for least in (0, 0.1))
                model.priors.append(stats.norm(ends[0] + mean, sd))
                self.say(f"prior {label}u0 ~ normal({ends[0] + mean!r}, {sd!r})")
        if model.criterion in ("minimax_regret", "minimax", "report") and self.chance(0.4):
            model.where = self.condition()
        if not (model.constraint or model.tuned) and self.chance(0.25):
            measure = self.pick("risk", "regret", *["seen"] * 2 * bool(model.report))
            if (measure, model.report, model.criterion) == ("seen", "variance", "oracle"):
                measure = "risk"  # an oracle tuned in each state has no variance to constrain
            model.constraint = (measure, self.pick(1, 1, -1), self.between(0, 0.5), self.condition())
        self.statements()

    def statements(self):
        model = self.model
        name = "variance" if model.report == "variance" else "seen"
        if model.criterion == "report" or "seen" in model.constraint:
            formula = model.report.replace("answer", "answer[1]" if model.actions else "answer")
            self.say("report variance" if name == "variance" else f"report seen = {formula}")
        if model.constraint and not model.half_width:
            measure, sign, bound, where = model.constraint
            bounded = f"{measure.replace('seen', name)} {'<=' if sign > 0 else '>='} {bound}"
            self.say(f"subject to {bounded}" + f" where {where}" * bool(where))
        if model.criterion == "oracle":
            self.say(f"oracle wise(w in [0, 1]) = {model.oracle}")
        call, *arguments = {
            "hurwicz": ("hurwicz", str(model.level)),
            "against": ("minimax_regret", 'against = "best"'),
            "oracle": ("minimax_regret", 'against = "wise"'),
            "report": ("minimax", f'measure = "{name}"'),
            "quantile_loss": ("quantile_loss", str(model.level)),
            "gamma_minimax": ("gamma_minimax", 'priors = ["first", "second"]'),
        }.get(model.criterion, [model.criterion])
        arguments += [f"where = {model.where}"] * bool(model.where)
        self.say(f"criterion {call}({', '.join(arguments)})")
        plain = model.criterion.startswith("minimax") and not (model.tuned or model.constraint)
        model.simulated = plain and self.chance(0.25)


GOALS = [
    ["s0", "t0", "t0 * (1 - t0)"],
    ["s0", "t0 * t1", "max(t0, t1)"],
    ["t2 * t0 + (1 - t2) * t1"],
    ["t2 * t0 + (1 - t2) * t3", "(t0 * t2 + t1 * t3) / 2"],
]


def random_model(seed):
    writer = Writer(seed)
    count = writer.pick(1, 1, 1, 1, 2, 2, 2, 3, 3, 4)
    if count == 3 and writer.chance(0.5):
        writer.shares()
    else:
        writer.unknowns(count)
    statistic = writer.sample(count)
    task = writer.pick(*[writer.estimation] * 5, *[writer.choice] * 3, writer.interval)
    writer.predictors(task(writer.pick(*GOALS[count - 1]), statistic), count)
    writer.criterion(count)
    return writer.model
