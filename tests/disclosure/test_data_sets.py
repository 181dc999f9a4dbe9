"""Offers, snapshots and approval, by the commands."""

import shlex

import pytest

from fedmore.protocol.status import EvaluationRequest, State
from tests.support.commands import error_of, eventually, fedmore, fedmore_json
from tests.support.deployment import SITES


def at(deployment, member):
    return f"--dir={deployment.folder / member}"


def test_a_second_data_set_from_add_to_remove(deployment, cohorts):
    operator, north = at(deployment, "operator"), at(deployment, "north")
    settings_file = deployment.sites["north"].settings_file
    settings_file.write_text(f"# Agreed with the ward.\n{settings_file.read_text()}")
    for site in SITES:
        said = fedmore(
            "site", "add", "risk", cohorts.path(site), "--name=ward", at(deployment, site)
        )
        assert "A job may predict label (0, 1)." in said.stdout
        assert "smoking: a category (current, former, never)" in said.stdout
        assert "patient:" not in said.stdout
    assert "called ward already" in error_of("site", "add", "risk", ".", "--name=ward", north)
    lines = settings_file.read_text().splitlines(keepends=True)
    settings_file.write_text("".join(line for line in lines if not line.startswith("systolic =")))

    def is_announced():
        offers = fedmore_json("job", "offers", operator)
        wards = [offers[site].get("ward") for site in SITES]
        return all(wards) and "systolic" not in wards[0]["columns"]

    eventually(is_announced, "the narrowed offer")
    listing = fedmore("job", "offers", operator).stdout
    assert str(cohorts.path("north").parent) not in listing
    (advice,) = (line for line in listing.splitlines() if "dataset=ward" in line)
    submit = *shlex.split(advice)[1:], "--rounds=1", operator
    assert "columns=age,cholesterol,sex,smoking" in submit
    assert deployment.finish(fedmore_json(*submit)["job"]).status.coverage.gaps == {}
    assert len(fedmore_json("site", "offers", north)["ward"]["questions"]) == 1

    samples = deployment.sites["north"].vault.path("samples.ward")
    assert samples.exists()
    fedmore("site", "remove", "ward", north)
    assert not samples.exists()
    assert cohorts.path("north").exists()
    assert settings_file.read_text().startswith("# Agreed with the ward.")
    assert "ward" not in fedmore("site", "offers", north).stdout
    assert "north: It offers no data set 'ward'" in error_of(*submit)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"columns": "age,cholestrol", "categories": {}}, "'cholestrol'. Did you mean 'cholest"),
        ({"columns": "age,smoking", "categories": {}}, "Give categories.smoking"),
        ({"columns": "smoking", "categories": {"smoking": "never,former"}}, "also has 'current'"),
        ({"positive": "yes"}, "outcome 'label' also has '1'"),
        ({"dataset": "rusk"}, "no data set 'rusk'"),
    ],
)
def test_a_job_that_fits_no_offer_fails_and_names_the_cause(deployment, cohorts, settings, reason):
    status = deployment.wait_for(cohorts.submit(**settings), lambda s: s.state == State.FAILED)
    assert status.detail.startswith("Too few sites' offers fit the job. north")
    assert reason in status.detail


def restart_in_round_two(deployment, cohorts, change):
    deployment.set_fault("north", "hold round 1")
    job = cohorts.submit(rounds=2)
    eventually(lambda: deployment.audit("coordinator", "committed", job=job, round=1), "round 1")
    deployment.kill("north")
    change()
    deployment.set_fault("north", "")
    deployment.start("north")
    return job


def test_a_half_copied_table_changes_no_running_job_and_shows_later(deployment, cohorts):
    undisturbed = deployment.finish(cohorts.submit(rounds=2)).status
    half = cohorts.rows["north"][:250]
    job = restart_in_round_two(deployment, cohorts, lambda: cohorts.write("north", half))
    assert deployment.finish(job).status.test == undisturbed.test
    said = fedmore("job", "evaluate", job, at(deployment, "operator")).stdout
    snapshot = deployment.operator.record(job).contributors["north"].snapshot
    assert "north has other data than in the job" in said
    assert f"and not {snapshot}" in said
    assert "south has other data" not in said


def test_without_its_vault_a_site_whose_data_has_changed_declines(deployment, cohorts):
    def change():
        cohorts.write("north", cohorts.rows["north"][:250])
        deployment.sites["north"].vault.path("samples.risk").unlink()

    job = restart_in_round_two(deployment, cohorts, change)
    refusal = deployment.wait_for(job, lambda s: "north" in s.refusals).refusals["north"]
    assert "data has changed since the job began" in refusal.reason
    cohorts.write("north", cohorts.rows["north"][::-1])
    assert deployment.finish(job).rounds[1].sites == list(SITES)


def test_damaged_samples_are_made_again_without_a_refusal(deployment, cohorts):
    def damage():
        with deployment.sites["north"].vault.path("samples.risk").open("r+b") as file:
            file.write(b"\x01" * 64)

    undisturbed = deployment.finish(cohorts.submit(rounds=2)).status
    job = restart_in_round_two(deployment, cohorts, damage)
    assert deployment.finish(job).status.test == undisturbed.test
    assert not deployment.audit("north", "refused", job=job)
    assert "preparing_again" in deployment.sites["north"].log_file.read_text()


