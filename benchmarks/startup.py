"""How long a user waits: for the help, and for a simulation's first round."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FEDMORE = str(Path(sys.executable).with_name("fedmore"))


def seconds_to_help() -> float:
    began = time.perf_counter()
    subprocess.run([FEDMORE, "--help"], capture_output=True, check=True)
    return time.perf_counter() - began


def seconds_to_first_round() -> tuple[float, float]:
    """Until it begins, and until it has been trained and evaluated."""
    with tempfile.TemporaryDirectory() as out:
        command = [FEDMORE, "simulate", "angiography", "--rounds=1", f"--out={out}"]
        began = time.perf_counter()
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            line = next(line for line in process.stderr or () if line.startswith("Round"))
            ended = time.perf_counter() - began
            process.communicate()
    return ended - float(line.split()[2]), ended


if __name__ == "__main__":
    print(f"fedmore --help: {statistics.median(seconds_to_help() for _ in range(11)):.2f} s")
    runs = [seconds_to_first_round() for _ in range(3)]
    begins, ends = map(statistics.median, zip(*runs, strict=True))
    print(f"simulate angiography: round 1 begins at {begins:.1f} s, and ends at {ends:.1f} s")
