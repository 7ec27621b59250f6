"""Structured sets for vector states."""

import sdtframe

from .families import Ball, Monotone, Simplex, Sparse
from .reweightings import ChiSquare, Cvar, Groups, KullbackLeibler, Label, Reweighting, reweighted

__all__ = ["REWEIGHTINGS", "Reweighting"]

REWEIGHTINGS: dict[str, type[Reweighting]] = {
    "groups": Groups,
    "label": Label,
    "kl": KullbackLeibler,
    "chi_square": ChiSquare,
    "cvar": Cvar,
}


@sdtframe.hookimpl
def sdt_state_families() -> list[sdtframe.StateFamily]:
    families = {family.__name__.lower(): family for family in (Simplex, Ball, Monotone, Sparse)}
    return [sdtframe.StateFamily(family, name) for name, family in (families | REWEIGHTINGS).items()]


@sdtframe.hookimpl
def sdt_functions() -> list[sdtframe.Function]:
    return [sdtframe.Function(reweighted, ranks={"shares": 1, "groups": 1})]
