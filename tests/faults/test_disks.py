"""Disks that really fill, and folders restored from a backup."""

import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest

from fedmore import audit
from fedmore.protocol.status import State
from tests.support.commands import eventually
from tests.support.deployment import Deployment
from tests.support.plain import bits


@contextmanager
def small_disk(folder):
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "small", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("Mounting a small disk needs root.")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(folder):
    with (folder / "filler").open("wb", buffering=0) as file, suppress(OSError):
        while file.write(bytes(2**20)):
            pass
    yield
    (folder / "filler").unlink()


def test_a_full_disk_pauses_the_job_and_corrupts_nothing(tmp_path, angiograms, undisturbed):
    with (
        small_disk(tmp_path / "coordinator"),
        small_disk(tmp_path / "north"),
        Deployment(tmp_path) as deployment,
    ):
        deployment.add_sites(angiograms)
        deployment.start_sites()
        for name in ("coordinator", "north"):
            deployment.set_fault("north", "slow")
            job = deployment.submit()
            eventually((tmp_path / "north" / "busy").exists, "north to train")
            with filled(tmp_path / name):
                deployment.set_fault("north", "")
                deployment.wait_for(job, lambda s: s.state == State.WAITING and "is full" in str(s))
            deployment.finish(job)
            assert bits(deployment.weights(job)) == bits(undisturbed)
            assert audit.verify(tmp_path / name).entries


def test_folders_restored_from_a_backup_finish_the_job(tmp_path, angiograms, undisturbed):
    with Deployment(tmp_path) as deployment:
        deployment.add_sites(angiograms)
        deployment.start_sites()
        deployment.set_fault("south", "hold round 1")
        job = deployment.submit()
        eventually(lambda: deployment.audit("coordinator", "committed", round=1), "round 1")
        names = "coordinator", "south"
        deployment.kill(*names)
        deployment.set_fault("south", "")
        deployment.home.database.close()
        for name in names:
            shutil.copytree(tmp_path / name, tmp_path / "backup" / name)
        deployment.start(*names)
        deployment.finish(job)

        deployment.kill(*names)
        for name in names:
            shutil.rmtree(tmp_path / name)
            shutil.copytree(tmp_path / "backup" / name, tmp_path / name)
        deployment.start(*names)
        deployment.finish(job)
        assert bits(deployment.weights(job, "south")) == bits(undisturbed)
        assert deployment.audit("north", "step_back", job=job, highest=2)
