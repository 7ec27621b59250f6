"""Finds the criterion that a `criterion` statement, or the same words on a command line, ask for."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtframe.errors import suggest
from sdtframe.language.parser import parse_statements
from sdtframe.language.syntax import Syntax
from sdtframe.model.arguments import bind_named, split_call
from sdtframe.model.calls import check_call
from sdtframe.model.expressions import Context, Scope
from sdtframe.plugin.offers import Criterion
from sdtframe.plugin.registry import Registry


def named_criterion(registry: Registry, body: Syntax) -> Criterion:
    name = split_call(body)[0] if body.kind == "call" else body
    if name.text not in registry.criteria:
        raise name.span.error(f"unknown criterion '{name.text}'", suggest(name.text, registry.criteria))
    return registry.criteria[name.text]


def parse_criterion(text: str, registry: Registry) -> tuple[str, dict[str, Any]]:
    body = parse_statements(f"criterion {text}", "--criterion")[0].children[0]
    offer, scope = named_criterion(registry, body), Scope(Context(registry, check_call, {}), {})
    arguments = bind_named(body, offer.signature())
    return offer.name, {  # a condition stays text, until there is a model to read it in
        key: value.text if key == "where" else np.asarray(scope.fixed(value, "an argument").value).tolist()
        for key, value in arguments.items()
    }
