"""Calls a failed predictor again on the sample that it failed on, in this process."""

from __future__ import annotations

import hashlib
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sdtframe.errors import PredictorFailure, SdtError
from sdtframe.files import replacing
from sdtframe.graph.frame import Frame
from sdtframe.plugin.offers import Offer
from sdtframe.plugin.registry import Registry
from sdtframe.risk.failures import Scene
from sdtframe.risk.simulation.noise import Part, Sampler
from sdtframe.runtime.checkpoints import FAILURE_SUFFIX
from sdtframe.runtime.shipping import Unshippable, pack

_SEEDS = 10_000  # tried in turn on a predictor that takes `rng`


def replay(failure: PredictorFailure) -> Any:
    """Calls the predictor on the failing sample. What it raises is raised here, with its own traceback,
    for `%debug` or `pdb`; otherwise its answer is returned.
    """
    if not isinstance(getattr(failure, "scene", None), Scene):
        raise SdtError("replay takes the PredictorFailure that a run raised")
    return replay_scene(failure.scene)[0]


def replay_scene(scene: Scene) -> tuple[Any, bool]:
    """The answer, and whether it is usable."""
    task, answer = scene.integrand.task, scene.integrand.answer
    for seed in range(_SEEDS if "rng" in answer.traits else 1):
        frame = Frame(scene.point[None], scene.bound, scene.counts, Sampler(Part(seed, 0, 0, 0, 1)))
        with np.errstate(all="ignore"):
            usable = not task.unusable(frame, answer).any()
        if not usable:
            break
    for errors in frame.errors.values() if not usable else ():
        raise next(error for error in errors.flat if error is not None)
    return np.squeeze(np.array(frame[answer]) if answer.kind == "action" else frame.filled(answer))[
        ()
    ], usable


@dataclass
class Record:
    message: str
    plugins: list[str]
    scene: bytes


_callables: dict[str, Offer] = {}  # while a scene is being loaded


def _offer(name: str) -> Offer:
    if name not in _callables:
        raise SdtError(f"no plugin offers '{name}' any longer")
    return _callables[name]


def save_failure(failure: PredictorFailure, registry: Registry, folder: Path) -> Path:
    """Plugins are stored by name, so that a replay runs their code as it is by then."""

    def by_name(thing: Any) -> Any:
        source = registry.sources.get(("callables", thing.name)) if isinstance(thing, Offer) else None
        named = registry.versions.get(source or "") and type(thing) is type(registry.callables[thing.name])
        return (_offer, (thing.name,)) if named else None

    try:
        record = Record(str(failure), registry.files, pack(failure.scene, by_name)[0])
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except (Unshippable, OSError) as error:
        raise SdtError(str(error)) from None
    path = folder / (hashlib.sha256(ascii(record.message).encode()).hexdigest()[:8] + FAILURE_SUFFIX)
    with replacing(path) as scratch:
        scratch.write_bytes(pickle.dumps(record))
    return path


def load_failure(path: Path) -> tuple[str, Scene]:
    """The message, and the scene with the plugins as they are now."""
    try:
        record = pickle.loads(path.read_bytes())
        _callables.update(Registry(record.plugins).callables)
        return record.message, pickle.loads(record.scene)
    except SdtError:
        raise
    except Exception:
        raise SdtError(f"{path} is damaged, or from another version. Run the model again.") from None
    finally:
        _callables.clear()
