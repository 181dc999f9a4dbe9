"""System programs that some tests need. `.ci/run` installs them, and there a missing one fails."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        end = pytest.fail if os.environ.get("CI") else pytest.skip
        end(f"This needs {', '.join(missing)}. .ci/run lists the packages.")


@contextmanager
def background(*command):
    with subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()
