"""A time is promised only where the work is known; clocks here are made up."""

import types

import pytest

from sdtframe.cli import main
from sdtframe.runtime import progress

POLL = "state p in [0, 1]\nsample 500 { y ~ normal(p, 1) }\nestimate p\npredictor middle = median(y^3)\n"


@pytest.fixture
def lines(monkeypatch, capsys):
    """What a log shows as shares of a pass are done, twenty seconds apart."""
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)

    def shown(shares, paced):
        display = progress.Progress(True)
        display.executor = types.SimpleNamespace(idle=False, computed=0, recalled=0)
        display.phase("working", paced)
        for share in shares:
            clock.now += 20
            display.executor.computed += 1
            display.advance(share)
        return capsys.readouterr().err.splitlines()

    return shown


def test_a_pass_is_timed_by_its_own_pace(lines):
    shown = lines([0.5, 0.51, 0.52, 0.53, 0.54, 1, 0.1, 0.2, 0.3, 0.4, 0.5], paced=True)
    assert shown[4].endswith("54% of a pass that ends in about 15 min")
    assert shown[6].endswith("working: 7 jobs done")
    assert shown[10].endswith("50% of a pass that ends in about 100 s")


def test_open_ended_work_gets_no_guess(lines):
    assert lines([k / 10 for k in range(1, 10)], paced=False)[-1] == "[3 min] working: 9 jobs done"


@pytest.mark.parametrize(
    ("more", "draws", "timed"),
    [("", 10**7, True), ("", 100, False), ("predictor other = least(y)\n", 10**7, False)],
)
def test_check_times_only_a_long_grid_of_known_cost(tmp_path, capsys, more, draws, timed):
    (tmp_path / "m.sdt").write_text(POLL + more)
    (tmp_path / "least.py").write_text(
        "import sdtframe\n@sdtframe.hookimpl\ndef sdt_predictors():\n"
        "    return [sdtframe.Predictor(lambda y: y.min(), name='least')]\n"
    )
    plugin = ["--plugin", str(tmp_path / "least.py")] * bool(more)
    assert (
        main(["check", str(tmp_path / "m.sdt"), "--method", "simulate", "--draws", str(draws), *plugin]) == 0
    )
    out = capsys.readouterr().out
    assert ("Those alone take roughly" in out) == timed
    assert "searches for the worst states. The time for that cannot be known" in out
