"""Lays findings out as an xarray Dataset. docs/cube.md describes every variable."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.cube.findings import Findings
from sdtframe.cube.lazy import computed_here
from sdtframe.model.model import Model
from sdtframe.model.names import OUTPUT_NAMES
from sdtframe.model.problem import DEFAULT_PRIOR, Constraint, Rule, Unknown
from sdtframe.model.settings import Settings, Table
from sdtframe.numerics.arrays import Array, find_rows
from sdtframe.risk.engine import MEASURES, REPLICATES

if TYPE_CHECKING:
    import xarray as xr

SCHEMA = 2
_CELLS = ("state", "predictor")
_CHUNK_CELLS = 2**20


class _Layout:
    """Stacks what each design found along the design dimensions."""

    def __init__(
        self,
        designs: Mapping[str, list[Any]],
        findings: Mapping[tuple[int, ...], Findings],
        states: int,
        lazy: bool = False,
    ) -> None:
        self.designs, self.findings, self.states, self.lazy = designs, findings, states, lazy
        self.first = next(iter(findings.values()))

    def stack(
        self, dims: tuple[str, ...], part: Callable[[Findings], Any], fill: Any = np.nan
    ) -> tuple[tuple[str, ...], Array]:
        """With "state" first among `dims`, parts cover the feasible states only."""
        sizes = tuple(len(values) for values in self.designs.values())
        if self.lazy and dims[0] == "state":
            return (*dims, *self.designs), self._chunked(dims, part, fill, sizes)
        whole: Any = None
        for position, found in self.findings.items():
            values = np.asarray(part(found))
            by_state = dims[0] == "state"
            if whole is None:
                whole = np.full(
                    ((self.states,) if by_state else values.shape[:1]) + values.shape[1:] + sizes, fill
                )
            whole[(..., *position)][found.feasible if by_state else slice(None)] = values
        assert whole is not None
        return (*dims, *self.designs), whole

    def _chunked(
        self, dims: tuple[str, ...], part: Callable[[Findings], Any], fill: Any, sizes: tuple[int, ...]
    ) -> Any:
        """The same as a dask array. A chunk holds all states, for some predictors and some values of the last design."""
        import dask.array

        shape = [self.states, *np.shape(part(self.first.only(slice(1))))[1:], *sizes]
        steps = [*shape[: len(dims)], *(1 for _ in sizes)]
        by_rule = "predictor" in dims
        if by_rule:
            shape[1] = len(self.first.rules)
        for axis in [1] * by_rule + [-1] * bool(sizes):
            steps[axis] = max(1, min(shape[axis], _CHUNK_CELLS // math.prod(steps)))

        def chunk(block_info: Any) -> Array:
            spans = [slice(*span) for span in block_info[None]["array-location"]]
            values = np.full(block_info[None]["chunk-shape"], fill)
            for offset in np.ndindex(values.shape[len(dims) :]):
                position = tuple(span.start + k for span, k in zip(spans[len(dims) :], offset, strict=True))
                if (found := self.findings.get(position)) is not None:
                    values[(..., *offset)][found.feasible] = part(found.only(spans[1]) if by_rule else found)
            return values

        chunks = dask.array.core.normalize_chunks(tuple(steps), tuple(shape))
        meta = np.full((0,) * len(shape), fill)
        return dask.array.map_blocks(
            chunk, chunks=chunks, meta=meta, dtype=meta.dtype, name=f"cells-{uuid.uuid4().hex}"
        )

    def measures(self) -> dict[str, Any]:
        variables = {}
        for index, name in enumerate(MEASURES):
            for suffix, field in (("", "value"), ("_se", "se")):

                def cells(kind: str, found: Findings, index: int = index, field: str = field) -> Array:
                    return np.stack([getattr(own, field)[:, index] for own in getattr(found, kind)], 1)

                variables[name + suffix] = self.stack(_CELLS, functools.partial(cells, "estimates"))
                if len(self.first.levels):
                    variables[f"quantile_{name}{suffix}"] = self.stack(
                        (*_CELLS, "quantile_level"), functools.partial(cells, "quantiles")
                    )
        if self.first.weights:
            variables["prior_weight"] = self.stack(
                ("state", "prior"), lambda f: np.column_stack(list(f.weights.values())), 0.0
            )
        return variables | {
            name: (("state", f"{name}_element"), np.asarray(values))
            for name, values in self.first.arguments.items()
        }

    def coordinates(self) -> dict[str, Any]:
        first = self.first
        levels = {"quantile_level": first.levels} if len(first.levels) else {}
        return levels | ({"prior": np.array(list(first.weights))} if first.weights else {})

    def summaries(self, points: Array) -> tuple[dict[str, Any], Array]:
        keys = sorted({key for found in self.findings.values() for key, _ in found.summaries})

        def table(read: Callable[[Any], Any], fill: Any, *extra: str) -> tuple[tuple[str, ...], Array]:
            def part(found: Findings) -> Array:
                entries = (found.summaries.get((key, rule.label)) for key in keys for rule in found.rules)
                shape = (len(keys), len(found.rules), *(REPLICATES,) * len(extra))
                return np.reshape(
                    [np.full(shape[2:], fill) if entry is None else read(entry) for entry in entries], shape
                )

            return self.stack(("objective", "predictor", *extra), part, fill)

        bounds = (summary.bound for own in self.findings.values() for summary in own.summaries.values())
        found = [bound for bound in bounds if bound.witness is not None]
        places = np.array([bound.witness for bound in found]).reshape(len(found), points.shape[1])
        state = dict(zip(map(id, found), find_rows(places, points), strict=True))
        variables = {
            "summary_value": table(lambda s: s.bound.value, np.nan),
            "summary_lower": table(lambda s: s.bound.lower, -np.inf),
            "summary_upper": table(lambda s: s.bound.upper, np.inf),
            "summary_evidence": table(lambda s: s.bound.evidence, np.array("", "U9")),
            "summary_se": table(lambda s: s.bound.se, np.nan),
            "summary_state": table(lambda s: state.get(id(s.bound), -1), -1),
            "summary_certified": table(lambda s: s.certified, False),
            "summary_noise": table(lambda s: s.noise, 0.0, "replicate"),
        }
        dims, trusted = table(lambda s: s.trusted, True)
        return variables | {"trusted": (dims[1:], trusted.all(0))}, np.array(keys, str)

    def reports(self, taken: set[str]) -> tuple[dict[str, Any], dict[str, Any]]:
        """A standard error gives way to a name of the model's own, which `taken` lists."""
        variables, coordinates = {}, {}
        for name, first in self.first.statistics.items():
            width = max(found.statistics[name].value.shape[2] for found in self.findings.values())
            element = (f"{name}_element",) if width > 1 else ()
            if first.labels:
                coordinates[f"{name}_element"] = np.array(first.labels)
            has_se = first.se is not None and f"{name}_se" not in taken
            for suffix, field in (("", "value"), ("_se", "se"))[: 1 + has_se]:

                def part(found: Findings, name: str = name, field: str = field, width: int = width) -> Array:
                    values = getattr(found.statistics[name], field)
                    padded = np.pad(
                        values, ((0, 0), (0, 0), (0, width - values.shape[2])), constant_values=np.nan
                    )
                    return padded if width > 1 else padded[..., 0]

                variables[name + suffix] = self.stack((*_CELLS, *element), part)
        return variables, coordinates

    def parameters(self, tuned: set[str], taken: set[str]) -> dict[str, Any]:
        """Each family parameter by predictor, and by design too if it was tuned."""
        coordinates: dict[str, Any] = {}
        for name in dict.fromkeys(name for rule in self.first.rules for name in rule.parameters):
            is_text = any(isinstance(rule.parameters.get(name), str) for rule in self.first.rules)

            def values(found: Findings, name: str = name, is_text: bool = is_text) -> Array:
                return np.array(
                    [rule.parameters.get(name, "" if is_text else np.nan) for rule in found.rules],
                    str if is_text else float,
                )

            by_design = name in tuned and not is_text
            coordinates[f"parameter_{name}" if name in taken else name] = (
                self.stack(("predictor",), values) if by_design else ("predictor", values(self.first))
            )
        return coordinates


