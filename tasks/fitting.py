"""Loading a task with the settings that its data suggests, for commands that have the data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tasks.base import Task
from tasks.registry import load_task


def load_task_for(values: Mapping[str, Any], paths: Sequence[Path]) -> Task[Any]:
    task = load_task(values)
    # An earlier job's model has settled what the data could have suggested.
    return task if task.settings.start_from else load_task({**values, **task.infer_settings(paths)})
