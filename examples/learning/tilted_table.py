"""Runs tilted_table.sdt on the diabetes data of Efron, Hastie, Johnstone and Tibshirani (2004).

For a table of your own: sdt run tilted_table.sdt --data patients=FILE.csv
"""

from pathlib import Path

from sklearn.datasets import load_diabetes

import sdtframe

if __name__ == "__main__":
    patients = load_diabetes(as_frame=True, scaled=False).frame
    model = sdtframe.load(Path(__file__).with_suffix(".sdt"), data={"patients": patients})
    cube = sdtframe.evaluate(model)
    verdicts = [sdtframe.reduce(cube, name) for name in ("minimax", "minimax_regret")]
    print(sdtframe.format_verdicts(verdicts))
