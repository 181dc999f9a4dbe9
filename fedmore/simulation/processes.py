"""What a simulation's child processes run. Each takes folders as its command line."""

import os
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from fedmore.errors import FedmoreError


def coordinator() -> None:
    from coordinator.server import serve

    _run_or_exit(lambda: serve(Path(sys.argv[1])))


def agents() -> None:
    """Several agents can share a process, and so one copy of PyTorch."""
    from fedmore.simulation.conditions import CONDITIONS_FILE
    from fedmore.simulation.unreliable import UnreliableWorker
    from site_agent.agent import run_agent
    from site_agent.home import SiteHome

    def serve(folder: str) -> None:
        worker = partial(UnreliableWorker, Path(folder).with_name(CONDITIONS_FILE))
        _run_or_exit(lambda: run_agent(SiteHome(Path(folder)), worker))

    for folder in sys.argv[2:]:
        threading.Thread(target=serve, args=(folder,), daemon=True).start()
    serve(sys.argv[1])


def _run_or_exit(work: Callable[[], None]) -> None:
    """The last line of output says why. The simulation shows it."""
    try:
        return work()
    except FedmoreError as error:
        print(" ".join(str(error).split()), file=sys.stderr, flush=True)
    except Exception:
        traceback.print_exc()
    os._exit(1)
