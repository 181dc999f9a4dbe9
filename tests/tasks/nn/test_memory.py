"""A batch that does not fit is taken in parts, with the same result."""

import weakref

import pytest
import torch

from fedmore.system.garbage import collection_paused
from site_agent.training.trainer import build_model
from tasks.registry import load_task
from tests.support.small_tasks import small_case


def gradients(task, batch, most):
    """On a device that has room for so many samples."""
    model, sizes = build_model(task), []
    for parameter in model.parameters():
        parameter.data += 0.01

    def limit(layer, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > most:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Conv2d)]
    layers[-1].register_forward_pre_hook(limit)
    task.backward(model, batch)
    sizes.clear()
    task.backward(model, batch)
    return torch.cat([p.grad.flatten() for p in model.parameters()]), max(sizes)


@pytest.mark.parametrize("name", ["dbt thesis", "ct pd", "ct refine"])
def test_parts_give_the_gradient_of_the_whole_batch(tmp_path, name):
    values, _, batch = small_case(name, tmp_path)
    task = load_task({**values, "precision": "float32"})
    whole, size = gradients(task, batch, most=100)
    assert size >= 3
    for most in (2, 1):
        found, size = gradients(task, batch, most)
        assert size == most
        assert (found - whole).norm() < 1e-5 * whole.norm()
    with pytest.raises(torch.OutOfMemoryError):
        gradients(task, batch, most=0)


def test_a_cpu_splits_a_large_batch_unasked_and_the_model_is_freed(tmp_path, monkeypatch):
    values, _, batch = small_case("dbt thesis", tmp_path)
    monkeypatch.setattr("tasks.nn.memory.MOST_PIXELS_ON_A_CPU", batch["target"][0].numel())
    task = load_task(values)
    assert gradients(task, batch, most=100)[1] == 1
    with collection_paused():
        task.backward(model := build_model(task), batch)
        reference = weakref.ref(model)
        del model
        assert reference() is None


def test_a_network_that_draws_dropout_is_not_split(tmp_path):
    values, _, batch = small_case("angiography", tmp_path)
    with pytest.raises(torch.OutOfMemoryError):
        gradients(load_task(values), batch, most=2)
