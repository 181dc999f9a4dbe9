"""What users have stored must open in every later release. Never change a sample: add a version."""

import gzip
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torch import nn

from coordinator.store.database import Database
from coordinator.store.history import History
from coordinator.store.jobs import Jobs
from fedmore import audit
from fedmore.errors import FedmoreError
from fedmore.protocol.sealed import Sealed
from site_agent.home import SiteHome
from site_agent.predict import predict
from site_agent.seal.keyfile import KeyFile
from site_agent.seal.version1 import layout_of
from site_agent.storage.models import ModelFile
from site_agent.storage.samples import Dataset
from tasks.ct.study.store import Study
from tasks.registry import resolve_settings
from tests.support.sealing import open_sum


@pytest.fixture
def v1(tmp_path):
    return shutil.copytree(Path(__file__).with_name("v1"), tmp_path / "v1")


def newer(what):
    return pytest.raises(FedmoreError, match=f"{what}.* format version 9, and this fedmore reads")


def test_the_database(v1):
    database = Database(v1 / "state.db")
    (job,) = Jobs(database).named(Jobs(database).states())
    assert (job.state, job.settings["task"], job.test["accuracy"]) == (
        "finished",
        "angiography",
        0.75,
    )
    assert (job.tested_round, job.best_round, job.evaluation) == (1, 1, None)
    (first,) = History(database, job.name).page(0, 1)
    assert (first.number, first.validation["samples"]) == (1, 1)
    database.close()

    with closing(sqlite3.connect(v1 / "state.db")) as raw, raw:
        assert raw.execute("SELECT name, ended FROM certificates").fetchall() == [
            ("north", "revoked")
        ]
        raw.execute("UPDATE alembic_version SET version_num = '9'")
    with newer("The database"):
        Database(v1 / "state.db")


def test_an_aggregate(v1, key):
    content = (v1 / "aggregate.sealed").read_bytes()
    opened = open_sum(key, layout_of(nn.Linear(3, 1, bias=False), 8.0), Sealed.from_bytes(content))
    assert opened["weight"].tolist() == [[2, 0, 1]]
    with newer("The sealed data"):
        Sealed.from_bytes(content[:7] + b"\x09" + content[8:])


def test_a_vault_and_its_audit_log(v1, key):
    home = SiteHome(v1 / "site")
    assert home.shared_key().secret == key.secret
    entry = home.ledger.entry("job")
    assert (entry.highest.round, home.ledger.is_approved("job")) == (1, True)
    assert resolve_settings(entry.settings).digest() == entry.settings_digest
    model = ModelFile.from_bytes(home.vault.get("model.job"), "the sample")
    assert model.weights["weight"].tolist() == [2, 0, 1]
    (sample,) = Dataset(home.vault, "samples.angiography").samples("train", [0])
    assert sample["input"].tolist() == [0, 1, 2, 3]
    assert audit.verify(home.folder).entries == 2

    path = home.vault.path("shared-key")
    path.write_bytes(b"\x09" + path.read_bytes()[1:])
    with newer("The vault entry"):
        home.shared_key()


def test_a_key_file(v1, key):
    path = v1 / "key-file.json"
    assert KeyFile.read(path).unlock("aaaaa-bbbbb-ccccc-ddddd-eeeee").secret == key.secret
    path.write_text(path.read_text().replace('"version": 1', '"version": 9'))
    with newer("The key file"):
        KeyFile.read(path)


def test_an_exported_model(v1):
    content = gzip.decompress((v1 / "model.safetensors.gz").read_bytes())
    Image.fromarray(np.tri(256, dtype=np.uint8)).save(v1 / "frame.png")
    (row,) = predict(ModelFile.from_bytes(content, "The model"), [v1 / "frame.png"])
    assert (row["label"], row["probability"]) == ("RCA", pytest.approx(0.6318, abs=1e-4))
    with newer("The model"):
        ModelFile.from_bytes(content.replace(b'_format":"1"', b'_format":"9"'), "The model")


def test_a_reader_study(v1):
    study = Study(v1 / "study.db")
    assert list(study.summary()[0].values()) == ["a", "fbp", 1, 1, 2, 3]
    assert np.frombuffer(study.pixels("a", 0), "<i2").tolist() == [-1000, 0, 40, 3000]
    with closing(sqlite3.connect(v1 / "study.db")) as raw:
        raw.execute("PRAGMA user_version = 9")
    with newer("The reader study"):
        Study(v1 / "study.db")


def test_the_settings_of_a_simulated_site_with_skews(tmp_path):
    (tmp_path / "site.toml").write_text(
        'coordinator = "localhost:1"\n[data.risk]\npath = "data"\npart = [1, 3]\n'
        "label_skew = 0.1\nsize_skew = 3.0\nskew_seed = 4\n"
    )
    assert SiteHome(tmp_path).read_settings().data["risk"].part == (1, 3)
