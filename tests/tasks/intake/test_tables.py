"""Tables and the numbers in them, as they are really saved."""

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmore.errors import FedmoreError
from tasks.intake.numbers import Numbers, readings
from tasks.intake.tables import read_table, reading


def numbers_in(path, column="dose_mg"):
    table = read_table(path, [column])
    return [Numbers(table).read(row, column) for row in table.rows]


def saved(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    return tmp_path / "table.csv"


def workbook(tmp_path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "table.xlsx")
    return tmp_path / "table.xlsx"


@pytest.mark.parametrize(
    "text",
    [
        "id,dose_mg\na,1234\nb,-0.5\nc,\n",
        "id;Dose (mg)\na;1234\nb;-0,5\nc;?\n",
        "id;DOSE MG\na;1.234\nb;-,5\nc;N/A\n",
        'id,dose [mg]\na,"1,234"\nb,-.5\nc,NaN\n',
        'id,dose-mg\na,"1\u00a0234,00"\nb,"\u22120,50"\nc,-\n',
        "id\tdose_mg\na\t1'234.0\nb\t-5E-1\nc\tNULL\n",
        "Doses; spring, ward 4\n\nid;dose_mg\n\na;1234\n;\nid;dose_mg\nb;-0,5\nc;\n",
    ],
)
def test_the_same_numbers_however_they_are_written(tmp_path, text):
    assert numbers_in(saved(tmp_path, text)) == [1234, -0.5, None]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("id,dose_mg\na,1.234\n", 1.234),
        ("weight;dose_mg\n70,5;1,234\n", 1.234),
        ("weight;dose_mg\n70,5;1.234\n", 1234),
        ("weight;dose_mg\n70.5;1,234\n", 1234),
    ],
)
def test_the_rest_of_the_table_settles_a_doubtful_number(tmp_path, text, value):
    assert numbers_in(saved(tmp_path, text)) == [value]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id;dose_mg\na;1,234\n", r"line 2: the dose_mg '1,234' could be 1234 or 1\.234"),
        ("id;dose_mg\na;1.234\n", "line 2: .* could be"),
        ("id;dose_mg\na;0.5\nb;0,5\nc;1,234\n", "line 4: .* could be"),
        ("id,dose_mg\na,5 mg\n", "line 2: the dose_mg '5 mg' is not a number"),
        ("id,dose_mg\na,inf\n", "not a number"),
        ("id,dose_mg\na,1e999\n", "past the limit"),
        ("id,dose_mg\na,0,5\n", "line 2 has more cells"),
        ("id,dose_mg\na,1\nb,2\nTotal:,3\n", "line 4 sums up the other rows"),
        ("dose_mg,Dose mg\n1,2\n", "two columns"),
        ('dose_mg,note\n1,"open\n2,x\n3,y\n', "line 2 .*unclosed quote"),
    ],
)
def test_what_cannot_be_settled_is_named(tmp_path, text, message):
    with pytest.raises(FedmoreError, match=rf"table\.csv.*{message}"):
        numbers_in(saved(tmp_path, text))


@given(st.floats(-1e9, 1e9))
def test_any_number_reads_back_with_either_mark(value):
    assert readings(repr(value))["."] == readings(repr(value).replace(".", ","))[","] == value


def test_a_workbook_with_a_title_notes_and_numbers_typed_as_text(tmp_path):
    rows = [["Doses"], [], ["ID", "Dose (mg)"], ["a", 1.234], ["b", "0,5"], [], ["c"], ["d", 7]]
    path = workbook(tmp_path, notes=[["Read me"]], data=rows)
    assert numbers_in(path) == [1.234, 0.5, None, 7]
    assert [row.line for row in read_table(path, ["id"]).rows] == [4, 5, 7, 8]


def test_a_workbook_with_two_such_tables_is_ambiguous(tmp_path):
    rows = [["dose_mg"], [1]]
    with pytest.raises(FedmoreError, match="sheets 'old' and 'new'"):
        numbers_in(workbook(tmp_path, old=rows, new=rows))


def test_what_is_no_workbook_or_too_large(tmp_path, monkeypatch):
    path = saved(tmp_path, "dose_mg\n1\n").rename(tmp_path / "table.xlsx")
    with pytest.raises(FedmoreError, match="cannot be read as a workbook"):
        numbers_in(path)
    monkeypatch.setattr(reading, "MAX_BYTES", 5)
    with pytest.raises(FedmoreError, match="past the limit"):
        numbers_in(path)
