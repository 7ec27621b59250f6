"""Digests of jobs by all that decides their results: arrays, expressions, and the code of plugins."""

from __future__ import annotations

import ast
import dis
import functools
import hashlib
import io
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from sdtframe.errors import Span
from sdtframe.graph.node import Node
from sdtframe.model.tasks import Integrand, Task
from sdtframe.plugin import sources
from sdtframe.plugin.offers import Offer
from sdtframe.runtime.jobs import Lasting

_PLAIN = {type(None), bool, int, float, complex, str, bytes, range, slice, type(...)}
_LASTING = (Node, Integrand, Task, Lasting, Offer, type, types.FunctionType)  # digested once a run
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_NUMERICAL = ("numpy", "scipy", "numba")
_REFLECTION = {"globals", "eval", "exec", "vars", "getattr", "__dict__"}
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_BOOKKEEPING = {"__dict__", "__weakref__", "__module__", "__doc__", "__firstlineno__", "__slotnames__"}
_BOOKKEEPING |= {"_abc_impl", "__annotations__", "__dataclass_fields__", "__dataclass_params__"}


class Opaque(Exception):
    """Something that a result depends on has no content to digest, such as a connection to a database."""


class Content:
    """Installed code is known by its package's source. The user's own is known by its value in memory:
    byte code, defaults, closures and the globals that it names. So one function can be edited, or another
    added beside it, and the rest keep their digests.
    """

    def __init__(self) -> None:
        # What the latest digest met of code that is not ours or a numerical library's, as (module, name).
        self.foreign: set[tuple[str, str]] = set()
        # Holding the object keeps its id from being reused.
        self._known: dict[int, tuple[Any, bytes, set[tuple[str, str]]]] = {}
        self._open: dict[int, int] = {}  # the depth of each object that is being digested
        self._reach = 0  # the outermost of them that a cycle led back to: digests inside it leave it out
        self._stamp = functools.cache(sources.stamp)
        self._origin = functools.cache(sources.origin)

    def __call__(self, thing: Any) -> bytes:
        self.foreign = set()
        try:
            return self._digest(thing)
        except RecursionError:
            raise Opaque("an object that is nested too deeply") from None

    def _digest(self, thing: Any) -> bytes:
        kind = type(thing)
        if kind in _PLAIN:
            return f"{thing!r};".encode("utf-8", "backslashreplace")
        if known := self._known.get(id(thing)):
            self.foreign |= known[2]
            return known[1]
        if id(thing) in self._open:
            self._reach = min(self._reach, self._open[id(thing)])
            return b"cycle %d;" % (len(self._open) - self._open[id(thing)])
        depth = self._open[id(thing)] = len(self._open)
        outer, self._reach = self._reach, depth
        around, self.foreign = self.foreign, set()
        try:
            digest = hashlib.sha256(kind.__name__.encode())
            if kind is np.ndarray and not thing.dtype.hasobject:
                digest.update(repr((thing.dtype.descr, thing.shape)).encode())
                digest.update(np.ascontiguousarray(thing).reshape(-1).view(np.uint8).data)
            elif kind in (set, frozenset):
                digest.update(b"".join(sorted(map(self._digest, thing))))
            else:
                for part in thing if kind in (list, tuple) else self._parts(thing):
                    digest.update(self._digest(part))
        finally:
            del self._open[id(thing)]
            whole, self._reach = self._reach == depth, min(outer, self._reach)
            inside, self.foreign = self.foreign, around
            around |= inside
        if whole and isinstance(thing, _LASTING):
            self._known[id(thing)] = thing, digest.digest(), inside
        return digest.digest()

    def _parts(self, thing: Any) -> Any:
        kind: Any = type(thing)
        if kind is Node:
            traits, detail = thing.own_traits, thing.detail
            return thing.key, thing.op, detail, thing.kind, traits, thing.present, *thing.args
        if kind in (dict, types.MappingProxyType):
            return thing.items()
        if kind is Span or isinstance(thing, _LOCKS):
            return ()
        if isinstance(thing, types.FunctionType):
            return self._function(thing)
        if isinstance(thing, type):
            return self._class(thing)
        if isinstance(thing, types.ModuleType):
            return thing.__name__, self._stamp_of(thing.__name__)
        if isinstance(thing, types.CodeType):
            counts = thing.co_argcount, thing.co_kwonlyargcount, thing.co_flags, thing.co_exceptiontable
            return thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames, counts
        if isinstance(thing, io.IOBase) and hasattr(thing, "name"):
            return (thing.name,)
        if isinstance(thing, np.ufunc):
            name = thing.__name__
            for library in ("numpy", "scipy.special"):
                if getattr(sys.modules.get(library), name, None) is thing:
                    return library, name, self._stamp_of(library)
        if isinstance(thing, property):
            return (thing.fget,)
        if isinstance(thing, functools.cached_property):
            return (thing.func,)
        if isinstance(thing, types.MemberDescriptorType | types.GetSetDescriptorType):
            return (thing.__name__,)
        if callable(thing) and not isinstance(thing, types.MethodType) or isinstance(thing, classmethod):
            # Numba, np.vectorize and the caches of functools wrap a function, beside state that says nothing.
            options = [getattr(thing, name, None) for name in ("targetoptions", "otypes")]
            for name in ("py_func", "pyfunc", "__wrapped__"):
                if self._origin(kind.__module__) != "own" and hasattr(thing, name):
                    return getattr(thing, name), options
        if sources.top(kind.__module__) == "sdtframe" and hasattr(thing, "__dict__"):
            state = thing.__getstate__() or {}
            return kind, *(
                item for name, value in state.items() if name not in _cached(kind) for item in (name, value)
            )
        try:
            recipe = thing.__reduce_ex__(4)
        except Exception:
            raise Opaque(f"an object of type {kind.__name__}") from None
        if isinstance(recipe, str):  # a global of a compiled module
            return recipe, self._stamp_of(getattr(thing, "__module__", None) or kind.__module__)
        return [list(part) if isinstance(part, Iterator) else part for part in recipe]

    def _stamp_of(self, module: str | None) -> str:
        """sdtframe's own stamp is in every key anyway."""
        name = sources.top(module or "builtins")
        return "" if name == "sdtframe" else self._stamp(name)

    def _meet(self, module: str | None, name: str) -> None:
        top = sources.top(module or "builtins")
        if not (top in _NUMERICAL or top in sys.stdlib_module_names or sources.is_bundled(top)):
            self.foreign.add((top, name))

    def _class(self, kind: type) -> Any:
        self._meet(kind.__module__, kind.__qualname__)
        if self._origin(kind.__module__) != "own" and "<locals>" not in kind.__qualname__:
            return kind.__module__, kind.__qualname__, self._stamp_of(kind.__module__)
        members = {name: value for name, value in vars(kind).items() if name not in _BOOKKEEPING}
        return kind.__qualname__, kind.__bases__, members

    def _function(self, function: types.FunctionType) -> Iterator[Any]:
        namespace, code = function.__globals__, function.__code__
        module = namespace.get("__name__")
        installed = self._origin(module) != "own"
        self._meet(module, function.__qualname__)
        yield function.__qualname__
        yield function.__defaults__, function.__kwdefaults__
        for cell in function.__closure__ or ():
            yield () if cell == types.CellType() else cell.cell_contents
        if installed:
            yield module, code.co_firstlineno, code.co_code, self._stamp_of(module)
            return
        yield code, vars(function), self._stamp_of(module), _effects(namespace.get("__source__", b""))
        codes = list(_nested(code))
        names = dict.fromkeys(name for inner in codes for name in inner.co_names)
        reflects = bool(_REFLECTION & names.keys())
        everything = [name for name in namespace if name[0] != "_" and name not in ("In", "Out")]
        steps = [step for inner in codes for step in dis.get_instructions(inner)]
        read = dict.fromkeys(step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        for name in [*read, *(everything if {"globals", "eval", "exec"} & read.keys() else ())]:
            if name in namespace:
                yield name, namespace[name]
                yield from self._members(namespace[name], names, reflects, set())
        for step in steps:
            if step.opname == "IMPORT_NAME" and step.argval:
                self._meet(step.argval, "")
                yield self._stamp_of(step.argval)

    def _members(self, module: Any, names: dict[str, None], every: bool, seen: set[int]) -> Iterator[Any]:
        """What a function may read from one of the user's own modules, as that is in memory now."""
        if (
            isinstance(module, types.ModuleType)
            and id(module) not in seen
            and self._origin(module.__name__) == "own"
        ):
            seen.add(id(module))
            for name, value in list(vars(module).items()):
                if name in names or (every and not name.startswith("__")):
                    yield name, value
                    yield from self._members(value, names, every, seen)


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


@functools.cache
def _cached(kind: Any) -> set[str]:
    return {name for name in dir(kind) if isinstance(getattr(kind, name, None), functools.cached_property)}


@functools.lru_cache(32)
def _effects(source: bytes) -> list[str]:
    """The statements of a plugin file that may change something outside it, such as a library's settings."""

    def only_names(statement: ast.stmt) -> bool:
        targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
        assigns = isinstance(statement, ast.Assign | ast.AnnAssign)
        is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        return (
            is_text
            or isinstance(statement, _DEFINITIONS)
            or assigns
            and all(isinstance(t, ast.Name) for t in targets)
        )

    return [ast.dump(statement) for statement in ast.parse(source).body if not only_names(statement)]


def environment() -> tuple[str, ...]:
    """What every result depends on."""
    import platform

    return sys.version, platform.machine(), sources.stamp("sdtframe")
