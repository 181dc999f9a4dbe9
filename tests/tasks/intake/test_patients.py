"""Who the patient of a row is."""

import gzip
import shutil
import zipfile

import numpy as np
import openpyxl
import pytest

from fedmore.errors import FedmoreError
from tasks.registry import load_task
from tasks.synthetic import write_synthetic_data
from tests.support.tables import cohort, patients_in, scanned, write

WHO = np.repeat(np.arange(1, 101), 3)


@pytest.mark.parametrize("name", ["Record ID", "patient_nbr", "USUBJID", "Person-ID"])
def test_a_known_name_needs_no_setting_and_predicts_nothing(tmp_path, name):
    path = write(tmp_path / "a.csv", cohort(**{name: WHO}))
    assert patients_in(path) == 100
    assert scanned(path)[0].settings.columns == ("age", "lactate", "sodium")
    with pytest.raises(FedmoreError, match="cannot predict"):
        scanned(path, columns=f"age,{name}")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Fallnummer", WHO * 7 + 3),
        ("患者编号", WHO),
        ("paziente", WHO),
        ("hasta", np.random.default_rng(0).permutation([f"H-{n:04}" for n in WHO])),
        ("dossier", np.random.default_rng(0).integers(10**8, 10**9, 101)[WHO]),
    ],
)
def test_an_identifier_under_another_name_is_asked_about(tmp_path, name, values):
    path = write(tmp_path / "a.csv", cohort(**{name: values}))
    with pytest.raises(FedmoreError, match=f"It may be patient={name.lower()}"):
        scanned(path)
    assert (patients_in(path, patient=name), patients_in(path, patient="none")) == (100, 300)
    assert scanned(path, patient=name)[0].settings.columns == ("age", "lactate", "sodium")


@pytest.mark.parametrize("name", ["age_at_index", "body_mass_index"])
def test_a_measurement_that_is_called_an_index_predicts(tmp_path, name):
    values = np.random.default_rng(1).normal(50, 12, 300).round()
    assert name in scanned(write(tmp_path / "a.csv", cohort(**{name: values})))[0].settings.columns


def test_three_pairs_of_alike_rows_among_many_are_not_asked_about(tmp_path):
    random, who = np.random.default_rng(0), [*range(127), 0, 1, 2]
    fixed = {f"lab_{n}": random.normal(size=127).round(2)[who] for n in range(12)}
    assert patients_in(write(tmp_path / "a.csv", cohort(130, **fixed))) == 130


def test_rows_that_repeat_most_of_their_cells_are_asked_about(tmp_path):
    random = np.random.default_rng(0)
    fixed = {f"lab_{n}": random.normal(size=101).round(2)[WHO] for n in range(12)}
    with pytest.raises(FedmoreError, match=r"repeat most of another's cells.*patient=COLUMN"):
        scanned(write(tmp_path / "a.csv", cohort(**fixed)))


@pytest.mark.parametrize("seed", range(8))
def test_ordinary_columns_raise_no_question(tmp_path, seed):
    random, rows = np.random.default_rng(seed), 40 * 2**seed
    more = {
        "ward": random.choice(list("ABCDEFGH"), rows),
        "days": random.geometric(0.1, rows),
        "platelets": random.lognormal(12.4, 0.3, rows).round(),
        "uric acid": random.integers(150, 500, rows),
    }
    path = write(tmp_path / "a.csv", cohort(rows, seed, **more))
    assert patients_in(path) == rows
    assert {"days", "platelets", "uric_acid"} <= set(scanned(path)[0].settings.columns)


@pytest.mark.parametrize("readers", [1, 2, 4])
@pytest.mark.parametrize("name", ["patient_id", "participant_id"])
def test_a_second_identifier_with_few_values_merges_nobody(tmp_path, name, readers):
    columns = {name: WHO, "subject": np.arange(300) % readers}
    assert patients_in(write(tmp_path / "a.csv", cohort(**columns))) == 100


def test_stays_of_one_person_are_joined_by_the_second_identifier(tmp_path):
    columns = {"patient_id": np.arange(300), "uniquepid": WHO}
    assert patients_in(write(tmp_path / "a.csv", cohort(**columns))) == 100


