"""Prints each estimator's risk, over the unrestricted one's, as each theory goes from true to false."""

import sys

from risk_table import risk_cube

STATES = {"demand": "violation", "ces": "departure", "revealed_preference": "cycle", "capm": "alpha"}

if __name__ == "__main__":
    for theory in sys.argv[1:] or STATES:
        cube = risk_cube(theory, draws=200)
        risk = cube["risk"].squeeze(drop=True).swap_dims(state=STATES[theory]).to_pandas()
        print(f"{theory}\n{risk.div(risk['unrestricted'], axis=0).round(2).to_string()}\n")
