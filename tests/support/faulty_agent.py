"""The real command, going wrong as a file called `fault` in its folder says."""

import sys
import time
from pathlib import Path

from fedmore.cli.main import main as run_command
from site_agent.jobs import supervisor
from site_agent.network.transfer import Link

PRIVATE_TEXT = "patient 4711 in /secret/ward"


class Faults:
    def __init__(self, folder):
        self.folder = Path(folder)

    def now(self):
        return (self.folder / "fault").read_text() if (self.folder / "fault").exists() else ""

    def hold(self, fault, sign="held"):
        while self.now() == fault:
            (self.folder / sign).touch()
            time.sleep(0.05)
        (self.folder / sign).unlink(missing_ok=True)


def main():
    faults, upload, apply = Faults(sys.argv[-1].removeprefix("--dir=")), Link.upload, Link.apply

    def faulty_upload(link, name, sealed, with_receipt):
        if faults.now() == "garble" and not with_receipt:
            sealed.words[0] ^= 1
        faults.hold("hold upload")
        upload(link, name, sealed, with_receipt=with_receipt)

    def held_apply(link, application):
        if application.receipt:
            faults.hold("hold receipt")
        return apply(link, application)

    Link.upload, Link.apply = faulty_upload, held_apply
    supervisor.TRAINER = "tests.support.faulty_trainer:main"
    run_command()
