import numpy as np
import pytest

from coordinator.store.uploads import Uploads
from fedmore.errors import DamagedError, RefusalError
from fedmore.protocol.limits import MAX_UPLOAD_BYTES
from fedmore.protocol.sealed import Sealed


def sealed(words=10, receipts=1):
    return b"".join(Sealed((b"receipt",) * receipts, np.ones(words, np.uint32)).chunks())


UPDATE = sealed()


@pytest.fixture
def spool(tmp_path):
    spool = Uploads(tmp_path / "spool")
    with spool.expecting({"north": "ticket"}, word_count=10):
        yield spool
    assert not list((tmp_path / "spool").iterdir())


def test_an_upload_sent_twice_is_there_once(spool):
    for _ in range(2):
        spool.receive("north", "ticket", len(UPDATE), [UPDATE[:9], UPDATE[9:]])
    assert [path.read_bytes() for path in spool.path("ticket").parent.iterdir()] == [UPDATE]


@pytest.mark.parametrize(
    ("size", "content"),
    [
        (len(UPDATE), UPDATE[:-4]),
        (len(UPDATE), UPDATE + b"more"),
        (len(UPDATE) - 4, UPDATE[:-4]),
        (len(sealed(words=11)), sealed(words=11)),
        (len(sealed(receipts=2)), sealed(receipts=2)),
    ],
    ids=["partial", "too long", "short of its header", "another model", "a sum"],
)
def test_what_is_not_one_whole_update_does_not_count(spool, size, content):
    with pytest.raises(DamagedError):
        spool.receive("north", "ticket", size, [content])
    assert not spool.path("ticket").exists()


@pytest.mark.parametrize(("site", "ticket"), [("south", "ticket"), ("north", "../other")])
def test_a_ticket_serves_its_own_site_only(spool, site, ticket):
    with pytest.raises(RefusalError, match="No such upload"):
        spool.receive(site, ticket, len(UPDATE), [UPDATE])


@pytest.mark.parametrize(("word_count", "size"), [(10, 10**7), (None, MAX_UPLOAD_BYTES + 1)])
def test_an_upload_past_the_limit_is_refused_before_it_is_read(tmp_path, word_count, size):
    spool, chunks = Uploads(tmp_path), iter([UPDATE])
    with spool.expecting({"north": "t"}, word_count), pytest.raises(RefusalError, match="limit"):
        spool.receive("north", "t", size, chunks)
    assert list(chunks) == [UPDATE]


def test_an_upload_that_outlasts_its_round_enters_no_other(tmp_path):
    spool = Uploads(tmp_path)
    first, second = (spool.expecting({"north": ticket}, 10) for ticket in ("first", "second"))

    def straddling():
        yield UPDATE
        first.__exit__(None, None, None)
        second.__enter__()

    first.__enter__()
    with pytest.raises(RefusalError, match="No such upload"):
        spool.receive("north", "first", len(UPDATE), straddling())
    assert not list(tmp_path.iterdir())
