"""A federation as release 0.1.0 left it, with database 2.

Three sites with synthetic cohorts ran a job and an evaluation of it. West's table names no patient,
and north is too small to report. Six more evaluations hold made-up totals, one of each other kind.
`report.json` is what that release reported of them all.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from fedmore.protocol.figures import flattened
from fedmore.protocol.status import EvaluationRequest
from fedmore.validation import read_toml
from site_agent.home import SiteHome
from tests.support.commands import fedmore_json
from tests.support.deployment import EXACT, SITES, Deployment


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """The stored folders, with new certificates in place of those that would expire."""
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name("v2.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    deployment = Deployment(folder)
    deployment.reported = json.loads((folder / "v2/report.json").read_text())["experiments"]
    deployment.home.database.close()
    shutil.copytree(folder / "v2/coordinator", deployment.home.folder, dirs_exist_ok=True)
    deployment.home = type(deployment.home)(deployment.home.folder)
    for member in deployment.home.members.current():
        deployment.home.revoke(member.name)
    with deployment:
        for name in SITES:
            deployment.sites[name] = home = SiteHome(
                shutil.move(folder / "v2" / name, folder / name)
            )
            deployment.configure(name, coordinator=str(deployment.address), **EXACT)
            home.rejoin(deployment.invite(name))
        deployment.start_sites()
        yield deployment


def approx(intervals):
    return {name: pytest.approx(ends) for name, ends in intervals.items()}


def test_every_report_has_the_figures_that_it_had(deployment):
    jobs = [old["jobs"][0]["status"]["job"] for old in deployment.reported]
    found = fedmore_json("job", "report", *jobs, f"--dir={deployment.folder / 'operator'}")
    assert len(jobs) == 8
    for old, new in zip(deployment.reported, found["experiments"], strict=True):
        pooled = {row["model"]: row for row in new["results"] if row["site"] not in SITES}
        rows = {(row["model"], row["site"]): row for row in new["results"]}
        for row in old["results"]:
            now = rows[row["model"], row["site"]] if row["site"] in SITES else pooled[row["model"]]
            assert now["metrics"].pop("threshold", 0.5) == 0.5
            assert flattened(now["metrics"]) == pytest.approx(flattened(row["metrics"]))
            assert now["intervals"] == approx(row["intervals"])
        for before, after in zip(old["jobs"][0]["rounds"], new["jobs"][0]["rounds"], strict=True):
            assert before.items() <= after.items()
    first = found["experiments"][0]
    assert first["sites"] == ["south", "west"]
    assert {gap["site"] for gap in first["gaps"]} == {"north"}
    assert b'"negatives"' not in (deployment.home.folder / "state.db").read_bytes()


def test_a_settings_file_gains_its_offer(deployment):
    offer = read_toml(deployment.sites["west"].settings_file)["data"]["risk"]["offer"]
    assert offer["outcomes"] == {"label": ["0", "1"]}
    assert list(offer["columns"]) == ["age", "cholesterol", "sex", "smoking", "systolic"]


def test_a_stored_model_is_exported_and_evaluated_on_the_same_patients(deployment):
    status = deployment.reported[0]["jobs"][0]["status"]
    assert deployment.weights(status["job"])["centre"].numel() == 3
    later = deployment.operator.evaluate(EvaluationRequest(job=status["job"]))
    again = deployment.finish(later).status.test
    assert again["samples"] == status["test"]["samples"]
    assert again["loss"] == pytest.approx(status["test"]["loss"])


def test_a_job_that_starts_from_it_is_not_tested_on_its_patients(deployment):
    status = deployment.reported[0]["jobs"][0]["status"]
    names = ("task", "task_version", "columns", "categories")
    shape = {name: status["settings"][name] for name in names}
    for site in ("north", "south"):
        deployment.configure(site, min_sites=2)
    job = deployment.submit(**shape, start_from=status["job"], evaluation_sites="west", quorum=2)
    deployment.finish(job)
    (before,) = (
        row["metrics"]["samples"]
        for row in deployment.reported[0]["results"]
        if (row["model"], row["site"]) == ("federated", "west")
    )
    assert deployment.audit("west", "sent_totals", job=job)[0]["samples"] == before
