import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize("package", ["coordinator", "fedmore", "site_agent"])
def test_outside_calls_are_off_before_any_module_can_import_flower(package):
    switches = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    program = (
        f"import os, sys, {package}; print('flwr' in sys.modules, *map(os.getenv, {[*switches]}))"
    )
    environment = {name: value for name, value in os.environ.items() if name not in switches}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.split() == ["False", *switches.values()]
