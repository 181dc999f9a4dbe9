import shutil

import pytest

from fedmore.errors import FedmoreError
from site_agent.seal.keyfile import KeyFile, new_passphrase
from site_agent.storage.vault import DamagedVaultError, Vault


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


def test_the_check_names_every_damaged_entry_that_cannot_be_made_again(vault):
    for name in ("model.one", "seen.one", "job.one", "digests.risk", "samples.risk"):
        vault.put(name, b"content")
    assert vault.verify() == 3
    for name in ("model.one", "seen.one", "samples.risk"):
        vault.path(name).write_bytes(vault.path(name).read_bytes()[:-1])
    with pytest.raises(FedmoreError, match=r"opened: model\.one, seen\.one\. Restore"):
        vault.verify()


def test_a_key_file_opens_with_its_passphrase_however_it_is_typed(key):
    passphrase = new_passphrase()
    locked = KeyFile.lock(key, passphrase)
    assert locked.unlock(f" {passphrase.upper().replace('-', ' ')}\n").secret == key.secret
    with pytest.raises(FedmoreError, match="does not open"):
        locked.unlock(new_passphrase())
