"""sdt checkpoints"""

from __future__ import annotations

import argparse
import time

from sdtframe.errors import SdtError
from sdtframe.plugin.offers import Command
from sdtframe.report.formats import format_rows
from sdtframe.runtime.checkpoints import SUFFIX, checkpoint_folder, describe_file, kept_files, remove
from sdtframe.runtime.progress import duration


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", nargs="*", metavar="ID", help="remove these, or all")
    parser.add_argument(
        "--checkpoint", metavar="FOLDER", help="where the run kept them, if not in the usual place"
    )


def _run(options: argparse.Namespace) -> None:
    folder = checkpoint_folder(options.checkpoint or True)
    assert folder is not None
    files = kept_files(folder)
    if options.clear is not None:
        if unknown := set(options.clear) - {file.stem for file in files}:
            raise SdtError(f"{folder} holds no checkpoint {min(unknown)}. 'sdt checkpoints' lists them.")
        chosen = [file for file in files if not options.clear or file.stem in options.clear]
        try:
            for file in chosen:
                remove(file)
        except OSError as error:
            raise SdtError(f"cannot remove {error.filename}: {error.strerror}") from None
        print(f"Removed {len(chosen)} of {len(files)} from {folder}.")
        return
    rows = []
    for file in files:
        status = file.stat()
        model, seconds = describe_file(file) if file.suffix == SUFFIX else ("(a failure, for sdt replay)", 0)
        rows.append(
            {
                "id": file.stem,
                "model": model,
                "work": duration(seconds) if seconds else "",
                "size": f"{status.st_size / 1e6:,.1f} MB",
                "last used": time.strftime("%Y-%m-%d %H:%M", time.localtime(status.st_mtime)),
            }
        )
    print(f"{folder}\n\n{format_rows(rows)}" if rows else f"There are no checkpoints in {folder}.\n", end="")


COMMAND = Command("checkpoints", "List the checkpoints of long runs, or clear them.", _configure, _run)