def bare_cube(findings: Findings, candidates: int) -> xr.Dataset:
    """Just enough for a criterion to rank the first `candidates` rules; they are no rivals to one another."""
    import xarray as xr

    states = len(findings.estimates[0].value)
    findings.feasible = np.ones(states, bool)
    layout = _Layout({}, {(): findings}, states)
    roles = ["candidate"] * candidates + [_role(rule.is_oracle) for rule in findings.rules[candidates:]]
    labels = [f"{index}" for index in range(candidates)] + [
        rule.label for rule in findings.rules[candidates:]
    ]
    coordinates = {
        "state": np.arange(states),
        "predictor": np.array(labels),
        "role": ("predictor", np.array(roles)),
    }
    reports, elements = layout.reports(set(findings.statistics))
    return xr.Dataset(
        layout.measures() | reports,
        coordinates | elements | layout.coordinates(),
        {"weights_are_nodes": 1, "priors": json.dumps(list(findings.weights))},
    )


def _role(is_oracle: bool) -> str:
    return "oracle" if is_oracle else "predictor"


@dataclasses.dataclass(frozen=True)
class Subject:
    """What a cube is about: a model, or a study that has only its designs."""

    text: str
    file: str
    designs: Mapping[str, list[Any]]
    unknowns: Sequence[Unknown] = ()
    rules: Sequence[Rule] = ()  # before they were tuned
    priors: Sequence[str] = ()
    constraints: Sequence[Constraint] = ()
    settings: Settings = dataclasses.field(default_factory=Settings)
    plugins: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, model: Model) -> Subject:
        first = model.first
        problem = first.unknowns, first.rules, list(first.priors), first.subject_to
        return cls(model.text, model.file, model.designs, *problem, model.settings, model.registry.versions)


