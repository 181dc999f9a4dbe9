"""Choosing a device, on made-up machines."""

import warnings
from functools import cache

import pytest
import torch

from fedmore.errors import FedmoreError
from site_agent.training import device
from site_agent.training.device import checked_device, usable_device

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="There is a real GPU.")


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    monkeypatch.setattr(device, "SYSTEM", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def plug_in(vendor="0x10de", kind="0x030200", driver=None, cuda=None):
        (card := tmp_path / "bus/pci/devices" / f"{vendor}{kind}").mkdir(parents=True)
        (card / "vendor").write_text(f"{vendor}\n")
        (card / "class").write_text(f"{kind}\n")
        if driver:
            (tmp_path / "module/nvidia").mkdir(parents=True)
            (tmp_path / "module/nvidia/version").write_text(f"{driver}\n")
        monkeypatch.setattr(torch.version, "cuda", cuda)
        flags = "sm_75 sm_80 sm_86 sm_90a sm_120 compute_120"
        monkeypatch.setattr(torch._C, "_cuda_getArchFlags", lambda: flags, raising=False)

    return plug_in


def test_other_hardware_means_the_cpu(plug_in):
    plug_in(vendor="0x8086")
    plug_in(kind="0x020000")
    assert checked_device("auto") == CPU
    with pytest.raises(FedmoreError, match="The device is cuda:1, and PyTorch can use no GPU"):
        checked_device("cuda:1")


def test_a_card_with_a_cpu_build_is_an_error_unless_the_cpu_is_chosen(plug_in, monkeypatch):
    plug_in()
    with pytest.raises(FedmoreError, match=r"NVIDIA card.*without CUDA\. No NVIDIA driver.*cpu"):
        checked_device("auto")
    assert checked_device("cpu") == CPU
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert checked_device("auto") == CPU


def test_an_old_driver_is_named_beside_what_the_build_needs(plug_in, monkeypatch):
    @cache  # PyTorch warns only once.
    def is_available():
        warnings.warn("The NVIDIA driver is too old. (Triggered internally at x.cpp)", stacklevel=1)
        return False

    plug_in(driver="535.183.01", cuda="13.0")
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    with pytest.raises(FedmoreError) as caught:
        checked_device("auto")
    for part in ("too old. PyTorch", "driver 580 or later", "7.5 (Turing)", "12.0", "535.183.01"):
        assert part in caught.value.problem


def test_a_card_that_is_seen_and_cannot_compute_is_an_error(plug_in, monkeypatch):
    def fail(device):
        raise RuntimeError("CUDA error: no kernel image is available\nSearch for it.")

    plug_in(driver="580.1", cuda="13.0")
    monkeypatch.setattr(device, "_visible_gpus", lambda: (1, ""))
    monkeypatch.setattr(device, "_try_out", fail)
    with pytest.raises(FedmoreError, match=r"no kernel image is available\. .*Turing"):
        checked_device("auto")
    with pytest.raises(FedmoreError, match="sees 1 GPU"):
        checked_device("cuda:1")


def test_a_watched_command_says_why_it_takes_the_cpu(plug_in):
    plug_in()
    told = []
    assert usable_device("AUTO", told.append) == CPU
    assert "without CUDA" in told[0]
    for name, message in (("cuda", "no GPU"), ("gpu", "write auto, cpu, cuda or cuda:N")):
        with pytest.raises(FedmoreError, match=message):
            usable_device(name, told.append)
