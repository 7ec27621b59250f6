"""The best way to adapt to a possibly biased estimator: python adaptation.py [FIGURE.pdf]"""

import sys
from pathlib import Path

import numpy as np

import sdtframe

HERE = Path(__file__).parent


def oracle(bounds, **options):
    """The minimax risk for a bounded normal mean, solved at `bounds` and fitted, as a function for models."""
    solution = sdtframe.solve(sdtframe.load(HERE / "bounded_mean.sdt", {"bound": bounds}), **options)
    # It is close to that of the best linear rule, and their ratio is a smooth function of this scale.
    m = np.array(bounds)
    scale, ratio = (m - 2) / (m + 2), solution.upper.values * (1 + m**2) / m**2
    coefficients = np.polyfit([-1, *scale], [1, *ratio], min(len(m) - 1, 12))

    def bounded_risk(bound):
        total = 0
        for coefficient in coefficients:
            total = total * (1 - 4 / (bound + 2)) + coefficient
        return total * (1 - 1 / (1 + bound**2))

    sdtframe.declare(bounded_risk, enclosure=bounded_risk)  # plain arithmetic, so maxima are proved
    return sdtframe.Function(bounded_risk, ranks={})


def adapt(bounds, **options):
    model = sdtframe.load(HERE / "biased_estimator.sdt", plugins=[oracle(bounds, **options)])
    return sdtframe.solve(model, "minimax", **options)


if __name__ == "__main__":
    solution = adapt([*np.arange(0.25, 3, 0.25), *np.arange(3, 9.5, 0.5)])
    print(solution)
    if len(sys.argv) > 1:
        import sdtframe.plot

        sdtframe.plot.save(sdtframe.plot.rule(solution), sys.argv[1])
