from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from coordinator.home import CoordinatorHome
from coordinator.store import members
from coordinator.store.history import History
from coordinator.store.jobs import Jobs, JobStoppedError
from coordinator.store.schema import Base, RoundRow
from fedmore.errors import FedmoreError, RefusalError
from fedmore.identity import Role
from fedmore.protocol.limits import MAX_QUEUED_JOBS
from fedmore.protocol.settings import JobSettings
from fedmore.protocol.status import Coverage, Result, State
from fedmore.totals import BinaryTotals, pool

SETTINGS = JobSettings(task="angiography")


@pytest.fixture
def home(tmp_path):
    return CoordinatorHome.create(tmp_path, {"address": "localhost:1"})


@pytest.fixture
def job(home):
    return Jobs(home.database).submit(SETTINGS, "olive")


def scored(**logits):
    totals = {site: BinaryTotals.count([logit], [1]) for site, logit in logits.items()}
    return Result(
        model="federated",
        overall=pool(totals.values()).figures(),
        coverage=Coverage(sites=list(totals), gaps={}),
        by_site={site: each.figures() for site, each in totals.items()},
    )


def commit(home, job, number, logit=None):
    row = RoundRow(job=job, number=number, identity=str(number), word_count=1, sites=[])
    row.left_out, row.upload_bytes, row.started_at = {}, 1, 0
    history = History(home.database, job)
    history.commit(row, key_fingerprint="key", synthetic=False, contributors={})
    if logit is not None:
        history.close(number, scored(north=logit))
    return history


def test_the_migrations_make_the_schema(home):
    with home.database.reading() as session:
        assert not compare_metadata(MigrationContext.configure(session.connection()), Base.metadata)


def test_the_last_the_last_verified_and_the_best_two_are_kept(home, job):
    for number, logit in enumerate([None, 1, 5, 4, 2, 3, None]):
        history = commit(home, job, number, logit)
    assert [row.number for row in history.kept()] == [2, 3, 5, 6]


def test_a_round_does_not_become_the_best_by_a_hard_sites_absence(home, job):
    commit(home, job, 0)
    for number, result in enumerate([scored(easy=3, hard=-3), scored(easy=2)], 1):
        commit(home, job, number).close(number, result)
    assert Jobs(home.database).get(job).best_round == 1


def test_falling_back_goes_to_the_last_good_aggregate_and_counts(home, job):
    for number in range(4):
        history = commit(home, job, number)
    assert (history.fall_back(3), history.last().number) == (1, 2)
    commit(home, job, 3)
    assert (history.fall_back(3), history.last().number) == (2, 2)


def test_a_tie_goes_to_the_earlier_round(home, job):
    for number, logit in enumerate([None, 1, 2, 2]):
        commit(home, job, number, logit)
    assert Jobs(home.database).get(job).best_round == 2


def test_falling_back_from_the_best_round_gives_the_best_of_the_others(home, job):
    for number, logit in enumerate([None, 1, 5, 2, 3, 9]):
        history = commit(home, job, number, logit)
    history.fall_back(5)
    assert (Jobs(home.database).get(job).best_round, history.last().number) == (2, 4)
    assert [row.number for row in history.kept()] == [2, 4]


def test_a_rejection_at_the_test_keeps_the_later_rounds(home, job):
    for number, logit in enumerate([None, 1, 9, 5, 2, 3]):
        history = commit(home, job, number, logit)
    history.fall_back(2)
    row = Jobs(home.database).get(job)
    assert (row.best_round, row.lost_rounds, history.rounds_done()) == (3, [2], 5)
    assert [row.number for row in history.kept()] == [3, 4, 5]


def test_nothing_is_recorded_for_a_cancelled_job(home, job):
    Jobs(home.database).set_state(job, State.CANCELLED)
    with pytest.raises(JobStoppedError):
        commit(home, job, 0)


def test_the_queue_has_a_limit(home):
    jobs = Jobs(home.database)
    names = [jobs.submit(SETTINGS, "olive") for _ in range(MAX_QUEUED_JOBS)]
    with pytest.raises(RefusalError, match="queue is full"):
        jobs.submit(SETTINGS, "olive")
    jobs.set_state(names[0], State.CANCELLED)
    jobs.submit(SETTINGS, "olive")
    assert next(iter(jobs.open())) == names[1]


def test_the_sites_have_a_limit(home, monkeypatch):
    monkeypatch.setattr(members, "MAX_SITES", 2)
    for name in ("north", "south"):
        home.invite(name, Role.SITE, timedelta(hours=1))
    with pytest.raises(FedmoreError, match="2 sites at most"):
        home.invite("west", Role.SITE, timedelta(hours=1))