def test_a_site_names_its_patients_itself_whatever_the_job_says(deployment, cohorts):
    rows = [
        {"dossier": f"D{number // 3:04}", **{k: v for k, v in row.items() if k != "patient"}}
        for number, row in enumerate(cohorts.rows["north"])
    ]
    cohorts.write("north", rows)
    add = "site", "add", "risk", cohorts.path("north"), "--name=visits", at(deployment, "north")
    assert "It may be patient=dossier" in error_of(*add)
    cohorts.offer("north", rows, check_with={"patient": "dossier"})
    (sent,) = deployment.audit("north", "sent_totals", job=cohorts.run(patient="none").job)[-1:]
    assert sent["patients"] == pytest.approx(sent["samples"] / 3, abs=1)


def test_one_patient_more_waits_for_approval_even_to_evaluate(deployment, cohorts):
    north, operator = at(deployment, "north"), at(deployment, "operator")
    cohorts.offer("north", cohorts.rows["north"][:-1])
    job = cohorts.run().job
    cohorts.write("north", cohorts.rows["north"])
    assert "site approve" in cohorts.run(seed=1).refusals["north"].reason

    later = deployment.operator.evaluate(
        EvaluationRequest(job=job, sites="north", purpose="A yearly check")
    )
    refusal = deployment.wait_for(later, lambda status: status.refusals).refusals["north"]
    assert refusal.reason.endswith(f"'fedmore site approve {later}'.")
    told = fedmore("site", "jobs", north).stdout.split(f"{later}: running, not approved")[1]
    assert "differ by only 1 patient" in told
    assert '"A yearly check"' in told
    fedmore("site", "approve", later, north)
    assert "north has other data" in fedmore("job", "watch", later, operator).stdout
    assert cohorts.run(seed=2).state == State.FINISHED


def test_narrowing_an_offer_changes_no_split_and_hides_no_change(deployment, cohorts):
    north, settings_file = at(deployment, "north"), deployment.sites["north"].settings_file
    rows = [{n: cell for n, cell in row.items() if n != "patient"} for row in cohorts.rows["north"]]
    cohorts.offer("north", rows)
    settings = {"columns": "age,cholesterol", "categories": {}}
    first = cohorts.run(**settings)
    kept = (line for line in settings_file.read_text().splitlines() if "systolic =" not in line)
    settings_file.write_text("\n".join(kept))
    assert cohorts.run(**settings).test == first.test

    cohorts.write("north", rows[1:])
    missed = cohorts.run(**settings)
    assert "site approve" in missed.refusals["north"].reason
    assert "So will the next job" in fedmore("site", "jobs", north).stdout.split(missed.job, 1)[1]
    assert "approved for later jobs" in fedmore("site", "approve", missed.job, north).stdout
    assert cohorts.run(**settings).state == State.FINISHED


def test_another_path_gets_a_new_offer_that_is_no_wider(deployment, cohorts, tmp_path):
    north, settings_file = at(deployment, "north"), deployment.sites["north"].settings_file
    assert "systolic" in fedmore_json("site", "offers", north)["risk"]["columns"]
    rows = [
        row | {"weight": 70.5 + n % 30, "sex": "x"} for n, row in enumerate(cohorts.rows["west"])
    ]
    cohorts.write("west", rows)
    kept = (line for line in settings_file.read_text().splitlines() if "systolic =" not in line)
    old, new = (f'\npath = "{cohorts.path(site)}"' for site in ("north", "west"))
    settings_file.write_text("\n".join(kept).replace(old, new))
    columns = fedmore_json("site", "offers", north)["risk"]["columns"]
    assert list(columns) == ["age", "cholesterol", "sex", "smoking"]
    assert columns["sex"]["categories"] == ["x"]


def test_a_site_is_told_who_asks_and_why_and_joins_once_it_approves(deployment, cohorts):
    north, operator = at(deployment, "north"), at(deployment, "operator")
    deployment.configure("north", require_approval=True)
    for site in ("south", "west"):
        deployment.configure(site, min_sites=2)
    submit = "job", "submit", "risk", "--set=columns=age", "--set=quorum=2", "--rounds=100000"
    job = fedmore_json(*submit, "--purpose=Stroke audit\nApproved by the board", operator)["job"]
    status = deployment.wait_for(job, lambda status: status.rounds_done)
    assert "site approve" in status.refusals["north"].reason
    assert "site approve" in deployment.operator.report(job).rounds[0].left_out["north"]
    told = fedmore("site", "jobs", north).stdout.split(f"{job}: running, not approved")[1]
    assert 'olive asked for it, for this purpose: "Stroke audit Approved by the board"' in told
    assert "columns: age" in told
    assert "only in a sum of 3 or more" in told
    assert not deployment.log("north", "prepared", job=job)

    fedmore("site", "approve", job, north)
    next(report for report in deployment.operator.follow(job) if "north" in report.rounds[-1].sites)
    fedmore("site", "reject", job, north)
    status = deployment.wait_for(job, lambda status: "north" in status.refusals)
    assert status.refusals["north"].reason == "The site's administrator has rejected this job."
    fedmore("site", "reject", job, at(deployment, "south"))
    assert "has rejected this job" in error_of("job", "watch", job, operator)
