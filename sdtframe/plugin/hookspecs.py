"""The hooks that a plugin may implement. Each returns a list."""

from __future__ import annotations

import pluggy

from sdtframe.plugin.distribution import Distribution
from sdtframe.plugin.offers import Command, Criterion, Function, Loss, Predictor, StateFamily

hookspec = pluggy.HookspecMarker("sdtframe")
hookimpl = pluggy.HookimplMarker("sdtframe")


@hookspec
def sdt_predictors() -> list[Predictor]:
    """Rules from a sample to an answer."""
    return []


@hookspec
def sdt_functions() -> list[Function]:
    """Helpers for any expression."""
    return []


@hookspec
def sdt_distributions() -> list[type[Distribution]]:
    """What may follow `~`."""
    return []


@hookspec
def sdt_losses() -> list[Loss]:
    """What may follow `loss`."""
    return []


@hookspec
def sdt_criteria() -> list[Criterion]:
    """What may follow `criterion`."""
    return []


@hookspec
def sdt_state_families() -> list[StateFamily]:
    """What may follow `state s[k] in`."""
    return []


@hookspec
def sdt_commands() -> list[Command]:
    """Subcommands of `sdt`."""
    return []
