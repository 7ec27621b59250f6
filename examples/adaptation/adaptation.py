"""The best way to adapt to a possibly biased estimator: python adaptation.py [FIGURE.pdf]"""

import sys
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

import sdtframe

HERE = Path(__file__).parent


def oracle(bounds, **options):
    """The minimax risk for a bounded normal mean, solved at `bounds` and interpolated, as a function for models."""
    solution = sdtframe.solve(sdtframe.load(HERE / "bounded_mean.sdt", {"bound": bounds}), **options)
    # The risk starts as the square of the bound, so its root is the easier to interpolate.
    root = CubicSpline([0, *bounds], np.sqrt([0, *solution.upper.values]), bc_type=((1, 1), "not-a-knot"))
    bend, knots, jumps = root.c[1, 0], root.x[:-1], np.diff(root.c[0], prepend=0)

    def bounded_risk(bound):
        cubes = (jumps * np.maximum((bound * np.ones(()))[..., None] - knots, 0) ** 3).sum(-1)
        return (bound + bend * bound**2 + cubes) ** 2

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
