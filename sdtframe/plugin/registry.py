"""Finds plugins and gathers what they offer. Each model has a registry of its own."""

from __future__ import annotations

import functools
import hashlib
import importlib
import inspect
import os
import sys
import traceback
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pluggy

from sdtframe.errors import SdtError, describe
from sdtframe.plugin import hookspecs, inputs, siblings, sources
from sdtframe.plugin.distribution import Distribution
from sdtframe.plugin.offers import Command, Criterion, Function, Loss, Offer, Predictor, StateFamily


@dataclass(frozen=True)
class DistributionOffer(Offer):
    """Wraps a Distribution subclass, so that every callable name has the same form."""


# Predictors, functions and distributions are all called in expressions, so they share their names.
_HOOKS: dict[str, tuple[type, str]] = {
    "sdt_predictors": (Predictor, "callables"),
    "sdt_functions": (Function, "callables"),
    "sdt_distributions": (DistributionOffer, "callables"),
    "sdt_losses": (Loss, "losses"),
    "sdt_criteria": (Criterion, "criteria"),
    "sdt_state_families": (StateFamily, "families"),
    "sdt_commands": (Command, "commands"),
}


class _Manager(pluggy.PluginManager):
    def __init__(self) -> None:
        super().__init__("sdtframe")
        self.add_hookspecs(hookspecs)

    def offers(self) -> Iterator[tuple[str, Any, str]]:
        """What the hooks return, each with its table and its plugin."""
        for hook, (kind, table) in _HOOKS.items():
            for implementation in getattr(self.hook, hook).get_hookimpls():
                source = implementation.plugin_name
                offers = _guarded(source, implementation.function) or []
                for offer in map(_as_offer, offers if isinstance(offers, list | tuple) else [offers]):
                    if not isinstance(offer, kind):
                        wanted = (
                            "Distribution subclasses" if kind is DistributionOffer else f"{kind.__name__}(…)"
                        )
                        raise SdtError(
                            f"{hook}() of the plugin {source} must return a list of sdtframe.{wanted}"
                        )
                    yield table, offer, source


@functools.cache
def _bundled_offers(name: str, module: str) -> list[tuple[str, Any, str]]:
    """They never change, and gathering them for each model would take a tenth of a small run."""
    manager = _Manager()
    manager.register(_guarded(name, lambda: importlib.import_module(module)), name)
    return list(manager.offers())


class Registry:
    """The installed plugins, and `plugins`: files, modules, objects with hooks, or single offers."""

    def __init__(self, plugins: Iterable[Any] = ()) -> None:
        self.callables: dict[str, Offer] = {}
        self.losses: dict[str, Loss] = {}
        self.criteria: dict[str, Criterion] = {}
        self.families: dict[str, StateFamily] = {}
        self.commands: dict[str, Command] = {}
        self.sources: dict[tuple[str, str], str] = {}  # (table, name) → the plugin that offers it
        self.versions: dict[str, str] = {}  # plugin → its version, or its file's digest
        self.files: list[str] = []  # the plugins that were given as files, by absolute path
        for entry, version in sources.installed_plugins(tuple(sys.path)):
            if sources.is_bundled(entry.module):
                self.versions[entry.name] = version
                for offered in _bundled_offers(entry.name, entry.module):
                    self._add(*offered)
            else:
                inputs.watch()
                self._register(_guarded(entry.name, entry.load), entry.name, version, installed=True)
        for plugin in [plugins] if isinstance(plugins, str | os.PathLike) else plugins:
            self._add_plugin(plugin)
        for offered in self._manager.offers() if "_manager" in vars(self) else ():
            self._add(*offered)

    @functools.cached_property
    def _manager(self) -> _Manager:
        """Of the plugins that are not bundled, which most runs lack."""
        return _Manager()

    def _add_plugin(self, plugin: Any) -> None:
        inputs.watch()
        if isinstance(plugin, str | os.PathLike):
            module, digest = _load_file(Path(plugin))
            if digest not in self.versions.values():
                self._register(module, str(plugin), digest)
                self.files.append(os.path.abspath(plugin))
            return
        for kind, table in _HOOKS.values():
            if isinstance(offer := _as_offer(plugin), kind):
                self._add(table, offer, "plugins=[…]")
                return
        name = getattr(plugin, "__name__", type(plugin).__name__)
        self._register(plugin, name + "'" * sum(known.startswith(name) for known in self.versions), "")

    def _register(self, plugin: Any, name: str, version: str, installed: bool = False) -> None:
        bundled = isinstance(plugin, types.ModuleType) and plugin.__name__ in self.versions
        if self._manager.is_registered(plugin) or (bundled and sources.is_bundled(plugin.__name__)):
            return
        _guarded(name, lambda: self._manager.register(plugin, name))
        _guarded(name, self._manager.check_pending)
        if not self._manager.get_hookcallers(plugin) and not installed:
            raise SdtError(
                f"the plugin {name} implements no hook. Mark a function such as sdt_predictors() "
                "with @sdtframe.hookimpl."
            )
        self.versions[name] = version

    def _add(self, table: str, offer: Any, source: str) -> None:
        if not offer.name.isidentifier():
            raise SdtError(f"the plugin {source} offers {offer.name!r}, which is not a name. Give it name=….")
        if (table, offer.name) in self.sources:
            first = self.sources[table, offer.name]
            raise SdtError(f"two plugins offer '{offer.name}': {first} and {source}. Rename one of them.")
        self.sources[table, offer.name] = source
        getattr(self, table)[offer.name] = offer


def _as_offer(thing: Any) -> Any:
    if inspect.isclass(thing) and issubclass(thing, Distribution):
        return DistributionOffer(thing, thing.name or thing.__name__.lower())
    return thing


def _guarded(plugin: str, action: Any) -> Any:
    try:
        return action()
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == plugin]
        place = f" (line {frames[-1].lineno})" if frames else ""
        raise SdtError(f"the plugin {plugin} failed to load{place}: {describe(error)}") from error


def _load_file(path: Path) -> tuple[types.ModuleType, str]:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise SdtError(f"cannot read the plugin {path}: {error.strerror}") from error
    digest = hashlib.sha256(source).hexdigest()[:16]
    module = types.ModuleType(f"sdt_plugin_{digest}")
    vars(module).update(__file__=str(path), __source__=source)
    siblings.look_in([str(path.resolve().parent)])
    # Left out of sys.modules afterwards, its functions are pickled by value and so reach any worker.
    sys.modules[module.__name__] = module
    try:
        _guarded(str(path), lambda: exec(compile(source, str(path), "exec", dont_inherit=True), vars(module)))
    finally:
        del sys.modules[module.__name__]
    return module, digest
