"""Prints which of ridge, lasso and pretest has the least risk, each at its oracle λ, across distributions."""

import numpy as np

from sdtframe_shrinkage import best_estimator_map

values = np.linspace(0, 5, 11)
best = best_estimator_map(p=[0, 0.25, 0.5, 0.75, 0.95], mu0=values, sigma0=values)["best"]
for p in best["p"].values:
    print(f"p = {p}: the share of means that are 0\n{best.sel(p=p).to_pandas().to_string()}\n")
