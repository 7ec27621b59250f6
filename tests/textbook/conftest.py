import pytest

import sdtframe


@pytest.fixture
def verdict_of():
    def verdict(text, **options):
        cube = sdtframe.evaluate(sdtframe.parse(text), workers=1, **options)
        return sdtframe.reduce(cube, "minimax_regret").squeeze()

    return verdict
