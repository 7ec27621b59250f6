"""Recomputes the 540 cells of Abadie and Kasy's Monte Carlo tables, and compares them with the printed ones.

    python examples/shrinkage/many_means_table.py [--draws 1000] [--n 50 200 1000] > table.csv

many_means_published.csv holds the figures of Kasy's slides "Machine learning, shrinkage estimation, and
economic theory" (2018). The exit status is 1 if a cell lies further from its figure than chance explains.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from risk_table import risk_cube

HERE = Path(__file__).parent
KEYS = ["n", "p", "mu0", "sigma0"]
PUBLISHED_DRAWS = 1000
ROUNDING = 0.005
STANDARD_ERRORS = 4  # among 540 cells, chance passes this about one time in thirty


def cells(k: int, wanted: tuple[str, ...], sizes: list[int], draws: int, seed: int = 0) -> pd.DataFrame:
    """Risk and its standard error, for the predictors of many_means.sdt whose names start as `wanted`."""
    cube = risk_cube("many_means", draws, seed, wanted, {"k": k, "n": sizes})
    long = cube[["risk", "risk_se"]].to_dataframe().reset_index()
    long["column"] = long["predictor"].str.replace("cv_", f"cv{k}_")
    return long.astype(dict.fromkeys(KEYS, float)).set_index([*KEYS, "column"])[["risk", "risk_se"]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--draws", type=int, default=PUBLISHED_DRAWS)
    parser.add_argument("--n", type=int, nargs="+", choices=[50, 200, 1000], default=[50, 200, 1000])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    runs = {4: ("sure", "cv", "npeb"), 20: ("cv",)}
    ours = pd.concat(cells(k, wanted, args.n, args.draws, args.seed) for k, wanted in runs.items())
    published = pd.read_csv(HERE / "many_means_published.csv", dtype=float).set_index(KEYS).loc[args.n]
    risk, se = (ours[name].unstack("column").loc[published.index, published.columns] for name in ours)
    risk.round(4).to_csv(sys.stdout, float_format="%g")

    gap = (risk - published).abs().to_numpy()
    allowed = ROUNDING + STANDARD_ERRORS * se.to_numpy() * np.sqrt(1 + args.draws / PUBLISHED_DRAWS)
    print(
        f"{np.sum(gap <= allowed)} of {gap.size} cells lie within rounding and {STANDARD_ERRORS} standard "
        f"errors of the published figure. The largest difference is {gap.max():.3f}, the mean {gap.mean():.3f}.",
        file=sys.stderr,
    )
    return int(not np.all(gap <= allowed))


if __name__ == "__main__":
    sys.exit(main())
