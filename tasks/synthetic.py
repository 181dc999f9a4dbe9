"""Writing a task's synthetic data, marked so that every result calls it synthetic."""

from pathlib import Path
from typing import Any

from fedmore.errors import FedmoreError
from tasks.base import Task
from tasks.catalogue import SYNTHETIC_MARKER


def write_synthetic_data(task: Task[Any], folder: Path, samples: int, seed: int) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FedmoreError(f"{folder} is not an empty folder.", "Name a new or empty one.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / SYNTHETIC_MARKER).write_text(
        f"Synthetic {task.settings.task} data, made by fedmore from seed {seed}. "
        "It shows no real patient.\n"
    )
    task.synthesise(folder, samples, seed)
