"""Lets a distribution keep a parameter under a name that the base class uses, such as `noise`, `mean` or `trials`."""

from __future__ import annotations

import functools
from typing import Any

from sdtframe.plugin.distribution import Distribution

_MEMBERS = frozenset(name for name in vars(Distribution) if not name.startswith("_"))


def _fits(name: str, value: Any) -> bool:
    """Whether `value` can be what the base class means by `name`."""
    if name == "noise":
        return value is None or (isinstance(value, str) and value in ("normal", "uniform"))
    usual = getattr(Distribution, name)
    return callable(value) if callable(usual) else usual is None or isinstance(value, type(usual))


def unshadowed(distribution: Distribution) -> Distribution:
    """The distribution itself, or a view of it in which such names have their usual meaning."""
    names = ("noise", *_MEMBERS.intersection(vars(distribution)))
    if all(_fits(name, getattr(distribution, name)) for name in names):
        return distribution
    kind: Any = type(distribution)
    view = object.__new__(_view_of(kind))
    view.inner = distribution  # type: ignore[attr-defined]
    return view


@functools.lru_cache(64)
def _view_of(kind: Any) -> type[Distribution]:
    def forwarded(method: Any) -> Any:
        return lambda self, *given, **named: method(self.inner, *given, **named)

    members: dict[str, Any] = {"__getattr__": lambda self, name: getattr(vars(self).get("inner"), name)}
    for name in _MEMBERS:
        # As it is written, so that a static method or a class method stays one.
        owner = next(base for base in kind.__mro__ if name in vars(base))
        if owner is not Distribution and _fits(name, getattr(kind, name)):
            member = vars(owner)[name]
            is_method = callable(member) and not isinstance(member, staticmethod)
            members[name] = forwarded(member) if is_method else member
    return type(kind.__name__, (Distribution,), members | {"__module__": kind.__module__})
