import numpy as np
import pytest

from coordinator.store.uploads import Uploads
from fedmore.errors import DamagedError, RefusalError
from fedmore.protocol.limits import MAX_UPLOAD_BYTES
from fedmore.protocol.sealed import Sealed

WORDS = np.arange(10, dtype=np.uint32).tobytes()


@pytest.fixture
def spool(tmp_path):
    spool = Uploads(tmp_path / "spool")
    with spool.expecting({"north": "name"}, most_words=10):
        yield spool
    assert not list((tmp_path / "spool").iterdir())


def send(spool, start, end, edition="one", content=WORDS):
    return spool.receive("north", "name", edition, len(WORDS), start, [content[start:end]])


def whole(spool):
    spool.add_receipt("name", b"receipt")
    return Sealed.from_bytes(spool.sum_of(["name"])).words.tobytes()


def test_pieces_may_repeat_and_overlap_and_leave_no_gap(spool):
    pieces = [(0, 9), (0, 9), (20, 30), (0, 0), (5, 22), (22, 39)]
    assert [send(spool, *piece) for piece in pieces] == [9, 9, 9, 9, 22, 39]
    assert spool.word_count("name") is None
    assert (send(spool, 39, 40), spool.word_count("name"), whole(spool)) == (40, 10, WORDS)


def test_two_sealings_are_never_spliced(spool):
    send(spool, 0, 20, content=bytes(40))
    assert send(spool, 20, 40, edition="two") == 0
    assert (send(spool, 0, 40, edition="two"), whole(spool)) == (40, WORDS)


@pytest.mark.parametrize(("size", "content"), [(36, WORDS), (39, WORDS[:39])])
def test_what_is_too_long_or_not_words_does_not_count(spool, size, content):
    with pytest.raises(DamagedError):
        spool.receive("north", "name", "one", size, 0, [content])
    assert spool.word_count("name") is None


@pytest.mark.parametrize(("site", "name"), [("south", "name"), ("north", "../other")])
def test_a_name_serves_its_own_site_only(spool, site, name):
    with pytest.raises(RefusalError, match="No such upload"):
        spool.receive(site, name, "one", len(WORDS), 0, [WORDS])


@pytest.mark.parametrize(("most_words", "size"), [(10, 44), (None, MAX_UPLOAD_BYTES + 4)])
def test_an_upload_past_the_limit_is_refused_before_it_is_read(tmp_path, most_words, size):
    spool, chunks = Uploads(tmp_path), iter([WORDS])
    with spool.expecting({"north": "t"}, most_words), pytest.raises(RefusalError, match="limit"):
        spool.receive("north", "t", "one", size, 0, chunks)
    assert list(chunks) == [WORDS]


def test_an_upload_that_outlasts_its_group_enters_no_other(tmp_path):
    (spool := Uploads(tmp_path)).expect({"north": "first"}, 10, durable=True)

    def straddling():
        yield WORDS[:20]
        spool.close(["first"])
        spool.expect({"north": "second"}, 10, durable=True)
        yield WORDS[20:]

    with pytest.raises(RefusalError, match="No such upload"):
        spool.receive("north", "first", "one", len(WORDS), 0, straddling())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_noted", [True, False])
def test_only_a_group_with_a_note_outlasts_a_restart(tmp_path, is_noted):
    (spool := Uploads(tmp_path)).expect({"north": "name"}, 10, durable=True)
    send(spool, 0, 40)
    spool.add_receipt("name", b"receipt")
    if is_noted:
        spool.keep_note("name", "note")
    again = Uploads(tmp_path)
    expected = (["note"], 10, b"receipt") if is_noted else ([], None, None)
    assert (again.notes(), again.word_count("name"), again.receipt("name")) == expected
