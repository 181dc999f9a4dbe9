from concurrent.futures import ThreadPoolExecutor

import pytest

from fedmore.audit import AUDIT_FILE, AuditLog, verify
from fedmore.errors import FedmoreError
from tests.support.commands import error_of, fedmore


@pytest.fixture
def lines(tmp_path):
    for number in range(4):
        AuditLog(tmp_path).record("sent", number=number, text='a "quote"\nand a line')
    return (tmp_path / AUDIT_FILE).read_bytes().splitlines(keepends=True)


def test_the_command_verifies_a_log_and_names_a_changed_line(tmp_path, lines):
    assert "intact, up to entry 4." in fedmore("audit", "verify", tmp_path).stdout
    (tmp_path / AUDIT_FILE).write_bytes(b"".join(lines).replace(b'"number": 2', b'"number": 7'))
    assert "Line 3" in error_of("audit", "verify", tmp_path)


@pytest.mark.parametrize("order", [[1, 2, 3], [0, 2, 3], [0, 2, 1, 3], [0, 1, 1, 2, 3]])
def test_removed_moved_or_repeated_entries_are_found(tmp_path, lines, order):
    (tmp_path / AUDIT_FILE).write_bytes(b"".join(lines[index] for index in order))
    with pytest.raises(FedmoreError, match="removed, added or moved"):
        verify(tmp_path)


def test_a_head_kept_elsewhere_shows_a_log_cut_short(tmp_path, lines):
    head = verify(tmp_path).head
    AuditLog(tmp_path).record("later")
    assert verify(tmp_path, head).entries == 5
    (tmp_path / AUDIT_FILE).write_bytes(b"".join(lines[:3]))
    with pytest.raises(FedmoreError, match="cut short"):
        verify(tmp_path, head)


def test_half_an_entry_from_a_power_cut_is_replaced(tmp_path, lines):
    (tmp_path / AUDIT_FILE).write_bytes(b"".join(lines)[:-30])
    AuditLog(tmp_path).record("after")
    assert verify(tmp_path).entries == 4


def test_writers_at_once_keep_one_chain(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: AuditLog(tmp_path).record("at_once", n=number), range(40)))
    assert verify(tmp_path).entries == 40
