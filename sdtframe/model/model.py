"""A checked model, and how to get one from a file or a string."""

from __future__ import annotations

import copy
import html
import itertools
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sdtframe import limits
from sdtframe.errors import SdtError
from sdtframe.graph.variables import assignments
from sdtframe.language.parser import parse_statements
from sdtframe.model.builtins import BUILTINS
from sdtframe.model.checker import Checker
from sdtframe.model.costs import cancelled_costs
from sdtframe.model.data import bind_tables
from sdtframe.model.problem import CriterionUse, Problem
from sdtframe.model.settings import Settings
from sdtframe.numerics.quadrature import NotConverged
from sdtframe.plugin.registry import Registry

_CHECKED_AT_ONCE = 8


class Model:
    """`designs` holds the values of each design; `problem(design)` is the model at one combination.

    A design in `intervals` has still to be chosen. Till then its values are the middle and the ends.
    """

    def __init__(self, text: str, file: str, registry: Registry, settings: Settings) -> None:
        self.text, self.file, self.registry, self.settings = text, file, registry, settings
        for name in {name for name, own in BUILTINS.items() if own.reserved} & registry.callables.keys():
            source = registry.sources["callables", name]
            raise SdtError(f"the plugin {source} offers '{name}', which is part of the language. Rename it.")
        self.statements = parse_statements(text, file)
        settings.refuse_strangers(self.statements)
        self._problems: dict[tuple[Any, ...], Problem | None] = {}
        self.designs: dict[str, list[Any]] = {}
        self._only: set[tuple[Any, ...]] = set()
        checker, _ = self._check({})
        self.designs, self.intervals = checker.designs, checker.intervals
        self.cautions = cancelled_costs(self.statements, checker.scope, checker.names)
        if math.prod(map(len, self.designs.values())) > limits.DESIGNS:
            raise SdtError(f"{file}: a model may have {limits.DESIGNS:,} combinations of designs at most")
        # The first few now, so that most faults show on loading; `problems` checks the others.
        problems = [problem for _, problem in itertools.islice(self.problems(), _CHECKED_AT_ONCE)]
        if not problems:
            assert checker.excluded_by is not None
            raise checker.excluded_by.error("no design meets this requirement")
        self.first = problems[0]

    def _check(self, design: Mapping[str, Any]) -> tuple[Checker, Problem | None]:
        checker = Checker(self.statements, self.file, self.registry, self.settings, design, self.designs)
        try:
            with np.errstate(all="ignore"):
                problem = checker.check()
        except NotConverged:
            raise SdtError(f"{self.file}: a mean or variance in the model does not exist") from None
        if len(self._problems) < _CHECKED_AT_ONCE:
            self._problems[tuple(checker.design.values())] = problem
        return checker, problem

    def problem(self, design: Mapping[str, Any]) -> Problem | None:
        """None if a `require` rules the design out. Its values need not be among the model's own."""
        design = {name: design[name] for name in self.designs}
        if self._only and tuple(design.values()) not in self._only:
            return None
        if (key := tuple(design.values())) in self._problems:
            return self._problems[key]
        return self._check(design)[1]

    def problems(self) -> Iterator[tuple[tuple[int, ...], Problem]]:
        """Each allowed design, with its position along each design dimension."""
        for position in itertools.product(*(range(len(values)) for values in self.designs.values())):
            design = {
                name: values[at] for (name, values), at in zip(self.designs.items(), position, strict=True)
            }
            if (problem := self.problem(design)) is not None:
                yield position, problem

    def only(self, designs: Sequence[Mapping[str, Any]]) -> Model:
        """The model at these combinations alone, of which one at least must be allowed."""
        model = copy.copy(self)
        model._only = {tuple(design[name] for name in self.designs) for design in designs}
        model.designs, model.intervals = {}, {}
        for name, values in self.designs.items():
            used = {design[name] for design in designs}
            model.designs[name] = sorted(used) if name in self.intervals else [v for v in values if v in used]
        model.first = next(model.problems())[1]
        return model

    def refuse_intervals(self) -> None:
        for name in self.intervals:
            raise SdtError(
                f"{self.file}: the design '{name}' ranges over an interval, whose best value only run and design find, for a predictor. "
                f"Give it one: --set {name}=VALUE"
            )

    def criterion(self, text: str) -> CriterionUse:
        """A criterion as it would be typed on a last line of the model, where it can name the states."""
        statements = [*self.statements, *parse_statements(f"criterion {text}", "--criterion")[:1]]
        checker = Checker(
            statements, self.file, self.registry, self.settings, self.first.design, self.designs
        )
        with np.errstate(all="ignore"):
            checker.check()
        return checker.criteria[-1]

    def __repr__(self) -> str:
        states = ", ".join(unknown.name for unknown in self.first.unknowns) or "none"
        return f"<Model {self.file}: states {states}; designs {self.designs}; {len(self.first.rules)} predictors>"

    def _repr_html_(self) -> str:
        """For a notebook, which always has Pygments."""
        from sdtframe.grammars.pygments_lexer import highlighted

        changed = assignments(self.settings.overrides)
        heading = self.file + f", with {changed}" * bool(changed)
        return f"<p><strong>{html.escape(heading)}</strong></p>{highlighted(self.text)}"


def parse(
    text: str,
    overrides: Mapping[str, Any] | None = None,
    plugins: Iterable[Any] = (),
    data: Mapping[str, Any] | None = None,
    *,
    file: str = "<model>",
) -> Model:
    """Checks a model given as a string.

    `overrides` replaces constants and designs. `plugins` are files, modules, objects with hooks, or
    single offers such as `Predictor(f)`. `data` binds each `data` statement to an array, a DataFrame or a file.
    """
    tables = bind_tables(data, parse_statements(text, file)) if data else {}
    model = Model(text, file, Registry(plugins), Settings(dict(overrides or {}), tables))
    for caution in model.cautions:
        warnings.warn(caution, stacklevel=2)
    return model


def load(
    path: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    plugins: Iterable[Any] = (),
    data: Mapping[str, Any] | None = None,
) -> Model:
    """Checks a model file. The arguments are those of `parse`."""
    try:
        with Path(path).open(encoding="utf-8-sig") as stream:
            text = stream.read(limits.FILE_CHARACTERS + 1)
    except OSError as error:
        raise SdtError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SdtError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    return parse(text, overrides, plugins, data, file=str(path))
