import pytest

import sdtframe

POLL = """
# A poll.
state p in [0, 1]
design n in {4, 16}
sample n { y ~ bernoulli(p) }
predict y
loss squared
predictor average = mean(y)
predictor hodges_lehmann = hodges_lehmann(y)
oracle truth = p
"""


@pytest.fixture(scope="session")
def poll_model():
    return sdtframe.parse(POLL)


@pytest.fixture(scope="session")
def poll(poll_model):
    return sdtframe.evaluate(poll_model)


@pytest.fixture(scope="session")
def poll_file(poll, tmp_path_factory):
    path = tmp_path_factory.mktemp("cubes") / "poll.nc"
    sdtframe.save_cube(poll, path)
    return str(path)


@pytest.fixture(scope="session")
def hostile():
    """Labels and comments that mean something in HTML, LaTeX, Markdown and matplotlib."""
    text = """# </p><script>alert(1)</script>
    const scale = 1
    state θ in [0, 1]
    sample 3 { y ~ bernoulli(θ) }
    estimate θ
    loss squared
    predictor _rule(kind in {"<img src=x>&|", "$\\bad{$ %_#"}) = mean(y) * (if kind == "<img src=x>&|" then scale else 0.5)
    """
    return sdtframe.evaluate(sdtframe.parse(text, {"scale": 0.9}, file="/some/folder/a b;<i>.sdt"))
