"""The syntax tree. Kinds are the rule and terminal names of grammars/sdt.lark."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sdtframe.errors import Span


@dataclass(frozen=True)
class Syntax:
    kind: str
    span: Span
    text: str  # as written
    children: tuple[Any, ...] = ()  # Syntax, or None for an optional part that was left out

    def walk(self) -> Iterator[Syntax]:
        yield self
        for child in self.children:
            if child is not None:
                yield from child.walk()
