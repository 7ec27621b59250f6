"""sdt replay"""

from __future__ import annotations

import argparse
import traceback
from contextlib import suppress

from sdtframe.errors import PredictorFailure, SdtError
from sdtframe.graph.variables import shown
from sdtframe.plugin.offers import Command
from sdtframe.runtime.checkpoints import FAILURE_SUFFIX, checkpoint_folder, kept_files
from sdtframe.study.replay import load_failure, replay_scene, save_failure


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "failure", nargs="?", metavar="ID", help="as the failed run gave it (default: the last)"
    )
    parser.add_argument("--pdb", action="store_true", help="enter the debugger where the predictor fails")


def run_and_record(options: argparse.Namespace) -> None:
    """Runs any command. If a predictor fails, the message ends with how to replay that."""
    try:
        options.command.run(options)
    except PredictorFailure as failure:
        folder = checkpoint_folder()
        if folder is not None and hasattr(options, "registry") and hasattr(failure, "scene"):
            with suppress(SdtError):  # the failure matters more than its record
                record = save_failure(failure, options.registry, folder)
                failure.args = (
                    f"{failure}\nTo call it again on this sample: sdt replay {record.stem} [--pdb]",
                )
        raise


def _run(options: argparse.Namespace) -> None:
    folder = checkpoint_folder(True)
    assert folder is not None
    files = [
        f for f in kept_files(folder) if f.suffix == FAILURE_SUFFIX and options.failure in (None, f.stem)
    ]
    if not files:
        raise SdtError(f"{folder} holds no failure {options.failure or 'to replay'}")
    message, scene = load_failure(files[0])
    print(f"{message}\n", flush=True)
    try:
        answer, usable = replay_scene(scene)
    except Exception as error:
        traceback.print_exception(error)
        if options.pdb:
            import pdb

            pdb.post_mortem(error.__traceback__)
        raise SdtError(f"the {scene.integrand.subject} still fails on this sample") from None
    if not usable:
        advice = " Nothing was raised: put breakpoint() in the plugin to step through it." * options.pdb
        raise SdtError(
            f"the {scene.integrand.subject} still fails on this sample: it gives {shown(answer)}.{advice}"
        )
    print(f"The {scene.integrand.subject} now gives {shown(answer)} on this sample.")


COMMAND = Command(
    "replay", "Call a failed predictor again on the sample that it failed on.", _configure, _run
)
