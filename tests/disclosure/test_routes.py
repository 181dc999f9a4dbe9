"""Ways in which an operator could aim a job at one patient, against sites with default rules."""

import pytest

from fedmore.protocol.status import State
from tests.support.cohorts import JOB
from tests.support.commands import error_of, eventually, fedmore_json
from tests.support.deployment import SITES

AGES = ",".join(map(str, range(28, 77)))


def failure(deployment, job):
    return deployment.wait_for(job, lambda status: status.state.has_ended, 60).detail


def test_the_diagnosis_of_clevelands_only_77_year_old(deployment, cohorts, real_data):
    for site, hospital in zip(SITES, ("cleveland", "hungary", "long_beach"), strict=True):
        cohorts.offer_file(site, real_data / "heart" / f"{hospital}.csv")
        deployment.configure(site, min_sites=2)
    aimed = {"target": "age", "positive": "77", "negative": AGES, "columns": "label"}
    job = cohorts.submit(**aimed, categories={"label": "0,1"}, evaluation_sites="north", quorum=2)
    assert "offers no outcome 'age'" in failure(deployment, job)
    assert not deployment.audit("north", "sent_totals", job=job)


def test_a_column_cannot_be_made_the_outcome(deployment, cohorts):
    others = ",".join(str(age) for age in range(35, 86) if age != 77)
    aimed = {"target": "age", "positive": "77", "negative": others, "columns": "label"}
    job = cohorts.submit(**aimed, categories={"label": "0,1"})
    assert "offers no outcome 'age'" in failure(deployment, job)
    assert not any(deployment.log(site, "prepared", job=job) for site in SITES)

    operator = f"--dir={deployment.folder / 'operator'}"
    eventually(lambda: all(fedmore_json("job", "offers", operator).values()), "the offers")
    options = (f"--set={name}={value}" for name, value in aimed.items())
    assert "no outcome 'age'" in error_of("job", "submit", "risk", *options, operator)


def test_nor_can_the_patients_identifier(deployment, cohorts):
    for site in SITES:
        rows = cohorts.rows[site][:90]
        cohorts.offer(site, [row | {"patient": f"p{n}"} for n, row in enumerate(rows)])
    others = ",".join(f"p{number}" for number in range(1, 90))
    job = cohorts.submit(target="patient", positive="p0", negative=others)
    assert "offers no outcome 'patient'" in failure(deployment, job)


def test_no_refusal_tells_whether_a_patient_has_a_value(deployment, cohorts):
    """Halving a list of categories would find one patient's blood pressure in six jobs."""
    usual = ["110", "120", "130", "140", "150", "160", "170", "180"]
    for site in SITES:
        rows = [row | {"systolic": usual[n % 8]} for n, row in enumerate(cohorts.rows[site])]
        cohorts.offer(
            site, [rows[0] | {"systolic": "197"} if site == "north" else rows[0], *rows[1:]]
        )
    answers = set()
    for guesses in (range(181, 200), range(200, 219)):
        categories = JOB["categories"] | {"systolic": [*usual, *map(str, guesses)]}
        status = cohorts.run(categories=categories)
        answers.add(
            deployment.wait_for(status.job, lambda s: s.state.has_ended).state == "finished"
        )
    assert answers == {False}
    assert not deployment.log("north", "prepared", job=status.job)


def test_a_rare_category_counts_as_missing_and_only_the_log_says_so(deployment, cohorts):
    first, *others = cohorts.rows["north"]
    cohorts.offer("north", [first | {"smoking": "pipe"}, *others])
    status = cohorts.run()
    assert (status.state, status.refusals) == (State.FINISHED, {})
    (entry,) = deployment.log("north", "prepared", job=status.job)
    assert "1 rare value(s) of smoking" in entry["detail"]
    stored = (path.read_bytes() for path in deployment.home.folder.glob("state.db*"))
    assert not any(b"pipe" in content for content in stored)


def test_folds_of_16_and_of_17_are_not_nearly_the_same_patients(deployment, cohorts):
    tested = []
    for folds in (16, 17):
        assert cohorts.run(folds=folds, fold=2).state == State.FINISHED
        tested.append({tuple(s["values"].tolist()) for s in cohorts.samples("north", "test")})
    assert len(tested[0] & tested[1]) < len(tested[0]) / 2


def test_nor_can_an_operator_try_one_number_of_folds_after_another(deployment, cohorts):
    states = [cohorts.run(folds=folds, fold=1) for folds in (2, 3, 4, 5)]
    assert [status.state == State.FINISHED for status in states] == [True, True, True, False]
    assert "free_questions" in next(iter(states[-1].refusals.values())).reason


@pytest.mark.parametrize("evaluate_only", [True, False])
def test_twelve_rows_of_one_patient_are_one_patient(deployment, cohorts, evaluate_only):
    rows = [row | {"patient": "p1", "split": "train"} for row in cohorts.rows["north"][:12]]
    other = cohorts.rows["north"][12] | {"split": "validation"}
    cohorts.offer("north", [*rows, other], evaluate_only=evaluate_only)
    for site in ("south", "west"):
        deployment.configure(site, min_sites=2)
    job = cohorts.submit(columns="age", categories={}, quorum=2)
    report = deployment.finish(job)
    assert not deployment.audit("north", "sent_totals", job=job)
    assert report.rounds[0].sites == ["south", "west"]
    assert "min_samples" in report.status.coverage.gaps["north"]


def test_divergence_and_leaving_the_range_are_one_refusal(deployment, cohorts):
    """So a sweep of learning_rate finds one threshold, and does not learn of which tensor."""
    jobs = [
        cohorts.submit(learning_rate=100),
        cohorts.submit(learning_rate=1000, weight_decay=10, local_epochs=5),
    ]
    (reason,) = {failure(deployment, job).partition(": ")[2] for job in jobs}
    assert "layers" not in reason
    too_large, not_finite = (deployment.log("north", "refused", job=job)[0] for job in jobs)
    assert "beyond ±8" in too_large["detail"]
    assert "beyond" not in not_finite["detail"]
