"""A three-site round with the angiography model and no training: stock Flower against fedmore.

Flower runs as it is deployed, with a SuperLink and three SuperNodes, but without TLS.
"""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import tomlkit

from benchmarks.peers.sealing import SAMPLES, by_seal
from benchmarks.support.federation import Bench, bench
from benchmarks.support.networks import TABLE_5_5
from fedmore.system.address import free_loopback_address, is_listening
from site_agent.training.trainer import build_model
from tasks.registry import load_task

APP = Path(__file__).with_name("flower_app")
ROUNDS = {"plain": 5, "with SecAgg+": 3}

_OUR_ROUNDS = 60
_PROGRAMS = Path(sys.executable).parent


@contextmanager
def deployed(folder: Path) -> Iterator[dict[str, str]]:
    """Gives the environment in which Flower's command finds this SuperLink, and no other."""
    address, path = free_loopback_address(), f"{_PROGRAMS}:{os.environ['PATH']}"
    environment = {
        **os.environ,
        "PATH": path,
        "FLWR_HOME": str(folder),
        "NO_PROXY": "*",
        "no_proxy": "*",
    }
    (folder / "config.toml").write_text(
        tomlkit.dumps({"superlink": {"bench": {"address": str(address), "insecure": True}}})
    )
    with ExitStack() as stack, (folder / "flower.log").open("w") as log:

        def start(*command: str) -> subprocess.Popen[bytes]:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=environment, start_new_session=True
            )
            stack.enter_context(process)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
            return process

        options = f"--port={address.port}", "--disable-runtime-dependency-installation"
        link = start("flower-superlink", "--insecure", *options)
        while not is_listening(address) and link.poll() is None:
            time.sleep(0.1)
        for site, samples in enumerate(SAMPLES):
            place = f"--superlink={address}", f"--port={free_loopback_address().port}"
            start(
                "flower-supernode",
                "--insecure",
                *place,
                f"--node-config=site={site} samples={samples}",
            )
        yield environment


def _cpu_seconds(running: Bench) -> dict[str, float]:
    return {name: sum(process.cpu_times()[:2]) for name, process in running.processes().items()}


def main() -> None:
    models = [build_model(load_task({**TABLE_5_5, "seed": s})) for s in range(len(SAMPLES))]
    layers = [[weight.numpy() for weight in model.state_dict().values()] for model in models]
    updates = [np.concatenate([layer.ravel() for layer in own]) for own in layers]
    exact = np.average(updates, 0, SAMPLES)
    with bench("angiography", len(SAMPLES)) as running:
        running.run(rounds=1, local_epochs=0, evaluate_every=0)
        before = _cpu_seconds(running)
        report = running.run(rounds=_OUR_ROUNDS, local_epochs=0, evaluate_every=0)
        spent = {name: s - before[name] for name, s in _cpu_seconds(running).items()}
    ours = statistics.median(row.seconds for row in report.rounds)
    our_error = np.abs(by_seal(updates)[0] - exact).max()
    print(f"fedmore: a round of {ours:.3f} s; the aggregate errs by {our_error:.1e} at most")
    shares = (f"{name} {1000 * seconds / _OUR_ROUNDS:.0f}" for name, seconds in spent.items())
    print(f"  ms of CPU in a round: {', '.join(shares)}")

    with tempfile.TemporaryDirectory() as name, deployed(folder := Path(name)) as environment:
        for site, own in enumerate(layers):
            np.savez(folder / f"{site}.npz", *own)
        for kind, rounds in ROUNDS.items():
            settings = f"folder='{folder}' rounds={rounds} secure={str(kind != 'plain').lower()}"
            command = "flwr", "run", str(APP), "bench", "--stream", "--run-config", settings
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            if not (path := folder / "result.npz").exists():
                raise RuntimeError(done.stdout + done.stderr)
            with np.load(path) as result:
                seconds, error = np.median(result["seconds"]), np.abs(result["mean"] - exact).max()
            path.unlink()
            print(
                f"Flower, {kind}: a round of {seconds:.1f} s, {seconds / ours:.0f} times ours; "
                f"it errs by {error:.1e}, {error / our_error:.0f} times ours"
            )


if __name__ == "__main__":
    main()
