import pytest

from fedmore.audit import AUDIT_FILE, AuditLog
from fedmore.messages import Cause, DeclinedError, Prepare, Train
from fedmore.settings import Aggregate
from site_agent import policy
from site_agent.ledger import Ledger
from site_agent.settings import SiteSettings
from site_agent.vault import Vault

SETTINGS = SiteSettings(coordinator="host:1", data={"angiography": {"path": "data"}})


@pytest.fixture
def ledger(tmp_path):
    return Ledger(Vault.create(tmp_path / "vault", tmp_path / "key"), AuditLog(tmp_path))


def admit(ledger, site=SETTINGS, job="job", **settings):
    instruction = Prepare(
        job=job, settings={"task": "angiography", **settings}, key_fingerprint="k"
    )
    return policy.admit(instruction, site, ledger, "k")


def cause_of(call, *arguments, **options):
    with pytest.raises(DeclinedError) as caught:
        call(*arguments, **options)
    return caught.value.cause


def aggregate(number):
    return Aggregate(round=number, identity=f"{number:064}")


def test_a_task_without_data_is_declined(ledger):
    assert cause_of(admit, ledger, SETTINGS.model_copy(update={"data": {}})) == Cause.POLICY


def test_a_job_cannot_override_the_site(ledger):
    assert cause_of(admit, ledger, min_sites=2) == Cause.SETTINGS


def test_a_job_is_held_to_the_settings_it_began_with(ledger):
    assert admit(ledger, seed=1).settings == admit(ledger, seed=1).settings
    assert cause_of(admit, ledger, seed=2) == Cause.SETTINGS


def test_approval_is_for_one_job(ledger):
    careful = SETTINGS.model_copy(update={"require_approval": True})
    assert cause_of(admit, ledger, careful) == Cause.APPROVAL
    ledger.approve("job")
    assert admit(ledger, careful).settings.task == "angiography"
    assert cause_of(admit, ledger, careful, job="other") == Cause.APPROVAL


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"parent": aggregate(5)}, Cause.SETTINGS),
        ({"samples": 21}, Cause.STALE),
        ({"total": 19}, Cause.STALE),
        ({"invited": 2}, Cause.POLICY),
    ],
)
def test_a_round_that_does_not_fit_is_declined(change, cause):
    fields = {"parent": aggregate(4), "samples": 20, "total": 60, "invited": 3}
    good = Train(job="job", settings={}, key_fingerprint="k", **fields)

    def check(instruction):
        policy.check_round(instruction, rounds=5)
        policy.check_contribution(instruction, 20, SETTINGS)

    check(good)
    assert cause_of(check, good.model_copy(update=change)) == cause


def test_a_step_back_is_recorded_and_keeps_the_further_model(ledger, tmp_path):
    admit(ledger)
    assert ledger.note_opened("job", aggregate(3))
    assert "step_back" not in (tmp_path / AUDIT_FILE).read_text()
    assert not ledger.note_opened("job", aggregate(2))
    assert '"step_back", "job": "job", "highest": 3' in (tmp_path / AUDIT_FILE).read_text()
