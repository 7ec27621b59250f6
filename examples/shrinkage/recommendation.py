"""The study of recommendation.sdt as a plain loop, over sizes from 5 to 5,000: python recommendation.py [SIZE:DRAWS …]

It prints the loss of `recommend` over that of plain empirical Bayes, in the effects' own units and weighted, and the
same for the best other method. It also checks what a model cannot see: the claimed risk, and the 90% intervals.
"""

import sys

import numpy as np

import sdtframe
from sdtframe_shrinkage import recommend

PLAN = ["5:400", "20:300", "100:150", "1000:20", "5000:6"]
EFFECTS = {  # from a standard normal z, a t with 3 degrees of freedom, a uniform u and the standard error
    "equal": lambda z, t, u, se: 0.05 + 0 * z,
    "narrow": lambda z, t, u, se: 0.1 * z,
    "wide": lambda z, t, u, se: z,
    "off center": lambda z, t, u, se: 1 + 0.2 * z,
    "sparse": lambda z, t, u, se: 2 * z * (u < 0.05),
    "heavy tails": lambda z, t, u, se: 0.2 * t,
    "two points": lambda z, t, u, se: 1.5 * (u < 0.5) + 1,
    "mean by se": lambda z, t, u, se: 0.3 * np.log(se) + 0.1 * z,
    "spread by se": lambda z, t, u, se: se * z,
    "sparse by se": lambda z, t, u, se: 4 * se * z * (u < 0.1),
}


def judged(size, draws, effects, unequal):
    rng = np.random.default_rng([size, list(EFFECTS).index(effects), unequal])
    losses, claimed, covered = [], [], []
    for _ in range(draws):
        se = np.exp(unequal * rng.normal(0, 0.75, size) - 1)
        mu = EFFECTS[effects](rng.normal(size=size), rng.standard_t(3, size), rng.random(size), se)
        result = recommend(rng.normal(mu, se), se, interval=0.9)
        errors = np.array(list(result.by_method.values())) - mu
        losses.append([np.mean(errors**2, axis=1), np.mean((errors / se) ** 2, axis=1)])
        claimed.append(result.risk)
        covered.append(np.mean((result.lower <= mu) & (mu <= result.upper)))
    losses, plain = np.array(losses), list(result.by_method).index("empirical_bayes")
    row = {"n": size, "se": "unequal" if unequal else "equal", "effects": effects}
    for name, own in zip(("own units", "weighted"), losses.swapaxes(0, 1), strict=True):
        ratios = own.mean(axis=0) / own[:, plain].mean()  # the recommended method is the last
        error = np.std(own[:, -1] - ratios[-1] * own[:, plain]) / np.sqrt(draws) / own[:, plain].mean()
        row |= {name: f"{ratios[-1]:.2f} ± {error:.2f}", f"best other, {name}": f"{ratios[:-1].min():.2f}"}
    bias = claimed - losses[:, 1, -1]
    return row | {
        "claimed − true risk": f"{bias.mean():.3f} ± {bias.std() / np.sqrt(draws):.3f}",
        "coverage": f"{np.mean(covered):.3f}",
    }


if __name__ == "__main__":
    cases = [(name, unequal) for unequal in (0, 1) for name in EFFECTS if unequal or "by se" not in name]
    for step in sys.argv[1:] or PLAN:
        size, draws = map(int, step.split(":"))
        print(sdtframe.format_rows([judged(size, draws, *case) for case in cases], "table"), flush=True)
