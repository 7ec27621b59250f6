"""Figures of cubes, verdicts and solutions, as matplotlib Figures, and the HTML page that holds them; see docs/plots.md."""

import importlib.util

from sdtframe.errors import SdtError

if importlib.util.find_spec("matplotlib") is None:
    raise SdtError(
        'plots and reports need the extra "plot". In your clone of sdtframe, run: pip install ".[plot]"'
    )

from sdtframe.plot.canvas import adjust, check_path, finish, line_styles, panels, save
from sdtframe.plot.criteria import criterion
from sdtframe.plot.priors import prior
from sdtframe.plot.regret import along, heatmap
from sdtframe.plot.rules import rule
from sdtframe.plot.winning import winners

__all__ = [
    "adjust",
    "along",
    "check_path",
    "criterion",
    "finish",
    "heatmap",
    "line_styles",
    "panels",
    "prior",
    "rule",
    "save",
    "winners",
]
