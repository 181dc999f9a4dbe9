"""A simulation's folder of results."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedmore.errors import FedmoreError
from fedmore.report.files import report_files
from fedmore.system.files import private_folder, sole_user

MODEL_FILE = "model.safetensors"
RESULT_FILE = "result.json"
REPORT_FILE = "report.html"
CASES_FILE = "cases.png"
STATE_FOLDER = "federation"

_MARKER = "SIMULATION.txt"


def require_unused(out: Path) -> None:
    folder = out / STATE_FOLDER
    if out.exists() and not out.is_dir():
        raise FedmoreError(f"{out} is not a folder.", "Give --out a folder.")
    taken = [
        *(out / name for name in (MODEL_FILE, RESULT_FILE, CASES_FILE)),
        *report_files(out / REPORT_FILE),
        *([] if (folder / _MARKER).exists() else [folder]),
    ]
    if clash := next(filter(Path.exists, taken), None):
        raise FedmoreError(f"{clash} exists already.", "Give --out another folder.")


@contextmanager
def workspace(out: Path) -> Iterator[Path]:
    """The folder for the federation's state. Only what an unfinished simulation left is removed."""
    folder = out / STATE_FOLDER
    require_unused(out)
    (private_folder(folder) / _MARKER).write_text("The state of a simulated federation.\n")
    with sole_user(folder, "simulation"):
        for leftover in filter(Path.is_dir, folder.iterdir()):
            shutil.rmtree(leftover)
        yield folder
