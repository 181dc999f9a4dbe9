"""What a simulation's child processes run. Each takes folders on its command line."""

import os
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from fedmore.errors import FedmoreError
from fedmore.system.child import fork
from fedmore.system.threads import switch_seldom


def coordinator() -> None:
    from coordinator.server import serve

    _run_or_exit(lambda: serve(Path(sys.argv[1])))


def agents() -> None:
    """The folders follow the number of processes that they are dealt to."""
    from fedmore.simulation.worker import SimulatedWorker
    from site_agent.agent import run_agent
    from site_agent.home import SiteHome
    from site_agent.training.device import warm_up
    from tasks.registry import find

    def serve(folder: str) -> None:
        _run_or_exit(lambda: run_agent(SiteHome(Path(folder)), SimulatedWorker))

    def serve_all(folders: list[str]) -> None:
        for folder in folders[1:]:
            threading.Thread(target=serve, args=(folder,), daemon=True).start()
        serve(folders[0])

    count, folders = int(sys.argv[1]), sys.argv[2:]
    warm_up(threads=0)
    switch_seldom()
    for task in SiteHome(Path(folders[0])).read_settings().data:
        resolve_name(find(task).task_class)
    fork(partial(serve_all, folders[index::count]) for index in range(1, count))
    serve_all(folders[::count])


def _run_or_exit(work: Callable[[], None]) -> None:
    """The last line of output says why. The simulation shows it."""
    try:
        return work()
    except FedmoreError as error:
        print(" ".join(str(error).split()), file=sys.stderr, flush=True)
    except Exception:
        traceback.print_exc()
    os._exit(1)
