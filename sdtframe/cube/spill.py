"""Arrays that wait in a scratch file, so that a cube can be larger than memory."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sdtframe.cube.findings import Findings
from sdtframe.errors import SdtError
from sdtframe.numerics.arrays import Array


class SpillFile:
    """The file has no name, so it is gone however the run ends. It lies beside `out`, where there is room."""

    def __init__(self, out: str | os.PathLike[str]) -> None:
        self._out, self._lock = Path(out), threading.Lock()
        with self._opened():
            self._file = tempfile.TemporaryFile(dir=self._out.parent)  # noqa: SIM115

    def close(self) -> None:
        with self._opened():
            self._file.close()

    @contextmanager
    def _opened(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except OSError as error:
            raise SdtError(f"cannot write {self._out}: {error.strerror}") from None

    def put(self, array: Array) -> Any:
        array = np.ascontiguousarray(array)
        with self._opened():
            # Exact results have standard errors of 0, which take no room.
            start = self._file.seek(0, os.SEEK_END) if array.view(np.uint8).any() else None
            if start is not None:
                self._file.write(array.data)
        return _Spilled(self, start, array.shape, array.dtype)

    def read(self, start: int, array: Array) -> None:
        with self._opened():
            self._file.seek(start)
            self._file.readinto(array.data)

    def keep(self, record: Any) -> Any:
        """A stand-in for an Estimate or a Recorded, which reads an array each time that it is asked for."""
        return _Kept({k: self.put(v) if isinstance(v, np.ndarray) else v for k, v in vars(record).items()})

    def keep_rest(self, findings: Findings) -> None:
        """Its estimates are on the spill already."""
        findings.statistics = {name: self.keep(own) for name, own in findings.statistics.items()}
        findings.weights = {name: self.put(own) for name, own in findings.weights.items()}
        findings.arguments = {name: self.put(own) for name, own in findings.arguments.items()}


class _Spilled:
    def __init__(self, spill: SpillFile, start: int | None, shape: tuple[int, ...], dtype: Any) -> None:
        self.place = spill, start, shape, dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        spill, start, shape, own = self.place
        array = np.zeros(shape, own)
        if start is not None:
            spill.read(start, array)
        return np.asarray(array, dtype)


class _Kept:
    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_fields", ()):
            raise AttributeError(name)
        value = self._fields[name]
        return np.asarray(value) if isinstance(value, _Spilled) else value
