import textwrap

import pytest

import sdtframe


@pytest.fixture
def cube_of():
    def run(text, plugins=(), overrides=None, **options):
        return sdtframe.evaluate(sdtframe.parse(textwrap.dedent(text), overrides, plugins), **options)

    return run


@pytest.fixture
def verdict_of(cube_of):
    return lambda text, **options: sdtframe.reduce(cube_of(text, **options))


@pytest.fixture
def value_of(verdict_of):
    """The first criterion's value, for a model with one predictor and one design."""
    return lambda text, **options: verdict_of(text, **options)["value"].item()
