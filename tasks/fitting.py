"""Loading a task with the settings that its data suggests, for commands that have the data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tasks.base import Task
from tasks.registry import load_task


def load_task_for(values: Mapping[str, Any], paths: Sequence[Path]) -> Task[Any]:
    return load_task({**values, **load_task(values).infer_settings(paths)})