def assemble(
    about: Model | Subject,
    points: Array,
    origins: Array,
    findings: Mapping[tuple[int, ...], Findings],
    criteria: list[dict[str, Any]],
    options: dict[str, Any],
    lazy: bool = False,
) -> xr.Dataset:
    """With `lazy`, the cells are laid out a chunk at a time, as they are asked for."""
    import xarray as xr

    model = about if isinstance(about, Subject) else Subject.of(about)
    layout = _Layout(model.designs, findings, len(points), lazy)
    rules, unknowns = layout.first.rules, model.unknowns
    summaries, objectives = layout.summaries(points)
    reports, report_coordinates = layout.reports(
        {*model.designs, *(u.name for u in unknowns), *layout.first.statistics}
    )
    variables = layout.measures() | reports | summaries
    variables["feasible"] = layout.stack(("state",), lambda found: np.ones(found.feasible.sum(), bool), False)
    variables["method"] = layout.stack(("predictor",), lambda found: found.methods, np.array("", "U9"))
    for name, table in model.settings.tables.items():
        dims = tuple(f"data_{name}_axis_{axis}" for axis in range(table.values.ndim))
        variables[f"data_{name}"] = (dims, table.values, {"columns": json.dumps(table.columns)})
    coordinates = {
        "state": np.arange(len(points)),
        "predictor": np.array([rule.label for rule in rules]),
        **{name: np.array(values) for name, values in model.designs.items()},
        **{u.name: (("state", *(f"{u.name}_element",) * len(u.shape)), u.of(points)) for u in unknowns},
        "origin": ("state", origins),
        "role": ("predictor", np.array([_role(rule.is_oracle) for rule in rules])),
        "family": ("predictor", np.array([rule.name for rule in rules])),
        "objective": objectives,
        **layout.coordinates(),
        **report_coordinates,
    }
    if constraints := model.constraints:
        variables["summary_bound"] = layout.stack(("constraint",), lambda found: found.bounds)
        coordinates["constraint"] = np.array([constraint.name for constraint in constraints])
    tuned = {
        rule.label: list(rule.intervals) for rule in model.rules if rule.intervals and not rule.is_oracle
    }
    parameters = layout.parameters(set().union(*tuned.values()), {*variables, *coordinates, *OUTPUT_NAMES})
    described = {
        "state_variables": [unknown.name for unknown in unknowns],
        "designs": list(model.designs),
        "parameters": list(parameters),
        "tuned": tuned,
        "priors": list(model.priors) or [DEFAULT_PRIOR],
        "data": list(model.settings.tables),
        "overrides": model.settings.overrides,
        "criteria": criteria,
        "constraints": [
            {name: getattr(constraint, name) for name in ("name", "measure", "sign", "label")}
            | {"conditional": constraint.where is not None}
            for constraint in constraints
        ],
        "options": options,
        "plugins": stored_plugins(model.plugins),
        "versions": {name: _version(name) for name in ("sdtframe", "numpy", "scipy")},
    }
    attrs: dict[str, Any] = {
        name: json.dumps(value, default=_plain, ensure_ascii=False) for name, value in described.items()
    }
    attrs |= {
        "schema": SCHEMA,
        "model": model.text,
        "model_file": PurePath(model.file).name,
        "seed": options["seed"],
        "draws": options["draws"],
    }
    cube = xr.Dataset(variables, coordinates | parameters, attrs)
    cube.attrs["fingerprint"] = fingerprint(cube)
    return cube


def stored_plugins(versions: Mapping[str, str]) -> dict[str, str]:
    """A file goes by its name alone, since a cube is passed around. Its digest tells namesakes apart."""
    names = [PurePath(plugin).name for plugin in versions]
    return {
        name if names.count(name) == 1 else f"{version}/{name}": version
        for name, version in zip(names, versions.values(), strict=True)
    }


@functools.cache
def _version(package: str) -> str:
    return importlib.metadata.version(package)


def _plain(value: Any) -> Any:
    return sorted(value) if isinstance(value, set | frozenset) else np.asarray(value).tolist()


def fingerprint(cube: xr.Dataset) -> str:
    """Changes when a cube is cut or its numbers are edited."""
    digest = hashlib.blake2b(repr(cube.variables["regret"].shape).encode(), digest_size=8)
    with computed_here(cube):
        for name in MEASURES:
            cells = cube.variables[name]
            cells = cells[:: 1 + cells.size // 100_000] if cells.size >= 100_000 else cells
            digest.update(np.ascontiguousarray(cells.values).data)
    return digest.hexdigest()


def stored_tables(cube: xr.Dataset) -> dict[str, Table]:
    tables = {name: cube[f"data_{name}"] for name in json.loads(cube.attrs["data"])}
    return {
        name: Table(table.values, tuple(json.loads(table.attrs["columns"]))) for name, table in tables.items()
    }
