"""Shortens the lists of values of a sample that is too large with all of them.

An endless support is listed until 1e-300 is left, and a few rows of it make billions of samples. Most of those
values add nothing, but which do depends on the loss: E 2ˣ for a Poisson x comes from far out in the tail. So a
value goes by its contribution, probability × loss, on samples that hold it in one row and in every row. That
is an estimate, and no maximum that rests on it is proved.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.experiment.finite import Cells, Factor
from sdtframe.experiment.joint import cell_frame
from sdtframe.graph.atoms import Atoms
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, chunks

_IMPROBABLE = 1e-20  # a value that is more probable in some state always stays
_NEGLIGIBLE = 1e-14  # of all that the values contribute in a state
_MOST_FACTORS, _NUMBERS_AT_ONCE = 8, 2**20


def _samples(factor: Factor, atoms: Array, usual: int) -> Cells:
    """For each of the atoms, one row of it among `usual` ones; and then, for each, nothing but it."""
    if factor.block.count is None:
        return Cells(np.tile(atoms, 2))
    one, rest = (1.0 * (own[..., None] == np.arange(len(factor.atoms))) for own in (atoms, np.array(usual)))
    return Cells(np.concatenate([one + (factor.rows - 1) * rest, factor.rows * one]))


def _largest_loss(
    integrand: Integrand, factors: Sequence[Factor], cells: Sequence[Cells], axis: int, points: Array
) -> Array:
    """state × cell of one factor, over the cells of the others; infinite where the answer fails."""
    task, frame = integrand.task, integrand.task.enter(cell_frame(factors, cells, points))
    loss = np.abs(task.regret(frame, integrand.answer)) + np.abs(task.oracle_risk(frame))
    failed = np.atleast_1d(task.unusable(frame, integrand.answer)).any(-1, keepdims=True)
    loss = np.broadcast_to(
        np.where(failed | np.isnan(loss), np.inf, loss), (*map(len, cells), len(points), 1)
    )
    return np.moveaxis(loss[..., 0], axis, 0).reshape(len(cells[axis]), -1, len(points)).max(1).T


def _is_joint(factor: Factor) -> bool:
    """Its atoms are of several numbers, and so in no order."""
    return sum(step.draw.size for step in getattr(factor.atoms, "steps", ())) > 1


def _shortened(integrand: Integrand, factors: Sequence[Factor], reference: Array) -> list[Factor]:
    chances = [factor.probabilities(reference) for factor in factors]
    highest = [own.max(0) for own in chances]
    # While one factor runs through its values, each other is at its usual one, and at the rarest that stays.
    usual = [int(own.sum(0).argmax()) for own in chances]
    rarest = [int(np.where(own >= _IMPROBABLE, own, 1).argmin()) for own in highest]
    others = [
        Cells(_samples(f, np.array([a, b]), a).counts[2:])
        for f, a, b in zip(factors, usual, rarest, strict=True)
    ]
    shorter = list(factors)
    for axis, factor in enumerate(factors):
        doubtful = (highest[axis] > 0) & (highest[axis] < _IMPROBABLE)
        # Between the values that are likely in two of these states lie those that are in others.
        doubtful[slice(*np.flatnonzero(highest[axis] >= _IMPROBABLE)[[0, -1]])] &= _is_joint(factor)
        if type(factor.atoms) is not Atoms or factor.successes is not None or not doubtful.any():
            continue
        losses = []
        for part in chunks(len(doubtful), _NUMBERS_AT_ONCE / 2 ** len(factors) / len(reference)):
            own = _samples(factor, np.arange(part.start, part.stop), usual[axis])
            loss = _largest_loss(
                integrand, factors, [*others[:axis], own, *others[axis + 1 :]], axis, reference
            )
            losses.append(loss.reshape(len(reference), 2, -1).max(1))
        adds = np.where(chances[axis] > 0, chances[axis] * np.hstack(losses), 0)
        matters = ~(adds <= _NEGLIGIBLE * adds.sum(1, where=np.isfinite(adds), keepdims=True)).all(0)
        least = highest[axis][matters].min(initial=_IMPROBABLE)
        shorter[axis] = dataclasses.replace(
            factor, atoms=factor.atoms.only(~doubtful | (highest[axis] >= least))
        )
    return shorter


def shortened(integrand: Integrand, factors: list[Factor], reference: Array) -> list[Factor]:
    """The same factors where that cannot be judged. Of two results for one factor, the longer holds the shorter."""
    if (
        len(factors) > _MOST_FACTORS
        or sum(min(f.rows, len(f.atoms) - 1) for f in factors) > 2 * _MOST_FACTORS
    ):
        return factors  # too large at any length
    if all(len(factor.atoms) <= 2 for factor in factors):
        return factors
    try:
        with np.errstate(all="ignore"):
            return _shortened(integrand, factors, reference)
    except SdtError:  # a reference state may be one that the model rules out
        return factors
