"""Running the real command, and waiting for things to happen."""

import json
import subprocess
import sys
import time

import psutil

FEDMORE = [sys.executable, "-m", "fedmore"]


def fedmore(*arguments, status=0, **options):
    options.setdefault("input", "")
    done = subprocess.run(
        [*FEDMORE, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def fedmore_json(*arguments, **options):
    return json.loads(fedmore(*arguments, "--json", **options).stdout)


def error_of(*arguments, **options):
    """The one message that a failing command ends with."""
    stderr = fedmore(*arguments, status=1, **options).stderr
    assert stderr.count("Error: ") == 1, stderr
    return stderr.partition("Error: ")[2]


def eventually(condition, what, seconds=120):
    """The limit only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.05)
    return result


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
