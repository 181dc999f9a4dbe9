"""The two guides' commands as written, from nothing to an exported model."""

import json
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from fedmore.system.address import free_loopback_address
from site_agent.storage.models import ModelFile
from tests.support.commands import eventually
from tests.support.guides import STEPS, Person
from tests.support.namespaces import Network
from tests.support.plain import bits
from tests.support.programs import background, require

SITES = ("st-mary", "city-general", "north-clinic")
DEPLOY = Path(__file__).parents[2] / "deploy"


class Consortium:
    def __init__(self, folder, address, data, prefix=lambda name: ()):
        self.followed = set()
        self.people = {
            name: Person(folder / name, self.followed, prefix(name), ADDRESS=address)
            for name in ("coordinator", "operator", *SITES)
        }
        self.coordinator, self.operator, *self.sites = self.people.values()
        for name, site in zip(SITES, self.sites, strict=True):
            site.values |= {"INVITATION": f"{name}.invitation", "DATA": data, "PROXY": ""}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for person in self.people.values():
            person.stop()

    def at_each_site(self, step, typing=""):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda site: site.follow(step, typing), self.sites))

    def share_key(self, step, file):
        passphrase = self.sites[0].follow(step)
        for site in self.sites[1:]:
            shutil.copy(self.sites[0].home / file, site.home)
        return passphrase

    def join(self):
        self.coordinator.start("Serve")
        eventually(lambda: "serving" in (self.coordinator.home / "console").read_text(), "serve")
        self.coordinator.follow("Invite")
        for invitation in self.coordinator.home.glob("*.invitation"):
            shutil.move(invitation, self.people.get(invitation.stem, self.operator).home)
        self.at_each_site("Join", self.share_key("Make the shared key", "federation.key"))
        assert "st-mary" in self.operator.follow("Join as an operator")
        self.at_each_site("Check")
        assert "to train and test models" in self.sites[0].follow("See what you offer")
        assert "Removed the data set" in self.sites[0].follow("Add or remove a data set")

    def train(self):
        careful = self.sites[0]
        for site in self.sites:
            site.start("Run")
        assert "Characteristics of the patients" in self.operator.follow("Look at the data")
        careful.edit("site/site.toml", "require_approval", "true")
        job = self.operator.follow("Submit a job").strip()
        for person in self.people.values():
            person.values["JOB"] = job
        eventually(lambda: "approve" in (careful.home / "console").read_text(), "the question")
        careful.follow("Approve a job")
        assert "finished 2 rounds" in self.operator.follow("Watch it")
        assert self.operator.follow("See what the sites offer").count("data set angiography") == 3

        outputs = self.at_each_site("Use the model")
        assert len(set(outputs)) == 1, "the same identity and the same predictions everywhere"
        assert len(re.findall(r"\.png +[LR]CA +[01]\.\d+", outputs[0])) == 108
        models = [bits(ModelFile.read(s.home / "model.safetensors").weights) for s in self.sites]
        assert models[0] == models[1] == models[2]


def test_every_step_on_loopback_with_prometheus(tmp_path, angiograms):
    require("prometheus")
    monitors = {name: free_loopback_address() for name in ("coordinator", *SITES)}
    with Consortium(tmp_path, free_loopback_address(), angiograms) as consortium:
        coordinator = consortium.coordinator
        coordinator.follow("Set up the coordinator")
        coordinator.edit("coordinator/coordinator.toml", "monitor", f'"{monitors["coordinator"]}"')
        consortium.join()
        for name in SITES:
            consortium.people[name].edit("site/site.toml", "monitor", f'"{monitors[name]}"')
        consortium.train()
        with httpx.Client(trust_env=False) as client:
            check_prometheus(client, tmp_path, monitors)

            def health(name):
                return client.get(f"http://{monitors[name]}/health").status_code

            assert set(map(health, monitors)) == {200}
            consortium.operator.follow("Report on it")
            assert "st-mary" in (consortium.operator.home / "report.html").read_text()
            page, token = coordinator.follow("Open the dashboard").strip().split("#")
            view = client.get(f"{page}api/view", headers={"Authorization": f"Bearer {token}"})
            assert "st-mary" in view.text
            consortium.operator.follow("Cancel a job")
            assert "Rejected" in consortium.sites[0].follow("Reject a job")
            assert "is intact" in coordinator.follow("Remove a member")
            coordinator.stop()
            eventually(lambda: health("st-mary") == 503, "the site to notice")

        for site in consortium.sites:
            site.stop()
        passphrase = consortium.share_key("Change the shared key", "second.key")
        assert len(set(consortium.at_each_site("Take a new key", passphrase))) == 1
        assert all("intact" in said for said in consortium.at_each_site("Verify the audit log"))
    assert consortium.followed == STEPS.keys()


