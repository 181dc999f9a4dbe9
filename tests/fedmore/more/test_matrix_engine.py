"""The matrix engine, the eigen engine and plain PyTorch on the thesis's three networks."""

import pytest
import torch
from torch import nn

from fedmore.errors import FedmoreError
from fedmore.more.cipher import Cipher
from fedmore.more.matrix import MatrixNetwork
from site_agent.training.encrypted import EncryptedModel
from site_agent.training.trainer import build_model
from tasks.registry import load_task
from tests.support.plain import largest_difference, on_grid, train_plainly

CPU = torch.device("cpu")
BATCHES = {
    "angiography": lambda: (torch.randn(1, 1, 256, 256), torch.randint(2, (1, 1))),
    "mnist": lambda: (torch.randn(4, 1, 28, 28), torch.eye(10)[torch.randint(10, (4,))]),
    "wbc": lambda: (torch.randn(8, 9), torch.randn(8, 12)),
}


def in_float64_with_sgd(name, engine):
    network = {"network": "thesis"} if name == "angiography" else {}
    task = load_task({"task": name, "engine": engine, **network})
    build = task.build_model
    task.build_model = lambda: build().double()
    task.build_optimisers = lambda model, progress: [torch.optim.SGD(model.parameters(), 0.01)]
    return task


def start(task, dtype, steps):
    torch.manual_seed(0)
    pairs = (BATCHES[task.settings.task]() for _ in range(steps))
    batches = [{"input": on_grid(x.to(dtype)), "target": on_grid(y.to(dtype))} for x, y in pairs]
    return {name: on_grid(w) for name, w in build_model(task).state_dict().items()}, batches


@pytest.mark.parametrize("name", BATCHES)
def test_twenty_sgd_steps_agree_to_1e_9(key, name):
    eigen, matrix = (in_float64_with_sgd(name, engine) for engine in ("eigen", "matrix"))
    weights, batches = start(eigen, torch.float64, steps=20)
    plain = train_plainly(eigen, weights, batches, seed=1)
    assert largest_difference(plain, weights) > 1e-3
    for task in (eigen, matrix):
        trained = EncryptedModel(task, key, weights, CPU, seed=1).train(batches, progress=0)
        assert largest_difference(trained, plain) < 1e-9


@pytest.mark.parametrize(("name", "steps"), [("mnist", 40), ("wbc", 200)])
def test_the_task_s_own_adam_stays_with_plain_pytorch(key, name, steps):
    task = load_task({"task": name, "engine": "matrix", "learning_rate": 1e-3})
    weights, batches = start(task, torch.float32, steps)
    model = EncryptedModel(task, key, weights, CPU)
    trained, plain = model.train(batches, 0), task.build_model()
    plain.load_state_dict(train_plainly(task, weights, batches, seed=0))
    assert largest_difference(trained, weights) > 1e-2
    inputs = {"input": batches[0]["input"]}
    assert torch.allclose(model.infer(inputs)["output"], plain(inputs["input"]), atol=1e-3)


def test_what_it_lacks_is_refused(key):
    cipher = Cipher(key)
    with pytest.raises(TypeError, match="no layer ReLU"):
        MatrixNetwork(nn.Sequential(nn.ReLU()), cipher.probe, []).predict(cipher.probe)
    with pytest.raises(FedmoreError, match="more_order=2"):
        load_task({"task": "mnist", "engine": "matrix", "more_order": 3})
    with pytest.raises(FedmoreError, match="engine: matrix cannot run this task"):
        load_task({"task": "risk", "engine": "matrix"})
