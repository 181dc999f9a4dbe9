"""A coordinator and sites as the separate processes that `serve` and `run` start."""

import json
import os
import signal
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import psutil
import tomlkit

from coordinator.home import CoordinatorHome
from coordinator.store.history import History
from fedmore.identity import Role
from fedmore.more.key import SharedKey
from fedmore.operator import Operator, init_operator
from fedmore.protocol.rpc.connection import UnreachableError
from fedmore.protocol.status import State
from fedmore.system.address import Address, free_loopback_address, is_listening
from fedmore.system.child import Child
from fedmore.system.files import write_atomically
from fedmore.system.logs import read_log
from fedmore.validation import read_toml
from site_agent.home import SiteHome
from site_agent.jobs.export import export_model
from site_agent.policy.secrets import fix_secrets
from site_agent.settings import DataSource
from tasks.registry import resolve_settings
from tests.support.commands import eventually, is_alive

SITES = ("north", "south", "west")
EXACT = {"min_cell": 1, "exact_figures": True, "free_questions": 1000}
"""For a site whose figures a test compares with its own arithmetic."""
REPOSITORY = Path(__file__).parents[2]


class Deployment:
    def __init__(self, folder, repeatable=True, **settings):
        """If `repeatable`, its sites have a simulation's splits and initial models."""
        self.folder = folder
        self.key = SharedKey.generate()
        self._repeatable = repeatable
        options = {"address": str(free_loopback_address()), "monitor": "off", "dashboard": "off"}
        options |= settings
        self.home = CoordinatorHome.create(folder / "coordinator", options)
        self.sites = {}
        self.children = {}
        self.packages = {}
        """For a site, a folder of packages that it alone has."""
        self.operator = None
        self.coordinator_program = "fedmore.cli.main:main"

    def __enter__(self):
        self.start("coordinator")
        eventually(lambda: is_listening(self.home.settings.bound), "the coordinator")
        init_operator(self.folder / "operator", self.invite("olive", Role.OPERATOR))
        self.operator = Operator.open(self.folder / "operator")
        return self

    def __exit__(self, *_):
        for name in list(self.children):
            self.kill(name)
        self.home.database.close()

    @contextmanager
    def restoring(self):
        """Undo what one test did to a deployment that others share."""
        settings = {h.settings_file: h.settings_file.read_bytes() for h in self.sites.values()}
        self.wait_until_connected(*self.sites)
        yield
        for status in self.operator.overview().jobs:
            if not status.state.has_ended:
                self.operator.cancel(status.job)
        for path, content in settings.items():
            with SiteHome(path.parent).changing_settings():
                write_atomically(path, content)
            self.set_fault(path.parent.name, "")
            eventually(lambda path=path: not path.with_name("busy").exists(), "training to end")

    @property
    def address(self):
        return Address.parse(self.home.settings.address)

    def invite(self, name, role=Role.SITE, life=timedelta(hours=1)):
        return self.home.invite(name, role, life)

    def enrol(self, name, key=None, **settings):
        options = {"monitor": "off", "threads": 1, "device": "cpu", **settings}
        home = SiteHome.create(self.folder / name, self.invite(name), key or self.key, options)
        if self._repeatable:
            fix_secrets(home.vault)
        self.sites[name] = home
        return home

    def add_sites(self, data, task="angiography", **settings):
        for index, name in enumerate(SITES, 1):
            source = DataSource(path=data, part=(index, len(SITES)))
            self.enrol(name, **settings).add_data(task, source)

    def start(self, *names):
        for name in names:
            function, command = (
                (self.coordinator_program, ["coordinator", "serve"])
                if name == "coordinator"
                else ("tests.support.faulty_agent:main", ["site", "run"])
            )
            self.children[name] = Child(
                function,
                *command,
                f"--dir={self.folder / name}",
                output=self.folder / f"{name}.out",
                environment={
                    "PYTHONPATH": f"{REPOSITORY}:{self.packages.get(name, REPOSITORY)}",
                    "FEDMORE_WEIGHTS_DIR": str(self.folder),
                },
            )

    def start_sites(self):
        self.start(*self.sites)
        self.wait_until_connected(*self.sites)

    def kill(self, *names):
        for name in names:
            child = self.children.pop(name)
            if child.is_running:
                os.kill(child.pid, signal.SIGKILL)
            child.stop()
            (self.folder / name / "busy").unlink(missing_ok=True)

    def restart(self, *names):
        self.kill(*names)
        self.start(*names)

    def superlink(self):
        coordinator = psutil.Process(self.children["coordinator"].pid)
        return eventually(
            lambda: next(filter(is_alive, coordinator.children()), None), "a SuperLink"
        )

    def trainer(self, name):
        agent = psutil.Process(self.children[name].pid)

        def found():
            with suppress(psutil.Error):
                return next((c for c in agent.children() if "trainer:" in str(c.cmdline())), None)

        return eventually(found, "a trainer")

    def configure(self, name, **changes):
        path = self.sites[name].settings_file
        # The agent may be writing an offer there.
        with self.sites[name].changing_settings():
            write_atomically(path, tomlkit.dumps(read_toml(path) | changes).encode())

    def set_fault(self, name, fault):
        (self.folder / name / "fault").write_text(fault)

    def submit(self, task="angiography", **settings):
        return self.operator.submit(resolve_settings({"task": task, "rounds": 2, **settings}))

    def wait_until_connected(self, *names):
        def connected():
            with suppress(UnreachableError):
                return all(map(self.operator.sites().get, names))

        eventually(connected, f"{names} to connect")

    def wait_for(self, job, condition, seconds=120):
        """The job's status, once it meets the condition."""
        seen = [None]

        def check():
            with suppress(UnreachableError):
                seen[0] = self.operator.report(job).status
                assert condition(seen[0]) or not seen[0].state.has_ended, seen[0]
                return condition(seen[0]) and seen[0]

        try:
            return eventually(check, "the job", seconds)
        except AssertionError as error:
            raise AssertionError(f"{error} Last seen: {seen[0]}") from None

    def finish(self, job, seconds=120):
        self.wait_for(job, lambda status: status.state == State.FINISHED, seconds)
        return list(self.operator.follow(job))[-1]

    def history(self, job):
        return History(self.home.database, job)

    def weights(self, job, site="north"):
        target = self.folder / f"{job}-{site}.safetensors"
        return export_model(self.sites[site], job, target).weights

    def audit(self, name, event, /, **fields):
        lines = (self.folder / name / "audit.jsonl").read_text().splitlines()
        return _matching(map(json.loads, lines), event, fields)

    def log(self, name, event, /, **fields):
        path = self.folder / name / ("coordinator.log" if name == "coordinator" else "site.log")
        return _matching(read_log(path), event, fields)


def _matching(entries, event, fields):
    return [e for e in entries if e["event"] == event and fields.items() <= e.items()]
