"""What can be checked of deploy/ without a Docker engine or a running systemd."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import fedmore
from tests.support.programs import require

DEPLOY = Path(__file__).parents[2] / "deploy"


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("side", ["coordinator", "site"])
def test_a_systemd_unit_is_valid_and_hardened(tmp_path, side):
    require("systemd-analyze")
    unit = tmp_path / f"fedmore-{side}.service"
    text = (DEPLOY / "systemd" / unit.name).read_text()
    unit.write_text(text.replace("/opt/fedmore/bin", str(Path(sys.executable).parent)))
    assert unit.name not in run("systemd-analyze", "verify", unit)
    assert "OK" in run("systemd-analyze", "security", "--offline=yes", "--threshold=25", unit)
    fedmore(*re.search("ExecStart=.*/fedmore (.*)", text)[1].split(), "--help")


def test_every_install_of_a_site_pins_pytorch():
    root = DEPLOY.parent
    files = [root / "README.md", *root.glob("docs/*.md"), DEPLOY / "docker/site.Dockerfile"]
    installs = [x for f in files for x in re.findall(r"pip install .*\[site\]", f.read_text())]
    assert len(installs) >= 4
    assert all("constraints.txt" in line for line in installs), installs
    assert "\ntorch==" in (root / "constraints.txt").read_text()
    assert "!constraints.txt" in (root / ".dockerignore").read_text().split()


def test_prometheus_accepts_the_configuration_and_the_alerts_fire():
    require("promtool")
    assert "8 rules found" in run(
        "promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml"
    )
    assert "SUCCESS" in run("promtool", "test", "rules", DEPLOY / "prometheus/rules.test.yml")


def test_compose_accepts_the_example():
    require("docker-compose")
    options = (
        "--file",
        DEPLOY / "docker" / "compose.yaml",
        "--profile=site",
        "--profile=coordinator",
    )
    services = run("docker-compose", *options, "config", "--services")
    assert {"coordinator", "site"} <= set(services.split())


@pytest.mark.parametrize("side", ["coordinator", "site"])
def test_an_image_ends_as_a_plain_user_running_a_real_command(side):
    text = (DEPLOY / "docker" / f"{side}.Dockerfile").read_text()
    assert re.findall("^USER (.*)", text, re.MULTILINE) == ["10001"]
    assert ("[site]" in text) == (side == "site")
    fedmore(*json.loads(re.search("^CMD (.*)", text, re.MULTILINE)[1]), "--help")
