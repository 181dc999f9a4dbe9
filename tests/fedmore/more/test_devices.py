"""What a step needs in order to be quick on a GPU. Most of it can be checked without one."""

import threading

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from site_agent.training.encrypted import EncryptedModel, prefetched
from site_agent.training.trainer import build_model
from tasks.registry import load_task, load_task_for
from tasks.synthetic import write_synthetic_data
from tests.support import ct, dbt
from tests.support.plain import bits, largest_difference, on_grid, train_plainly

TASKS = {
    **{name: {"task": name} for name in ("angiography", "mnist", "risk", "wbc")},
    **{f"ct {method}": {**ct.SMALL, "method": method} for method in ("pd", "unet", "filter")},
    "dbt": {"task": "dbt", **dbt.SMALL},
}
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")


@pytest.fixture(scope="module", params=TASKS)
def case(request, tmp_path_factory):
    """A task's settings, and one batch of its synthetic data."""
    values, folder = TASKS[request.param], tmp_path_factory.mktemp("data")
    write_synthetic_data(load_task(values), folder, 40 if request.param == "risk" else 2, seed=0)
    task, random = load_task_for(values, [folder]), np.random.default_rng(0)
    samples = [sample for record in task.scan(folder).records for sample in task.prepare(record)]
    batch = task.collate([task.augment(sample, random) for sample in samples])
    return task.settings.as_given(), {name: on_grid(value) for name, value in batch.items()}


class NoCopiesFromTheHost(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        if function is torch.ops.aten._to_copy.default:
            assert arguments[0].device == result.device, "This copy would wait for the GPU."
        return result


def test_a_step_neither_reads_a_value_back_nor_copies_one_over(case):
    """Tensors on the meta device have no values, so that reading one raises."""
    task, batch = load_task(case[0]), {name: value.to("meta") for name, value in case[1].items()}
    model = task.build_model().to("meta")
    optimisers = [torch.optim.SGD(model.parameters(), 0.1)]
    task.train_step(model, optimisers, batch)
    with NoCopiesFromTheHost():
        assert task.train_step(model, optimisers, batch).is_meta


def test_mixed_precision_on_ciphertext_is_mixed_precision_on_plaintext(key, case):
    full, mixed = (load_task({**case[0], "precision": p}) for p in ("float32", "bfloat16"))
    start, batches = (
        {n: on_grid(w) for n, w in build_model(full).state_dict().items()},
        [case[1]] * 3,
    )
    found = EncryptedModel(mixed, key, start, torch.device("cpu")).train(batches, progress=0)
    assert bits(found) == bits(train_plainly(mixed, start, batches, seed=0)) != bits(start)
    if case[0].get("method") != "filter":  # Which has no layer that would be cast.
        assert bits(found) != bits(train_plainly(full, start, batches, seed=0))


def test_prefetching_keeps_the_order_runs_ahead_and_passes_errors_on():
    ready = threading.Event()

    def batches():
        yield {"x": torch.tensor(0)}
        ready.set()
        yield {"x": torch.tensor(1)}
        raise KeyError("the vault")

    stream = prefetched(batches(), pin=False)
    assert next(stream)["x"] == 0
    assert ready.wait(60)
    assert next(stream)["x"] == 1
    with pytest.raises(KeyError, match="the vault"):
        next(stream)


@needs_a_gpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_encrypted_step_on_cuda_never_waits_for_the_gpu(key, case, precision):
    task = load_task({**case[0], "precision": precision})
    start = build_model(task).state_dict()
    model = EncryptedModel(task, key, start, torch.device("cuda", 0))
    model.train([case[1]], progress=0)
    batch = {name: value.pin_memory() for name, value in case[1].items()}
    torch.cuda.set_sync_debug_mode("error")
    try:
        model.step(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    trained = model.train([], progress=0)
    assert largest_difference({name: value.cpu() for name, value in trained.items()}, start) > 0
