"""Each mistake ends in one message and a non-zero status, with no traceback."""

import shutil
import socket
import subprocess
import sys

import pytest

from fedmore.system.address import free_loopback_address
from tests.support.commands import error_of, fedmore, fedmore_json


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("simulate angiografy", "Did you mean 'angiography'?"),
        ("simulate angiography --data nowhere", "nowhere does not exist"),
        ("simulate angiography --set sed=1", "sed: unknown setting. Did you mean 'seed'?"),
        ("simulate angiography --set more_order=5", "more_order: Input should be less than"),
        ("simulate angiography --set seed", "Write KEY=VALUE"),
        ("simulate angiography --rounds 2 --set rounds=3", "given twice"),
        ("simulate angiography --sites 1", "2 to 1000 sites"),
        ("simulate angiography --data a --data b --sites 3", "Leave out --sites"),
        ("predict missing.safetensors frame.png", "missing.safetensors: No such file"),
        ("site run", "fedmore site init"),
        ("job list", "fedmore operator init"),
        ("coordinator serve", "fedmore coordinator init"),
        ("coordinator init --address fl.example.org", "address: write HOST:PORT"),
        ("operator init missing.invitation", "missing.invitation: No such file"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(tmp_path, command, message):
    assert message in error_of(*command.split())
    assert not list(tmp_path.iterdir())


def test_a_taken_port(taken_port):
    message = f"Cannot listen on 127.0.0.1:{taken_port}: Address already in use"
    assert message in error_of("simulate", "angiography", "--port", taken_port)
    fedmore("coordinator", "init", "--address", f"127.0.0.1:{taken_port}")
    assert message in error_of("coordinator", "serve")


def test_a_taken_monitoring_port(taken_port):
    options = "--address", free_loopback_address(), "--monitor", f"127.0.0.1:{taken_port}"
    fedmore("coordinator", "init", *options)
    assert "Cannot serve metrics" in error_of("coordinator", "serve")


def test_an_unreadable_image(angiograms, tmp_path):
    data = shutil.copytree(angiograms, tmp_path / "data")
    assert fedmore_json("data", "check", "angiography", data)["usable"] == 108
    broken = data / "images" / "00007.png"
    broken.write_bytes(broken.read_bytes()[:500])

    report = fedmore_json("data", "check", "angiography", data, status=1)
    assert (report["usable"], [entry["path"] for entry in report["skipped"]]) == (
        107,
        [str(broken)],
    )
    assert f"Cannot read the image {broken}" in error_of("simulate", "angiography", "--data", data)


def test_data_with_one_class(angiograms, tmp_path):
    shutil.copytree(angiograms / "images", tmp_path / "data" / "LCA")
    assert "Every training sample is LCA" in error_of("simulate", "angiography", "--data", "data")


def test_init_never_overwrites(tmp_path):
    commands = [("key", "new"), ("coordinator", "init", "--address", "localhost:1")]
    commands.append(("coordinator", "invite", "north"))
    passphrase, *_ = (fedmore(*command).stdout for command in commands)
    commands.append(("site", "init", "north.invitation", "--key=federation.key", "--dir=."))

    def contents():
        files = (path for path in tmp_path.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files if "state.db-" not in path.name}

    before = contents()
    for command in commands:
        message = error_of(*command, input=passphrase)
        assert "exists already" in message or "never overwrites" in message
    assert contents() == before


def test_a_failed_join_can_be_tried_again(tmp_path):
    passphrase = fedmore("key", "new").stdout
    fedmore("coordinator", "init", "--address", free_loopback_address())
    fedmore("coordinator", "invite", "north")
    join = "site", "init", "north.invitation", "--key", "federation.key"
    assert "does not open" in error_of(*join, input="wrong")
    assert "needs its passphrase" in error_of(*join)
    for _ in range(2):
        assert "Cannot reach the coordinator" in error_of(*join, input=passphrase)
    assert "is not a fedmore invitation" in error_of("operator", "init", "federation.key")


def test_help_loads_nothing_heavy():
    program = "import sys, fedmore.cli.main; print({'torch', 'flwr', 'grpc'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
    assert "simulate" in fedmore("--help").stdout
