"""Whether a saved rule was solved for the model that it is used in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.graph.variables import shown
from sdtframe.language.parser import parse_statements
from sdtframe.language.syntax import Syntax
from sdtframe.model.model import Model

# These say what is judged and how; the rest pose the decision problem. Designs are compared by value.
_INCIDENTAL = ("predictor", "oracle", "report", "criterion", "design")


def difference(about: Mapping[str, Any], designs: Sequence[dict[str, Any]], model: Model) -> str | None:
    """The first thing in which `model` departs from the problem that was solved, in words."""
    try:
        solved = _posed(parse_statements(str(about.get("model", "")), "rule"))
    except SdtError:
        return "its own model cannot be read"
    own = _posed(model.statements)
    lost, gained = (
        [text for key, text in a.items() if key not in b] for a, b in ((solved, own), (own, solved))
    )
    if lost or gained:
        lines = [f"{whose} has '{texts[0]}'" for whose, texts in (("that", lost), ("this", gained)) if texts]
        return ", and ".join(lines)
    settings = [dict(about.get("overrides", {})), model.settings.overrides]
    for name in sorted({*settings[0], *settings[1], *designs[0], *model.designs}):
        then = [design[name] for design in designs] if name in designs[0] else settings[0].get(name)
        now = model.designs.get(name, settings[1].get(name))
        written = _written(model, name)
        then, now = (_values(written if side is None else side) for side in (then, now))
        if not set(now) <= set(then) if name in designs[0] else now != then:
            return f"that has {name} = {', '.join(then)}, and this has {name} = {', '.join(now)}"
    return None


def _posed(statements: Sequence[Syntax]) -> dict[tuple[Any, ...], str]:
    """Each statement's text, under a key that spaces and comments do not change."""
    return {
        tuple((part.kind, len(part.children) or part.text) for part in statement.walk()): " ".join(
            statement.text.split()
        )
        for statement in statements
        if statement.kind not in _INCIDENTAL
    }


def _written(model: Model, name: str) -> str:
    constants = (s for s in model.statements if s.kind == "const" and s.children[0].text == name)
    return next((statement.children[1].text for statement in constants), "no value")


def _values(given: Any) -> list[str]:
    """As text in which 2, 2.0 and "2" agree."""
    values = np.ravel(sorted(given) if isinstance(given, set | frozenset) else given)
    try:
        return list(map(shown, values.astype(float)))
    except ValueError:
        return values.tolist()