def test_one_identifier_spelled_in_several_ways_is_one_patient(tmp_path):
    forms = ("P-{:03}", "p{}", " P_{:03} ", "{:04}", "P{:03}_V2")
    names = [forms[index % 5].format(number) for index, number in enumerate(WHO)]
    assert patients_in(write(tmp_path / "a.csv", cohort(patient=names))) == 100


@pytest.mark.parametrize("stand_in", ["NA", "ANONYMOUS", "unknown", "?", "#REF!"])
def test_a_stand_in_is_not_a_name(tmp_path, stand_in):
    names = [stand_in if number % 2 else f"p{number}" for number in range(300)]
    assert patients_in(write(tmp_path / "a.csv", cohort(patient=names))) == 300


def test_rows_that_share_either_of_two_identifiers_are_one_patients(tmp_path):
    assert patients_in(write(tmp_path / "a.csv", cohort(subject_id=range(300), mrn=WHO))) == 100


def test_a_constant_identifier_is_refused(tmp_path):
    with pytest.raises(FedmoreError, match="300 of 300 rows the one patient '0'"):
        scanned(write(tmp_path / "a.csv", cohort(patient=[0] * 300)))


def test_merged_cells_count_for_each_of_their_rows_and_their_remains_are_refused(tmp_path):
    once = ["" if index % 3 else f"p{index}" for index in range(300)]
    columns = {"patient": once, "sex": [n and "fm"[len(n) % 2] for n in once], **cohort()}
    sheet = (book := openpyxl.Workbook()).active
    for row in (list(columns), *zip(*columns.values(), strict=True)):
        sheet.append(row)
    for line in range(2, 302, 3):
        sheet.merge_cells(f"A{line}:A{line + 2}")
    book.save(tmp_path / "a.xlsx")
    assert patients_in(tmp_path / "a.xlsx") == 100
    with pytest.raises(FedmoreError, match="line 3 has no patient, and seems to go on"):
        scanned(write(tmp_path / "a.csv", columns))


def test_a_copy_is_reported_however_it_was_saved(tmp_path):
    write(tmp_path / "a.csv", columns := cohort())
    write(tmp_path / "a (1).csv", {n: v[::-1] for n, v in reversed(columns.items())}, delimiter=";")
    write(tmp_path / "last year.csv", {name: values[:200] for name, values in columns.items()})
    catalogue = scanned(tmp_path)[1]
    assert {record.path.name for record in catalogue.records} == {"a.csv"}
    assert [entry.reason for entry in catalogue.skipped] == ["a copy of rows of a.csv"] * 2


def test_tables_that_overlap_are_refused(tmp_path):
    for name, rows in (("a.csv", slice(200)), ("b.csv", slice(100, 300))):
        write(tmp_path / name, {column: values[rows] for column, values in cohort().items()})
    with pytest.raises(FedmoreError, match="have 100 rows in common"):
        scanned(tmp_path)


def test_the_circulations_tables_follow_the_same_rules(tmp_path):
    write_synthetic_data(task := load_task({"task": "wbc"}), tmp_path, 30, seed=0)
    (table,) = tmp_path.glob("*.csv")
    shutil.copy(table, tmp_path / "copy of the table.csv")
    catalogue = task.scan(tmp_path)
    assert (len(catalogue.records), catalogue.skipped[0].reason[:6]) == (30, "a copy")


def test_a_packed_table_is_read_and_an_unrelated_one_passed_over(tmp_path):
    plain = write(tmp_path / "a.csv", cohort())
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.write(plain, "export/a.csv")
        archive.writestr("export/wards.csv", "ward,beds\nA,12\n")
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(plain.read_bytes()))
    assert patients_in(tmp_path / "export.zip") == patients_in(tmp_path / "b.csv.gz") == 300
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(plain.read_bytes())[:-8] + bytes(8))
    with pytest.raises(FedmoreError, match="cannot be unpacked: CRC"):
        scanned(tmp_path / "b.csv.gz")


def test_a_table_that_only_lacks_the_outcome_is_not_passed_over(tmp_path):
    write(tmp_path / "a.csv", cohort())
    write(tmp_path / "b.csv", {n.replace("label", "died"): v for n, v in cohort(seed=1).items()})
    with pytest.raises(FedmoreError, match=r"b\.csv has no header with the column label"):
        scanned(tmp_path)
