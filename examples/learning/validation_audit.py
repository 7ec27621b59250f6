"""Prints what validation claims for each learner of validation_audit.sdt, beside its true risk."""

from pathlib import Path

import pandas as pd

import sdtframe

if __name__ == "__main__":
    cube = sdtframe.evaluate(sdtframe.load(Path(__file__).with_suffix(".sdt")), draws=500).squeeze()
    learners = ["line", "cubic", "neighbours"]
    unshifted, shifted = (cube.isel(state=abs(cube["shift"] - shift).argmin("state")) for shift in (0, 2))
    claims = unshifted.sel(predictor="line")  # these reports are the same for every predictor
    columns = {
        "K-fold claims": claims["kfold_claim"],
        "test set claims": claims["test_set_claim"],
        "K-fold picks it": claims["kfold_picks"],
        "risk, no shift": unshifted["risk"].sel(predictor=learners),
        "risk, shift = 2": shifted["risk"].sel(predictor=learners),
    }
    print(
        pd.DataFrame({title: column.values for title, column in columns.items()}, learners)
        .round(3)
        .to_string()
    )
