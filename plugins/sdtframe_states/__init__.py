"""Structured sets for vector states."""

import sdtframe

from .families import Ball, Monotone, Simplex, Sparse


@sdtframe.hookimpl
def sdt_state_families() -> list[sdtframe.StateFamily]:
    return [
        sdtframe.StateFamily(family, family.__name__.lower()) for family in (Simplex, Ball, Monotone, Sparse)
    ]
