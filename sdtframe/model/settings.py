"""What a run hands to a model from outside: overrides of constants and designs, and data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdtframe import limits
from sdtframe.errors import SdtError, suggest
from sdtframe.graph.arithmetic import constant, describe_type
from sdtframe.graph.node import Node
from sdtframe.language.syntax import Syntax
from sdtframe.numerics.arrays import Array, tidy, tidy_steps


@dataclass(frozen=True)
class Table:
    """The numbers bound to a `data` statement; `columns` names the second axis, if it has names."""

    values: Array
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Settings:
    overrides: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, Table] = field(default_factory=dict)

    def refuse_strangers(self, statements: Sequence[Syntax]) -> None:
        def declared(*kinds: str) -> list[str]:
            return [statement.children[0].text for statement in statements if statement.kind in kinds]

        for name in self.overrides:
            if name not in (known := declared("const", "design")):
                advice = suggest(str(name), known, "" if known else "The model has none.")
                raise SdtError(f"cannot set '{name}': only a const or a design can be set. {advice}")
        for name in self.tables:
            if name not in declared("data"):
                raise SdtError(
                    f"the model has no line 'data {name}'. {suggest(name, declared('data'))}".strip()
                )

    def _given(self, name: str, like: Node) -> Array:
        given = self.overrides[name]
        given = sorted(given) if isinstance(given, set | frozenset) else given
        if isinstance(given, range) and len(given) > limits.ELEMENTS:
            raise SdtError(f"cannot set '{name}' to more than {limits.ELEMENTS:,} values")
        try:
            value = np.asarray(given, str if like.kind == "text" else float)
        except (TypeError, ValueError):
            raise SdtError(f"cannot set '{name}' to {given!r}: it takes numbers") from None
        if value.size == 0 or (like.kind == "number" and np.isnan(value).any()):
            raise SdtError(f"cannot set '{name}' to {given!r}: a value is missing")
        return value

    def sweep(self, name: str, written: Node) -> list[Any] | None:
        """Several values for a constant that is one number make it a design."""
        if name not in self.overrides or written.shape or self._given(name, written).size == 1:
            return None
        return self.design(name, [written])

    def constant(self, name: str, written: Node) -> Node:
        if name not in self.overrides:
            return written
        value = self._given(name, written)
        value = np.atleast_1d(value) if written.shape else value.reshape(())
        if len(written.shape) > 1 and value.shape == (written.size,):
            value = value.reshape(written.shape)
        if value.ndim != len(written.shape):
            raise SdtError(f"cannot set '{name}' so: in the model it is {describe_type(written)}")
        return constant(value, written.span)

    def design(self, name: str, written: list[Node]) -> list[Any]:
        values = (
            self._given(name, written[0]) if name in self.overrides else np.array([n.value for n in written])
        )
        if values.ndim > 1 or (values.dtype.kind == "f" and not np.isfinite(values).all()):
            raise SdtError(f"cannot set '{name}' so: a design takes a list of single, finite values")
        values = np.atleast_1d(values)
        if values.dtype.kind != "U":
            values = tidy_steps(values) if name in self.overrides else tidy(values)
            values = (
                values.astype(int)
                if np.all((values == values.round()) & (np.abs(values) < 2**53))
                else values
            )
        return list(dict.fromkeys(values.tolist()))

    def table(self, name: Syntax) -> Table:
        if name.text not in self.tables:
            advice = f'Pass --data {name.text}=FILE, or data={{"{name.text}": …}} in Python.'
            raise name.span.error(f"no data is bound to '{name.text}'", advice)
        return self.tables[name.text]
