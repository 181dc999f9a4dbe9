import shutil

import pytest
import torch

from fedmore.errors import FedmoreError
from site_agent.seal.keyfile import KeyFile, new_passphrase
from site_agent.storage.samples import Dataset
from site_agent.storage.vault import DamagedVaultError, Vault
from tasks.registry import load_task
from tasks.splits import even_part

TASK = load_task({"task": "angiography"})


@pytest.fixture
def vault(tmp_path):
    return Vault.create(tmp_path / "vault", tmp_path / "vault.key")


def test_an_entry_comes_back_and_is_not_stored_in_clear(vault):
    vault.put("entry", b"private words")
    assert vault.get("entry") == b"private words"
    assert b"private" not in vault.path("entry").read_bytes()
    assert vault.get("other") is None


def test_every_changed_byte_of_an_entry_is_noticed(vault):
    stored = vault.encrypt(b"private words", "entry")
    for index in range(len(stored)):
        with pytest.raises(DamagedVaultError):
            vault.decrypt(
                stored[:index] + bytes([stored[index] ^ 1]) + stored[index + 1 :], "entry"
            )


def test_one_entry_cannot_stand_in_for_another(vault):
    vault.put("approval.one", b"yes")
    shutil.copy(vault.path("approval.one"), vault.path("approval.two"))
    with pytest.raises(DamagedVaultError):
        vault.get("approval.two")


def test_samples_come_back_as_prepared_and_follow_their_source(vault, angiograms, tmp_path):
    data = shutil.copytree(angiograms, tmp_path / "data")
    catalogue = TASK.scan(data)
    record = next(record for record in catalogue.records if record.split == "train")

    def first_sample():
        return next(Dataset.prepare(vault, TASK, catalogue, str).samples("train", [0]))["input"]

    before = first_sample()
    assert torch.equal(before, next(TASK.prepare(record))["input"])
    stored = vault.path("samples.angiography").read_bytes()
    first_sample()
    assert vault.path("samples.angiography").read_bytes() == stored

    shutil.copy(catalogue.records[-1].path, record.path)
    assert not torch.equal(first_sample(), before)


def test_damaged_samples_are_refused_and_then_made_again(vault, angiograms):
    catalogue = even_part(TASK.scan(angiograms), 1, 10)
    dataset = Dataset.prepare(vault, TASK, catalogue, str)
    with vault.path("samples.angiography").open("r+b") as file:
        file.seek(100)
        file.write(bytes(400_000))
    everything = range(dataset.count("train"))
    with pytest.raises(DamagedVaultError):
        list(dataset.samples("train", everything))
    again = Dataset.prepare(vault, TASK, catalogue, str)
    assert len(list(again.samples("train", everything))) == catalogue.count("train")


def test_a_key_file_opens_with_its_passphrase_however_it_is_typed(key):
    passphrase = new_passphrase()
    locked = KeyFile.lock(key, passphrase)
    assert locked.unlock(f" {passphrase.upper().replace('-', ' ')}\n").secret == key.secret
    with pytest.raises(FedmoreError, match="does not open"):
        locked.unlock(new_passphrase())
