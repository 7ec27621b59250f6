"""Judges `recommend` on recommendation.sdt: python recommendation.py [SIZE:DRAWS …]

For each size it prints the loss over that of plain empirical Bayes, in the effects' own units and weighted, and the
same for the best of the other methods; then the claimed risk less the true one, and the coverage of 90% intervals.
"""

import sys
from pathlib import Path

import numpy as np

import sdtframe
from sdtframe_shrinkage import recommend

PLAN = ["5:512", "20:256", "100:128", "1000:32", "5000:32"]
EFFECTS = ["equal", "narrow", "wide", "off center", "sparse", "heavy tails", "two points"]
EFFECTS += ["mean by se", "spread by se", "sparse by se"]


def audit(x, error, mu):
    result = recommend(np.asarray(x), np.asarray(error), interval=0.9)
    return [result.risk, np.mean((result.lower <= mu) & (mu <= result.upper))]


def compared(size, draws):
    text = (
        Path(__file__).with_suffix(".sdt").read_text(encoding="utf-8") + "report claims = audit(x, error, mu)"
    )
    model = sdtframe.parse(text, {"n": size}, [sdtframe.Predictor(audit)])
    cube = sdtframe.evaluate(model, draws=draws, criteria=[], method="simulate").squeeze("n")
    for state in range(cube.sizes["state"]):
        cell = cube.isel(state=state)
        own = cell.sel(predictor="recommended")
        row = {
            "n": size,
            "se": ["equal", "unequal"][int(cell["unequal"])],
            "effects": EFFECTS[int(cell["effects"])],
        }
        for name, losses in (("own units", cell["risk"]), ("weighted", cell["weighted"])):
            ratios = losses / losses.sel(predictor="empirical_bayes")
            row[name] = round(float(ratios.sel(predictor="recommended")), 2)
            row[f"best other, {name}"] = round(float(ratios.drop_sel(predictor="recommended").min()), 2)
        claimed, coverage = own["claims"].values
        yield row | {
            "risk's bias": round(claimed - float(own["weighted"]), 3),
            "coverage": round(coverage, 3),
        }


if __name__ == "__main__":
    for step in sys.argv[1:] or PLAN:
        print(sdtframe.format_rows(list(compared(*map(int, step.split(":")))), "table"), flush=True)
