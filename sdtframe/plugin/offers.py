"""What the hooks return: a callable, its name in model files, and the promises it makes."""

from __future__ import annotations

import argparse
import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal


@dataclass(frozen=True)
class Offer:
    function: Callable[..., Any]
    name: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or getattr(self.function, "__name__", ""))

    def supplied(self) -> tuple[str, ...]:
        """Parameters that the framework fills, and a model file does not."""
        return ()

    def signature(self) -> inspect.Signature:
        """The parameters as a model file sees them."""
        return self._signature

    @cached_property
    def _declared(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def _signature(self) -> inspect.Signature:
        parameters = self._declared.parameters.values()
        hidden = self.supplied()
        return inspect.Signature(
            [p.replace(annotation=inspect.Parameter.empty) for p in parameters if p.name not in hidden]
        )

    def takes(self, parameter: str) -> bool:
        return parameter in self._declared.parameters


TABLE_ROW_OF = "table_row_of_"


@dataclass(frozen=True)
class Predictor(Offer):
    """A function of whole sample columns. See docs/plugins.md for each promise."""

    _: KW_ONLY
    order_invariant: bool = False
    batched: bool = False
    weighted: bool = False
    affine: bool = False
    # For some arguments, by position: the values between which the answer does not change with that one.
    steps: Mapping[int, Any] | None = field(default=None, compare=False)
    features: str | None = None
    returns: Literal["scalar", "column", "action"] | None = None
    check: Callable[..., None] | None = None  # gets a call's constant arguments by name, as the model loads
    seconds: float | None = None  # roughly, for one sample: a dear predictor gets fewer draws by default

    def supplied(self) -> tuple[str, ...]:
        learner = ("new", "loss", "loss_arguments") if self.features else ()
        rows = (name for name in self._declared.parameters if name.startswith(TABLE_ROW_OF))
        return ("rng", "actions", *learner, *rows, *(("constants",) if self.batched else ()))


@dataclass(frozen=True)
class Function(Offer):
    """A helper that can be called in any expression. On sample variables it works row by row.

    With `ranks`, it broadcasts like a NumPy generalised ufunc: each named parameter has that many
    axes of its own at the end, and the others none. Without, it is called on one value at a time.
    """

    _: KW_ONLY
    ranks: dict[str, int] | None = None
    distributions: tuple[str, ...] = ()  # the parameters that take a Distribution; it then broadcasts too


@dataclass(frozen=True)
class Loss(Offer):
    """`function(answer, outcome, …)` on arrays that broadcast, or a subclass of LossFunction."""

    def supplied(self) -> tuple[str, ...]:
        if inspect.isclass(self.function):
            return ()
        return tuple(inspect.signature(self.function).parameters)[:2]


@dataclass(frozen=True)
class StateFamily(Offer):
    """`function(size, …)` gives the Region of a vector with `size` elements."""

    def supplied(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.function).parameters)[:1]


@dataclass(frozen=True)
class Objective:
    """A summary over states that a criterion needs, and that a run must therefore get right.

    `measure` is "risk", "regret" or a report; with `level`, that quantile of it across samples. `against`
    subtracts the same measure of a rival: "best", a label, or "each" for every other predictor in
    turn. `within` is an argument that varies with the state; each of its values is searched apart.
    `where` is such an argument too, and only the states in which it holds count.
    """

    summary: Literal["max", "min", "mean"] = "max"
    measure: str = "regret"
    _: KW_ONLY
    against: str | None = None
    level: float | None = None
    prior: str | None = None  # for "mean": a named prior, or "each" for all of them
    within: Any = None
    where: Any = None
    search: bool = True  # False: only record the measure at the states that the run visits anyway


@dataclass(frozen=True)
class Criterion(Offer):
    """`function(cube, …)` reduces a cube to a value for each predictor and design; lower is better.

    `needs` takes the same arguments less the cube, and lists the objectives that `function` reads.
    """

    _: KW_ONLY
    needs: Callable[..., list[Objective]] | None = None
    title: str = ""  # what the value is, as a heading
    bounded: bool = False  # its `value_lower` and `value_upper` are true bounds on its `value`
    worst_case: bool = (
        False  # its value is the maximum that it `needs` first, so any one state bounds it from below
    )

    def supplied(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.function).parameters)[:1]


@dataclass(frozen=True)
class Command:
    """A subcommand of `sdt`."""

    name: str
    help: str
    configure: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], None]
