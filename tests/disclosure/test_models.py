"""Who gets a model, what a site believes of its past, and what `site export` gives."""

import shutil

from fedmore.protocol.status import State
from site_agent.storage.models import ModelFile
from tests.support.commands import error_of, eventually, fedmore, fedmore_json
from tests.support.deployment import SITES
from tests.support.plain import bits


def flip_last_bit(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def test_a_member_that_took_no_part_gets_no_model_and_each_download_is_audited(
    deployment, cohorts, tmp_path
):
    job = cohorts.run().job
    deployment.enrol("east")
    try:
        east = f"--dir={deployment.folder / 'east'}"
        assert "has not trained that job" in error_of("site", "export", job, east, cwd=tmp_path)
    finally:
        deployment.home.revoke("east")
        del deployment.sites["east"]
    assert not (tmp_path / "model.safetensors").exists()
    assert deployment.audit("coordinator", "download_refused", site="east", job=job)
    model = deployment.history(job).last().identity
    downloads = deployment.audit("coordinator", "downloaded", job=job, identity=model)
    assert sorted(entry["site"] for entry in downloads) == list(SITES)


def test_nor_does_an_evaluation_that_names_nobody_give_it_one(deployment, cohorts):
    deployment.configure("north", data={})
    for site in ("south", "west"):
        deployment.configure(site, min_sites=2)
    job, operator = cohorts.submit(quorum=2), f"--dir={deployment.folder / 'operator'}"
    deployment.finish(job)
    cohorts.offer("north", cohorts.rows["north"])
    fedmore("job", "evaluate", job, operator)
    assert not deployment.audit("coordinator", "downloaded", job=job, site="north")
    fedmore("job", "evaluate", job, "--sites=north", operator)
    assert deployment.audit("coordinator", "downloaded", job=job, site="north")


def test_a_restored_site_tests_on_nobody_that_a_model_may_have_learned_from(
    deployment, cohorts, tmp_path
):
    vault = deployment.folder / "north" / "vault"
    backup = shutil.copytree(vault, tmp_path / "backup")
    first = cohorts.run().job
    for site in ("south", "west"):
        deployment.configure(site, min_sites=2)
    second = cohorts.run(start_from=first, sites="south,west", quorum=2).job
    deployment.kill("north")
    shutil.rmtree(vault)
    shutil.copytree(backup, vault)
    deployment.start("north")

    def tested_at_north(rows):
        cohorts.offer("north", rows, evaluate_only=True)
        evaluate = "job", "evaluate", second, "--sites=north"
        return fedmore_json(*evaluate, f"--dir={deployment.folder / 'operator'}")["status"]

    status = tested_at_north(cohorts.rows["north"])
    assert status["test"] is None
    assert "lost its record" in status["coverage"]["gaps"]["north"]
    new = [
        row | {"patient": f"new-{n}", "split": "test"} for n, row in enumerate(cohorts.rows["west"])
    ]
    rows = [*(row | {"split": ""} for row in cohorts.rows["north"]), *new[:100]]
    assert tested_at_north(rows)["test"]["samples"] == 100


def test_export_gives_no_kept_round_unasked(deployment, cohorts, tmp_path):
    deployment.set_fault("north", "hold round 2")
    job = cohorts.submit(rounds=3)
    eventually(lambda: deployment.audit("coordinator", "committed", job=job, round=2), "round 2")
    deployment.operator.cancel(job)
    flip_last_bit(deployment.home.folder / "aggregates" / job / "2.sealed")
    export = "site", "export", job, f"--dir={deployment.folder / 'north'}"
    error = error_of(*export, cwd=tmp_path)
    assert "aggregate was rejected" in error
    assert "has kept round 1" in error
    deployment.kill("coordinator")
    try:
        assert "has kept round 1" in error_of(*export, cwd=tmp_path)
        assert "Wrote round 1 of 3" in fedmore(*export, "--kept", cwd=tmp_path).stdout
    finally:
        deployment.start("coordinator")
        deployment.wait_until_connected(*SITES)


def test_a_best_round_that_is_rejected_at_its_test_costs_no_other(deployment, cohorts):
    overfitting = {"hidden_units": 256, "weight_decay": 0, "local_epochs": 40}
    for site in SITES:
        # With outcomes that mean nothing, each round is worse than the one before.
        cohorts.offer(site, [r | {"label": n % 2} for n, r in enumerate(cohorts.rows[site][:150])])
        deployment.set_fault(site, "hold round 6")
    job = cohorts.submit(**overfitting, rounds=6, schedule="constant", best_by="loss")
    best = deployment.wait_for(job, lambda status: status.rounds_done == 5).best_round
    assert best < 5
    flip_last_bit(deployment.home.folder / "aggregates" / job / f"{best}.sealed")
    for site in SITES:
        deployment.set_fault(site, "")
    report = deployment.finish(job)
    losses = {row.round: row.validation["loss"] for row in report.rounds if row.round != best}
    assert (report.status.state, len(report.rounds)) == (State.FINISHED, 6)
    assert report.status.tested_round == min(losses, key=losses.get)
    assert (
        f"round {best} did better, and its aggregate was damaged" in report.status.describe_model()
    )
    assert len(deployment.log("north", "trained", job=job)) == 6
    assert bits(deployment.weights(job)) == bits(deployment.weights(job, "south"))
    exported = ModelFile.read(deployment.folder / f"{job}-north.safetensors")
    assert exported.provenance.aggregate.round == report.status.tested_round
