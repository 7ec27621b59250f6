"""sdt plugins"""

from __future__ import annotations

import argparse
import inspect
from typing import Any

from sdtframe.cli import options as shared
from sdtframe.model.builtins import BUILTINS
from sdtframe.plugin.offers import Command, Function, Predictor
from sdtframe.plugin.registry import DistributionOffer, Registry

_SECTIONS: list[tuple[str, str, Any]] = [
    ("Predictors", "callables", Predictor),
    ("Functions", "callables", Function),
    ("Distributions", "callables", DistributionOffer),
    ("Losses", "losses", object),
    ("Criteria", "criteria", object),
    ("State families", "families", object),
]


def _run(options: argparse.Namespace) -> None:
    registry = Registry(options.plugin)
    print("Part of the language")
    for name, builtin in BUILTINS.items():
        print(f"  {name}{builtin.signature()}\n      {builtin.summary}")
    for title, table, kind in _SECTIONS:
        print(f"\n{title}")
        for name, offer in sorted(getattr(registry, table).items()):
            if isinstance(offer, kind):
                summary = " ".join((inspect.getdoc(offer.function) or "").split("\n\n")[0].split())
                print(
                    f"  {name}{offer.signature()}  [{registry.sources[table, name]}]"
                    + f"\n      {summary}" * bool(summary)
                )


COMMAND = Command("plugins", "List what a model can call, with signatures.", shared.add_plugins, _run)
