"""The shared encoder, and its ImageNet weights."""

import pytest
import safetensors.torch
import torch
from monai.networks.nets.resnet import ResNet

from fedmore.errors import FedmoreError
from site_agent.training.trainer import initial_weights
from tasks.nn.pretrained import install_weights
from tasks.nn.resnet import Encoder
from tasks.registry import load_task


@pytest.fixture
def resnet18(tmp_path, monkeypatch):
    """MONAI's, which names its weights as timm does. It is untrained, so nothing is downloaded."""
    monkeypatch.setenv("FEDMORE_WEIGHTS_DIR", str(tmp_path / "weights"))
    torch.manual_seed(0)
    network = ResNet("basic", [2] * 4, [64, 128, 256, 512], 2, 3, 7, 2, bias_downsample=False)
    safetensors.torch.save_file(network.state_dict(), tmp_path / "model")
    install_weights("resnet18", tmp_path / "model")
    return network.eval()


@pytest.mark.parametrize(("task", "channels"), [("angiography", 1), ("dbt", 3)])
@torch.no_grad()
def test_a_task_starts_from_what_resnet18_computes(resnet18, task, channels):
    task = load_task({"task": task, "encoder": "resnet18"})
    (model := task.build_model().eval()).load_state_dict(initial_weights(task, 0))
    images = torch.randn(2, channels, 64, 64)
    stem = resnet18.maxpool(resnet18.bn1(resnet18.conv1(images.expand(-1, 3, -1, -1))).relu())
    expected = resnet18.layer3(resnet18.layer2(resnet18.layer1(stem)))
    assert torch.allclose(model.encoder(images)[-1], expected, atol=1e-4)


@pytest.mark.parametrize("task", ["angiography", "dbt"])
def test_missing_weights_are_an_error(tmp_path, monkeypatch, task):
    monkeypatch.setenv("FEDMORE_WEIGHTS_DIR", str(tmp_path))
    load_task({"task": task}).require_resources()
    with pytest.raises(FedmoreError, match="fedmore data weights resnet18"):
        load_task({"task": task, "encoder": "resnet18"}).require_resources()


@pytest.mark.parametrize("other", [Encoder(3, (8, 16, 32)), Encoder(3, blocks=3)])
def test_the_weights_of_another_network_are_refused(tmp_path, monkeypatch, other):
    monkeypatch.setenv("FEDMORE_WEIGHTS_DIR", str(tmp_path))
    safetensors.torch.save_file(other.state_dict(), tmp_path / "model")
    with pytest.raises(FedmoreError, match="does not hold the weights of resnet18"):
        install_weights("resnet18", tmp_path / "model")
