"""Hosts on one machine, joined by nothing but the cables that a test lays."""

import os
import subprocess
from contextlib import suppress

import pytest


class Network:
    def __init__(self):
        self._hosts = []
        self._cables = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in self._hosts:
            with suppress(subprocess.CalledProcessError):
                _ip("netns", "delete", self._name(host))

    def add(self, host):
        try:
            _ip("netns", "add", self._name(host))
        except subprocess.CalledProcessError:
            pytest.skip("Making a network namespace needs root.")
        self._hosts.append(host)
        self.run(host, "ip", "link", "set", "lo", "up")

    def connect(self, client, server, server_ip):
        """Let `client` reach `server` at that address, and no host beyond it."""
        self._cables += 1
        cable, client_ip = f"cable{self._cables}", f"10.99.1.{self._cables}"
        peer = "peer", "name", cable, "netns", self._name(server)
        self.run(client, "ip", "link", "add", cable, "type", "veth", *peer)
        for host, own, other in ((client, client_ip, server_ip), (server, server_ip, client_ip)):
            self.run(host, "ip", "address", "add", own, "peer", other, "dev", cable)
            self.run(host, "ip", "link", "set", cable, "up")

    def allow_only(self, host, port):
        """A firewall, as routing rules: beyond loopback, the host answers from this port alone."""
        self.run(
            host, "ip", "rule", "add", "pref", 1, "ipproto", "tcp", "sport", port, "lookup", "main"
        )
        self.run(host, "ip", "rule", "add", "pref", 2, "to", "10.99.1.0/24", "blackhole")

    def reaches(self, host, ip, port):
        probe = [*self.inside(host), "timeout", "1", "bash", "-c", f"exec 3<>/dev/tcp/{ip}/{port}"]
        return subprocess.run(probe, capture_output=True).returncode == 0

    def inside(self, host):
        return ["ip", "netns", "exec", self._name(host)]

    def run(self, host, *command):
        subprocess.run([*self.inside(host), *map(str, command)], check=True)

    def _name(self, host):
        return f"fedmore-{os.getpid()}-{host}"


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)