def check_prometheus(client, folder, monitors):
    config = shutil.copytree(DEPLOY / "prometheus", folder / "prometheus") / "prometheus.yml"
    text = config.read_text().replace("15s", "1s")
    text = text.replace('["127.0.0.1:9480"]', json.dumps([str(monitors["coordinator"])]))
    text = text.replace('["127.0.0.1:9481"]', json.dumps([str(monitors[s]) for s in SITES]))
    config.write_text(text)
    web = free_loopback_address()

    def query(expression):
        try:
            response = client.get(f"http://{web}/api/v1/query", params={"query": expression})
        except httpx.TransportError:
            return []
        return (
            [r["value"][1] for r in response.json()["data"]["result"]]
            if response.is_success
            else []
        )

    options = f"--config.file={config}", f"--storage.tsdb.path={folder / 'tsdb'}"
    with background("prometheus", *options, f"--web.listen-address={web}"):
        eventually(lambda: query("count_over_time(up[1m]) > bool 1") == ["1"] * 4, "two scrapes")
        assert query("sum(up)") == ["4"]
        assert query("sum(fedmore_coordinator_site_connected)") == ["3"]
        assert query("fedmore_coordinator_round_seconds_count") == ["2"]
        assert query("fedmore_site_training_seconds_count") == ["2"] * 3
        (sent,) = query("sum(fedmore_site_uploaded_bytes_total)")
        assert query("sum(fedmore_coordinator_received_bytes_total)") == [sent]
        panels = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())["panels"]
        shown = [target["expr"] for panel in panels for target in panel.get("targets", [])]
        alerted = re.findall(r"\bfedmore_\w+", (DEPLOY / "prometheus" / "rules.yml").read_text())
        assert not [expression for expression in shown + alerted if not query(expression)]


@pytest.mark.hosts
def test_separate_hosts_one_behind_a_proxy_and_no_other_connections(tmp_path, angiograms):
    require("ip", "strace", "tinyproxy")
    coordinator, proxy = ("10.99.0.1", 8443), ("10.99.0.2", 3128)
    config = tmp_path / "tinyproxy.conf"
    config.write_text("Port 3128\nConnectPort 8443\nBasicAuth clinic secret\nLogLevel Error\n")
    (tmp_path / "traces").mkdir()

    with ExitStack() as stack:
        network = stack.enter_context(Network())
        for host in ("coordinator", "operator", "proxy", *SITES):
            network.add(host)
        for host in ("operator", "proxy", *SITES[:2]):
            network.connect(host, "coordinator", coordinator[0])
        network.connect("north-clinic", "proxy", proxy[0])
        stack.enter_context(background(*network.inside("proxy"), "tinyproxy", "-d", "-c", config))

        decoy = "import socket, time; s = socket.create_server(('', 8000)); time.sleep(600)"
        stack.enter_context(background(*network.inside("coordinator"), sys.executable, "-c", decoy))
        eventually(lambda: network.reaches("st-mary", coordinator[0], 8000), "the decoy")
        network.allow_only("coordinator", coordinator[1])
        assert not network.reaches("st-mary", coordinator[0], 8000)

        def traced(name):
            calls = "--trace=connect,sendto,sendmmsg", "--signal=none", "--interruptible=never"
            output = f"--output={tmp_path / 'traces' / name}", "--output-append-mode"
            return [*network.inside(name), "strace", "-fqq", "--seccomp-bpf", *calls, *output]

        address = "{}:{}".format(*coordinator)
        consortium = stack.enter_context(Consortium(tmp_path, address, angiograms, traced))
        for person in consortium.people.values():
            for variable in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
                person.values[variable] = "http://10.99.0.99:1"
        consortium.sites[2].values["PROXY"] = "http://clinic:secret@{}:{}".format(*proxy)
        consortium.coordinator.follow("Set up the coordinator")
        consortium.join()
        assert not network.reaches("north-clinic", *coordinator)
        consortium.train()

    def contacted(name):
        pattern = r'_port=htons\((\d+)\), [^}]*?"(?:::ffff:)?([^"]+)"'
        found = re.findall(pattern, (tmp_path / "traces" / name).read_text())
        return {(ip, int(port)) for port, ip in found}

    assert [contacted(name) for name in ("operator", *SITES)] == [{coordinator}] * 3 + [{proxy}]
    assert [ip for ip, _ in contacted("coordinator")] == ["127.0.0.1"], "its SuperLink alone"
