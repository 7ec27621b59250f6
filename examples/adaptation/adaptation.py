"""The best way to adapt to a possibly biased estimator: python adaptation.py [FIGURE.pdf]"""

import sys
from pathlib import Path

import numpy as np
from scipy.interpolate import PchipInterpolator

import sdtframe

HERE = Path(__file__).parent


def oracle(bounds, **options):
    """The minimax risk for a bounded normal mean, solved at `bounds` and interpolated, as a function for models."""
    solution = sdtframe.solve(sdtframe.load(HERE / "bounded_mean.sdt", {"bound": bounds}), **options)
    # The risk starts as the square of the bound, so its root is the easier to interpolate.
    root = PchipInterpolator([0, *bounds], np.sqrt([0, *solution.upper.values]))
    return sdtframe.Function(lambda bound: root(bound) ** 2, "bounded_risk", ranks={})


def adapt(bounds, **options):
    model = sdtframe.load(HERE / "biased_estimator.sdt", plugins=[oracle(bounds, **options)])
    return sdtframe.solve(model, "minimax", **options)


if __name__ == "__main__":
    solution = adapt([*np.arange(0.25, 3, 0.25), *np.arange(3, 9.5, 0.5)])
    print(solution)
    if len(sys.argv) > 1:
        import sdtframe.plot

        sdtframe.plot.save(sdtframe.plot.rule(solution), sys.argv[1])
