"""The usual scalar and vector functions."""

from typing import Any

import sdtframe

from . import enclosures as enclosures  # declares them
from . import scalars, vectors


@sdtframe.hookimpl
def sdt_functions() -> list[sdtframe.Function]:
    tables: list[dict[str, Any]] = [scalars.FUNCTIONS, vectors.FUNCTIONS]
    return [
        sdtframe.Function(function, name, ranks=ranks)
        for table in tables
        for name, (function, ranks) in table.items()
    ]
