"""A model's sample, read from a table."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.data.columns import column_key, find_column, numeric_columns
from sdtframe.errors import SdtError, suggest
from sdtframe.graph.arithmetic import first, function_of
from sdtframe.graph.atoms import list_atoms
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Block, Draw, Node, draws_of, leaves_of, walk
from sdtframe.graph.variables import shown
from sdtframe.graph.varying import varies
from sdtframe.model.model import Model
from sdtframe.model.problem import Problem
from sdtframe.model.resampling import TABLE_ROW
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.rounding import whole

if TYPE_CHECKING:
    import pandas as pd

_MOST_SIZES_TRIED = 300


class ObservedSample:
    """The sample variables that a model's predictors read. `columns` maps a variable to its column."""

    def __init__(self, model: Model, table: pd.DataFrame, columns: Mapping[str, str]) -> None:
        self.table, self.columns, self.source = table, columns, table.attrs["source"]
        visible = {v.detail.name: v for v in model.first.variables if v.detail.role == "visible"}
        for name in columns.keys() - visible.keys():
            raise SdtError(f"predictors see no variable '{name}'. {suggest(name, visible)}")
        self.values: dict[str, Array] = {}
        self.cautions: dict[str, str] = {}
        self.rows: dict[str, int] = {}  # of each block that has them
        wanted = self._wanted(visible, [rule.answer for rule in model.first.rules if not rule.is_oracle])
        blocks = dict.fromkeys(variable.detail.block for variable in wanted)
        for block in blocks:
            self._read(block, [v for v in wanted if v.detail.block == block], alone=len(blocks) == 1)

    def _labels(self, variable: Node) -> list[str]:
        """Its own column, or for a vector in each row, those that add a number to its name."""
        name = column_key(self.columns.get(variable.detail.name, variable.detail.name))
        keys = [(column_key(label), label) for label in self.table.columns]
        if (variable.rows is None or not variable.shape) and name in dict(keys):
            return [find_column(self.table, self.columns.get(variable.detail.name, variable.detail.name))]
        if (variable.rows is None or not variable.shape) and name.endswith("]"):  # y[2], of a repeated sample
            return [
                label for key, label in keys if re.sub(r"[ \[\]]", "", key) == re.sub(r"[ \[\]]", "", name)
            ][:1]
        numbered = [(re.fullmatch(rf"{re.escape(name)} ?\[?(\d+)\]?", key), label) for key, label in keys]
        found = sorted((int(match[1]), label) for match, label in numbered if match and variable.shape)
        return [label for _, label in found]

    def _wanted(self, visible: dict[str, Node], nodes: list[Node]) -> list[Node]:
        """The variables to read. One that has no column is computed, if its line needs only what is seen."""
        wanted: list[Node] = []
        for leaf in (leaf for leaf in leaves_of(nodes, "visible") if leaf.detail.name != TABLE_ROW):
            variable = visible[leaf.detail.name.removeprefix("observed(").removesuffix(")")]
            name, definition = variable.detail.name, variable.args[0]
            drawn = any(isinstance(part.detail, Draw) for part in walk([definition]))
            if self._labels(variable):
                wanted.append(variable)
            elif not drawn and definition.roles <= {"visible"} and name not in self.columns:
                wanted += self._wanted(visible, [definition])
            else:
                column = self.columns.get(name, name)
                form = (
                    f"columns {column}1 to {column}{variable.size}"
                    if variable.rows and variable.shape
                    else f"column '{column}'"
                )
                listing = ", ".join(self.table.columns[:20])
                raise SdtError(
                    f"{self.source} has no {form}. It has: {listing}. Name one with --column {name}=COLUMN."
                )
        return list(dict.fromkeys(wanted))

    def _read(self, block: Block, variables: list[Node], alone: bool) -> None:
        labels = {variable: self._labels(variable) for variable in variables}
        table = self.table
        if block.count is not None and not alone and any(v.present is None for v in variables):
            table = self._down_to_last_value([label for own in labels.values() for label in own])
        for variable, own in labels.items():
            part = table if block.count is not None or alone else self._down_to_last_value(own)
            values = numeric_columns(part, own, missing=variable.present is not None)
            blank = table.attrs.get("blank_at_end", 0)
            if blank and table.shape[1] == 1 and variable.present is not None and block.count is not None:
                raise SdtError(
                    f"{self.source} is blank after row {table.index[-1]}, so the sample size is in doubt: it is "
                    f"{len(table):,}, or {len(table) + blank:,} if the blank rows at the end are missing values. "
                    "Write NA in those that are, and delete the others."
                )
            found = values.size if block.count is None else len(own)
            if found != variable.size:
                raise SdtError(
                    f"in the model '{variable.detail.name}' has {variable.size} values, and {self.source} "
                    f"gives it {found}. If a constant sets its size, change that with --set."
                )
            self.values[variable.detail.name] = values.reshape(
                (len(part),) * (block.count is not None) + variable.shape
            )
        if block.count is not None:
            self.rows[block.name] = len(table)

    def _down_to_last_value(self, labels: list[str]) -> pd.DataFrame:
        """Blocks stand side by side, so a shorter one ends in empty cells."""
        filled = np.isfinite(numeric_columns(self.table, labels, missing=True)).any(axis=1)
        return self.table.iloc[: np.flatnonzero(filled).max(initial=-1) + 1]

    def summary(self) -> str:
        parts = []
        for name, values in self.values.items():
            missing = int(np.isnan(values).sum())
            gaps = f", {missing:,} of them missing" * bool(missing)
            parts.append(f"{name} has {values.size:,} value{'s' * (values.size != 1)}{gaps}")
        index = self.table.index
        if blank := index[-1] - index[0] + 1 - len(index) + self.table.attrs.get("blank_at_end", 0):
            parts.append(f"{blank:,} wholly blank rows are not counted")
        return f"In {self.source}, {'; '.join(parts) or 'no predictor reads a column'}."

    def fits(self, problem: Problem) -> bool:
        blocks = {variable.detail.block.name: variable.detail.block for variable in problem.variables}
        return all(varies(blocks[name]) or blocks[name].count == rows for name, rows in self.rows.items())

    def counts(self, problem: Problem, bound: Mapping[Node, Array]) -> dict[Block, Array]:
        """For a Frame: the rows of each block whose number follows the data, which must be as many as they call for."""
        read = [v for v in problem.variables if v in bound and varies(v.rows)]
        counts = {v.detail.block: np.ones(self.rows[v.detail.block.name]) for v in read}
        for variable in (v for v in read if v.args[1].leaves <= bound.keys()):
            due, found = (
                Frame(bound=bound, counts=counts)[variable.args[1]].item(),
                len(counts[variable.detail.block]),
            )
            if whole(due) != found:
                raise SdtError(
                    f"{self.source} has {found} rows of {variable.detail.name}, and after these earlier data "
                    f"the model takes {shown(due)}"
                )
        return counts

    def resized(self, model: Model) -> Model:
        """The model, with whatever sets its sample sizes overridden to give those of the table."""
        sizes = sorted({*self.rows.values(), sum(self.rows.values())})
        free = [name for name in _size_names(model, self.values) if name not in model.settings.overrides]
        options: list[list[Any]] = [
            [*model.designs[name], *sizes] if name in model.designs else [None, *sizes] for name in free
        ]
        found = []
        for values in itertools.islice(itertools.product(*map(dict.fromkeys, options)), _MOST_SIZES_TRIED):
            chosen = {name: value for name, value in zip(free, values, strict=True) if value is not None}
            settings = dataclasses.replace(model.settings, overrides={**model.settings.overrides, **chosen})
            try:
                candidate = Model(model.text, model.file, model.registry, settings)
            except SdtError:
                continue  # most of these sizes are wrong, and some make no model at all
            if all(self.fits(problem) for _, problem in candidate.problems()):
                found.append((chosen, candidate))
        fewest = min((len(chosen) for chosen, _ in found), default=0)
        if len(simplest := [candidate for chosen, candidate in found if len(chosen) == fewest]) == 1:
            return simplest[0]
        counts = " and ".join(map(str, self.rows.values()))
        names = ", ".join(_size_names(model, self.values))
        problem = "several settings of the model give" if found else "the model does not give"
        advice = f" Set {names} with --set, to values that the model allows." if names else ""
        raise SdtError(f"{self.source} has {counts} rows, and {problem} that sample size.{advice}")

    def bindings(self, problem: Problem) -> dict[Node, Array]:
        """For a Frame, once the values are known to be ones that the model can give."""
        bound = {}
        for leaf in leaves_of([rule.answer for rule in problem.rules if not rule.is_oracle], "visible"):
            if leaf.detail.name == TABLE_ROW:  # the rows of a file are all different members
                bound[leaf] = np.arange(float(self.rows[leaf.detail.block.name]))[None, None]
        for variable in problem.variables:
            if (values := self.values.get(variable.detail.name)) is None:
                continue
            self._refuse_impossible(variable, values, problem.reference)
            present = ~np.isnan(values)
            bound[variable] = np.where(present, values, 0)[None, None]
            if variable.present is not None:
                if variable.present.shape != variable.shape:
                    present = np.asarray(present.all(axis=-1))
                bound[variable.present] = present[None, None]
        return bound

    def _refuse_impossible(self, variable: Node, values: Array, reference: Array) -> None:
        """The maximum regret says nothing about a sample from outside the model."""
        atoms = None if variable.shape else list_atoms([variable], draws_of([variable]), reference)
        if atoms is None:
            self._note_far_values(variable, values, reference)
            return
        possible = atoms.values[variable]
        if variable.present is not None:
            possible = possible[atoms.values[variable.present] == 1]
        for value in np.unique(values[~np.isnan(values)]):
            if not np.isclose(value, possible, rtol=1e-6, atol=1e-9).any():
                row = self.table.index[int(np.argmax(values == value))]
                raise SdtError(
                    f"{self.source}, row {row}: {variable.detail.name} is {shown(value)}, but in the model it "
                    f"is one of {shown(np.unique(possible), 12)}"
                )

    def _note_far_values(self, variable: Node, values: Array, reference: Array) -> None:
        """Only a caution: the reference states stand for the state space, but are not all of it."""
        draw = variable.args[0]
        while function_of(draw) is first:  # y ~ … when …
            draw = draw.args[0]
        if not isinstance(draw.detail, Draw) or draw.args[0].draws or not kind_of(draw).integrable():
            return
        distribution = Frame(reference)[draw.args[0]]
        if distribution.multivariate:
            return
        low, high = (distribution.from_score(np.full(variable.shape, score)) for score in (-8.0, 8.0))
        if (outside := (values < np.nanmin(low) - 1e-9) | (values > np.nanmax(high) + 1e-9)).any():
            self.cautions[variable.detail.name] = (
                f"{self.source} has {variable.detail.name} = {shown(values[outside][0])}, which the model "
                "all but rules out. The maximum regret holds only for samples from the model."
            )


def _size_names(model: Model, variables: Iterable[str]) -> list[str]:
    """The designs and constants on which the number of rows of `variables` rests."""
    names = {name.partition("[")[0] for name in variables}
    counts = [
        count
        for count, _, *lines in (each.children for each in model.statements if each.kind == "sample")
        if count is not None and any(line.children[1].text in names for line in lines)
    ]
    defined = {s.children[0].text: s for s in model.statements if s.kind in ("const", "let", "design")}

    def roots(syntax: Any) -> Iterator[str]:
        for name in (part.text for part in syntax.walk() if part.kind == "NAME" and part.text in defined):
            inner = [] if defined[name].kind == "design" else list(roots(defined[name].children[1]))
            yield from inner or [name] * (defined[name].kind != "let")

    return list(dict.fromkeys(name for count in counts for name in roots(count)))
