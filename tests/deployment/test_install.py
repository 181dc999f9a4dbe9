"""The package, installed in a new environment outside the checkout."""

import json
import subprocess
import sys

import pytest

from fedmore.system.address import free_loopback_address
from tests.support.commands import eventually
from tests.support.deployment import REPOSITORY
from tests.support.programs import background

pytestmark = pytest.mark.install


def test_the_base_install_then_the_wheel_then_a_git_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("FEDMORE_COORDINATOR_DIR", "coordinator")
    monkeypatch.setenv("FEDMORE_OPERATOR_DIR", "operator")
    command = tmp_path / "venv" / "bin" / "fedmore"

    def run(*arguments, status=0):
        done = subprocess.run([*map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    def pip(*arguments):
        return run(command.with_name("pip"), *arguments)

    def simulate(out):
        result = run(command, "simulate", "angiography", "--rounds=1", "--out", out, "--json")
        assert json.loads(result)["rounds"][0]["sites"] == ["site-1", "site-2", "site-3"]

    run(sys.executable, "-m", "build", "--outdir", "dist", REPOSITORY)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")

    pip("install", wheel)
    assert "torch" not in pip("list")
    assert "'site' extra" in run(command, "simulate", "angiography", status=1)
    run(command, "coordinator", "init", "--address", free_loopback_address(), "--monitor=off")
    run(command, "coordinator", "invite", "olive", "--operator")
    log = tmp_path / "coordinator" / "coordinator.log"
    with background(command, "coordinator", "serve"):
        eventually(lambda: log.exists() and "serving" in log.read_text(), "the coordinator")
        run(command, "operator", "init", "olive.invitation")
        run(command, "job", "submit", "angiography")
        eventually(lambda: "invite more sites" in run(command, "job", "list"), "the job to start")

    constraints = "--constraint", REPOSITORY / "constraints.txt"
    pip("install", *constraints, f"{wheel}[site]")
    simulate("from-wheel")
    pip("uninstall", "--yes", "fedmore")
    # Older releases of pip want a host in the URL.
    url = REPOSITORY.as_uri().replace("file://", "git+file://localhost")
    pip("install", *constraints, f"fedmore[site] @ {url}")
    simulate("from-git")
