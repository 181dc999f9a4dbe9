"""What is offered of a table, and how it is read within the offer."""

import csv

import pytest

from fedmore.errors import FedmoreError
from fedmore.protocol.offers import Column
from tasks.registry import load_task

ROWS = [
    {
        "Ward No": 7000 + n,
        "Key": 31 * n,
        "Notes": f"seen on day {n}",
        "Remark": "" if n else "the mayor",
        "Admitted": f"2020-01-{n % 28 + 1:02}T{n % 24:02}",
        "Age": 40 + n % 25,
        "Grade": 9 if n == 0 else n % 3,
        "Smoking": "pipe" if n < 9 else ["Never", "former"][n % 2],
        "Stroke": ["no", "yes"][n % 2],
        "Label": n // 2 % 2,
    }
    for n in range(60)
]


def table_of(folder, rows):
    with (folder / "table.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return folder / "table.csv"


def offer_of(path, outcomes=(), **settings):
    return load_task({"task": "risk", **settings}).make_offer(path, outcomes, fewest=10)


def test_an_offer_has_no_identifier_and_no_rare_value(tmp_path):
    offer = offer_of(table_of(tmp_path, ROWS))
    assert offer.outcomes == {"label": ("0", "1")}
    assert offer.columns == {
        "age": Column(kind="number"),
        "grade": Column(kind="either", categories=("0", "1", "2")),
        "smoking": Column(kind="category", categories=("former", "never")),
        "stroke": Column(kind="category", categories=("no", "yes")),
    }


def test_a_category_is_shared_by_patients_and_not_by_rows(tmp_path):
    rows = [row | {"MRN": n} for n, row in enumerate(ROWS)]
    offer = offer_of(table_of(tmp_path, rows + rows[:1] * 12))
    assert "pipe" not in offer.columns["smoking"].categories
    assert "mrn" not in offer.columns


def test_the_administrator_names_outcomes_columns_and_missing_codes(tmp_path):
    path = table_of(tmp_path, ROWS)
    offer = offer_of(path, ["Stroke"], columns="grade,key", zero_is_missing="grade")
    assert offer.outcomes == {"label": ("0", "1"), "stroke": ("no", "yes")}
    assert offer.columns == {
        "grade": Column(kind="either", categories=("1", "2"), missing=("0",)),
        "key": Column(kind="number"),
    }
    task = load_task({"task": "risk", "columns": "grade"})
    first = task.prepare_together(task.scan_offered(path, offer).records[:4])
    assert first["values"].tolist() == [[9], [1], [2], [0]]
    assert first["present"].tolist() == [[1], [1], [1], [0]]
    with pytest.raises(FedmoreError, match="could identify patients"):
        offer_of(table_of(tmp_path, [row | {"MRN": n} for n, row in enumerate(ROWS)]), ["mrn"])
    dated = [{"mrn": n, "age": 40 + n % 25, "seen": f"{1900 + n}-07-25"} for n in range(120)]
    with pytest.raises(FedmoreError, match=r"holds dates.*days from the start"):
        offer_of(table_of(tmp_path, dated), ["seen"])


def test_neither_a_split_nor_an_error_depends_on_the_jobs_columns(tmp_path):
    offer = offer_of(path := table_of(tmp_path, ROWS))
    tasks = [load_task({"task": "risk", "columns": name}) for name in ("age", "grade")]
    first, second = (task.scan_offered(path, offer) for task in tasks)
    assert [r.split for r in first.records] == [r.split for r in second.records]
    assert first.contents == second.contents
    table_of(tmp_path, [row | {"Admitted": "3 Jan 2020"} for row in ROWS])
    assert tasks[0].scan_offered(path, offer).contents == first.contents
    table_of(tmp_path, [ROWS[0] | {"Age": ">90"}, *ROWS[1:]])
    for task in tasks:
        with pytest.raises(FedmoreError, match="line 2: the age '>90' is not a number"):
            task.scan_offered(path, offer)
