"""Using an exported model. It is plaintext, so this needs no key and no federation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from fedmore.errors import FedmoreError
from site_agent.device import choose_device
from site_agent.model_file import ModelFile
from tasks.base import Infer, Output, Task, Tensors
from tasks.catalogue import Skipped
from tasks.registry import load_task


def predict(
    model_file: ModelFile, paths: Sequence[Path], output: Output | None = None
) -> list[dict[str, Any] | Skipped]:
    if missing := [path for path in paths if not path.exists()]:
        raise FedmoreError(f"{missing[0]} does not exist.", "Correct it, or leave it out.")
    task, infer = load_model(model_file)
    return list(task.predict_into(infer, paths, output) if output else task.predict(infer, paths))


def load_model(model_file: ModelFile) -> tuple[Task[Any], Infer]:
    task = load_task(model_file.provenance.settings)
    device = choose_device("auto")
    model = task.build_model().to(device).eval()
    try:
        model.load_state_dict(model_file.weights)
    except RuntimeError:
        raise FedmoreError(
            f"The model's tensors do not fit the task {task.settings.task}.", "Export it again."
        ) from None

    def infer(inputs: Tensors) -> Tensors:
        with torch.no_grad():
            outputs = task.infer(model, {name: x.to(device) for name, x in inputs.items()})
        return {name: value.cpu() for name, value in outputs.items()}

    return task, infer
