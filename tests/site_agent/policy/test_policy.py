import pytest

from fedmore.audit import AUDIT_FILE
from fedmore.errors import Cause, RefusalError
from fedmore.protocol.messages import LaterEvaluation, Prepare
from fedmore.protocol.settings import Aggregate, JobSettings
from fedmore.system.home import write_settings
from site_agent.home import SiteHome
from site_agent.policy import admission, contributions
from site_agent.policy.secrets import Secrets
from site_agent.seal.receipt import Kind
from site_agent.settings import DataSource, SiteSettings
from site_agent.storage.vault import Vault

SETTINGS = SiteSettings(coordinator="host:1")


def site_in(folder, **settings):
    home = SiteHome(folder)
    home.keys.mkdir(parents=True)
    Vault.create(folder / "vault", home.keys / "vault.key")
    write_settings(home.settings_file, SETTINGS.model_copy(update=settings))
    home.add_data("angiography", DataSource(path="data"))
    return home


@pytest.fixture
def home(tmp_path):
    return site_in(tmp_path)


def admit(home, job="job", later=None, **settings):
    instruction = Prepare(
        job=job,
        settings={"task": "angiography", **settings},
        key_fingerprint="k",
        asked_by="olive",
        later=later and LaterEvaluation(name=later),
    )
    return admission.admit(instruction, home, "north", "k").task


def cause_of(call, *arguments, **options):
    with pytest.raises(RefusalError) as caught:
        call(*arguments, **options)
    return caught.value.cause


def aggregate(number):
    return Aggregate(round=number, identity=f"{number:064}")


@pytest.mark.parametrize("settings", [{"task": "mnist"}, {"dataset": "other"}])
def test_what_is_not_offered_is_declined(home, settings):
    assert cause_of(admit, home, **settings) == Cause.OFFER


def test_a_job_cannot_override_the_site(home):
    assert cause_of(admit, home, min_sites=2) == Cause.SETTINGS


def test_a_job_is_held_to_the_settings_it_began_with(home):
    assert admit(home, seed=1).settings == admit(home, seed=1).settings
    assert cause_of(admit, home, seed=2) == Cause.SETTINGS


def test_a_decision_is_for_one_job_and_its_later_evaluations(tmp_path):
    home = site_in(tmp_path, require_approval=True)
    assert cause_of(admit, home) == Cause.APPROVAL
    home.ledger.approve("job")
    assert admit(home).settings == admit(home, later="evaluation").settings
    assert cause_of(admit, home, job="other") == Cause.APPROVAL
    home.ledger.reject("job")
    assert cause_of(admit, home) == cause_of(admit, home, later="evaluation") == Cause.REJECTED


def test_only_a_new_question_counts_and_an_approved_one_is_free_afterwards(home):
    same = [{}, {"seed": 1, "learning_rate": 0.1}, {"strategy": "fedprox", "cross_site": True}]
    others = [{"folds": 5, "fold": 1}, {"folds": 5, "fold": 2}, {"evaluation_sites": "north"}]
    for number, settings in enumerate(same + others):
        admit(home, f"job-{number}", **settings)
    assert cause_of(admit, home, "fourth", folds=4, fold=1) == Cause.APPROVAL
    home.ledger.approve("fourth")
    for job in ("fourth", "fifth"):
        assert admit(home, job, folds=4, fold=1).settings.folds == 4


def test_no_round_follows_the_last():
    job = JobSettings(task="any", rounds=5)
    contributions.require_another_round(aggregate(4), job)
    assert cause_of(contributions.require_another_round, aggregate(5), job) == Cause.SETTINGS


@pytest.mark.parametrize(
    ("sites", "reason"),
    [("ab", "quorum is 3"), ("abe", "e is in it"), ("abf", "f is in it")],
)
def test_a_sum_is_held_to_the_jobs_quorum_and_sites(sites, reason):
    job = JobSettings(task="any", sites="a,b,c,d", evaluation_sites="e")
    assert contributions.objection_to("abd", job, Kind.UPDATE) is None
    assert reason in contributions.objection_to(sites, job, Kind.UPDATE)


def test_sites_have_secrets_of_their_own_and_one_initial_seed(tmp_path, key):
    north, south = (Secrets.of(site_in(tmp_path / name).vault) for name in ("north", "south"))
    assert north.own != south.own
    assert north == Secrets.of(SiteHome(tmp_path / "north").vault)
    assert 0 != north.initial_seed(key, 0) == south.initial_seed(key, 0)
    assert north.initial_seed(key, 0) != north.initial_seed(key.generate(), 0)


def test_a_step_back_is_recorded_and_keeps_the_further_model(home, tmp_path):
    admit(home)
    assert home.ledger.note_opened("job", aggregate(3))
    assert "step_back" not in (tmp_path / AUDIT_FILE).read_text()
    assert not home.ledger.note_opened("job", aggregate(2))
    assert '"step_back", "job": "job", "highest": 3' in (tmp_path / AUDIT_FILE).read_text()
