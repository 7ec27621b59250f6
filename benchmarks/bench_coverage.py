"""Simulated maxima beside exact ones: does the search reach the top, and does the standard error cover it?

Each model is exact, and is then simulated under many seeds. A run's shortfall is the exact maximum less the exact
value in the state that it reported, in its standard errors. Arguments: the seeds, then any names of models.
"""

import sys
import time

import numpy as np
from harness import ROOT, cells, heading, shown

import sdtframe
from sdtframe.runtime.executor import Executor
from sdtframe.runtime.progress import Progress
from sdtframe.study.goals import key_of
from sdtframe.study.run import checked_effort, plan_studies

ARMS = """
const sizes = SIZES
const arms = len(sizes)
state p[arms] in [0, 1] grid 3
sample sizes[j] for j in 0..arms - 1 { y ~ bernoulli(p[j]) }
choose { arm[arms]: welfare p }
const control = [j == 0 for j in 0..arms - 1]
predictor success = best(arm = mean(y))
predictor test = best(arm = if control or TEST then mean(y) else -inf)
"""
NORMAL = "sample { x ~ normal(mu, 1) }\nestimate mu\n"


def example(name, **settings):
    return lambda: sdtframe.load(ROOT / f"{name}.sdt", settings)


def written(text):
    return lambda: sdtframe.parse(text)


MODELS = {
    "normal_mean": example("examples/normal_mean"),
    "flat": written(
        "state p in [0, 1]\nsample 10 { y ~ bernoulli(p) }\npredict y\n"
        "predictor level = hodges_lehmann(y)\npredictor average = mean(y)"
    ),
    "two_arm_trial": example("examples/two_arm_trial", n=1000),
    "missing_outcomes": example("examples/missing_outcomes", n=50),
    "missing_continuous": example("examples/missing_continuous", n=50),
    "by_covariate": example("examples/trials/by_covariate", difference=0.1),
    "side_effects": example("examples/trials/side_effects", n=20),
    "five_arms": written(
        ARMS.replace("SIZES", "[60, 30, 30, 30, 30]").replace("TEST", "t_test(y, y[0], level = 0.025)")
    ),
    "four_unequal_arms": written(
        ARMS.replace("SIZES", "[100, 15, 40, 200]").replace("TEST", "z_test(y, y[0], level = 0.1)")
    ),
    "wide_range": written(
        f"state mu in [-20000, 20000]\n{NORMAL}predictor pulled = if abs(x - 7311) < 2 then 7311 else x"
    ),
    "vast_range": written(
        f"state mu in [-1e8, 1e8]\n{NORMAL}predictor pulled = if abs(x - 31415926) < 2 then 31415926 else x"
    ),
    "large_poll": written(
        "state p in [0, 1]\nsample 1e6 { y ~ bernoulli(p) }\nestimate p\n"
        "predictor pulled = if abs(mean(y) - 0.137) < 0.001 then 0.137 else mean(y)"
    ),
    "twin_peaks": written(
        f"state mu in [-40, 40]\n{NORMAL}predictor pulled = if abs(x - 17) < 2 then 17 else "
        "if abs(x + 23) < 1.9 then -23 else if abs(x) < 1.8 then 0 else x"
    ),
}


def studied(model, method, seed, executor):
    effort = checked_effort(model, None, seed, method, 1)
    _, study = next(plan_studies(model, method, effort, executor, Progress(False)))
    study.run(None)
    return study


def compare(name, seeds, executor):
    model = MODELS[name]()
    exact = studied(model, "exact", 0, executor)
    goals = exact.goals_for(exact.objectives, exact.rules)
    keys = [(key_of(goal, exact.rules), goal.rule.label) for goal in goals]
    tops, runs, began = np.array([exact.summaries[key].bound.value for key in keys]), [], time.process_time()
    for seed in range(seeds):
        summaries = studied(model, "simulate", seed, executor).summaries
        runs += [summaries[key].bound for key in keys]
    seconds = (time.process_time() - began) / seeds
    value, se = np.array([(run.value, run.se) for run in runs]).T
    owner = np.tile(np.arange(len(goals)), seeds)
    reached = exact.risk.values(goals, owner, np.array([run.witness for run in runs]), exact.effort)[0]
    se = np.maximum(se, 1e-6 * tops[owner])
    errors, short = (value - tops[owner]) / se, (tops[owner] - reached) / se
    covered = f"{(abs(errors) <= 2).sum()} of {len(errors)}"
    cells(f"`{name}`", covered, f"{short.mean():.2f}", f"{short.max():.2f}", shown(seconds))
    return errors


if __name__ == "__main__":
    seeds, *names = sys.argv[1:] or [10]
    heading("Model", "Within 2 se", "Mean shortfall", "Largest shortfall", "A run")
    with Executor(workers=1) as executor, np.errstate(all="ignore"):
        errors = np.concatenate([compare(name, int(seeds), executor) for name in names or MODELS])
    print(
        f"\nWithin two standard errors of the exact maximum: {(abs(errors) <= 2).mean():.1%} of {len(errors)}."
    )
