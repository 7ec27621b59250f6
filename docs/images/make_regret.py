"""Draws the README's picture. Run it as: python docs/images/make_regret.py"""

from pathlib import Path

import sdtframe

HERE = Path(__file__).resolve().parent

model = sdtframe.load(HERE.parents[1] / "examples" / "two_arm_trial.sdt", overrides={"n": 50})
figure = sdtframe.plot.heatmap(sdtframe.evaluate(model))
sdtframe.plot.save(figure, HERE / "regret.png", dpi=110)
