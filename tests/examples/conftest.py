from pathlib import Path

import pytest

import sdtframe

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example():
    def run(name, draws=2000, **overrides):
        return sdtframe.evaluate(sdtframe.load(EXAMPLES / f"{name}.sdt", overrides), draws=draws)

    return run


@pytest.fixture
def worst():
    """For a cube with one design, the value of the criterion by predictor."""

    def reduce(cube, *criterion):
        value = sdtframe.reduce(cube, *criterion)["value"].squeeze(drop=True)
        return dict(zip(value["predictor"].values.tolist(), value.values.tolist(), strict=True))

    return reduce
