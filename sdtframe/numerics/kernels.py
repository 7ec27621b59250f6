"""Loops compiled by Numba."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit(**options)`, with the machine code kept on disk wherever Numba has a folder to write in."""
    import numba

    def decorate(function: Callable[..., Any]) -> Any:
        kernel = numba.njit(**options)(function)
        # Numba's own cache=True refuses to load where both the install and the home folder are read-only.
        with suppress(RuntimeError, AttributeError):  # the latter under NUMBA_DISABLE_JIT
            kernel.enable_caching()
        return kernel

    return decorate
