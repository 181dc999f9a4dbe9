import io

import numpy as np
import pytest

from fedmore.errors import DamagedError
from fedmore.protocol.limits import CHUNK_BYTES
from fedmore.protocol.sealed import Sealed, add_words, identity

CHUNK_WORDS = CHUNK_BYTES // 4
WHOLE = b"".join(Sealed((b"receipt",), np.arange(4, dtype=np.uint32)).chunks())


def write(path, words):
    path.write_bytes(words.tobytes())
    return path


@pytest.mark.parametrize("size", [1, CHUNK_WORDS - 1, CHUNK_WORDS, CHUNK_WORDS + 1])
def test_files_add_modulo_2_32(tmp_path, size):
    words = np.random.default_rng(size).integers(2**32, size=(3, size), dtype=np.uint32)
    paths = [write(tmp_path / n, row) for n, row in zip("cab", words, strict=True)]
    total = io.BytesIO()
    add_words(paths, [b"c", b"a", b"b"], total)
    added = Sealed.from_bytes(total.getvalue())
    assert added.receipts == (b"a", b"b", b"c")
    assert np.array_equal(added.words, words.astype(np.int64).sum(0) % 2**32)


def test_updates_of_different_lengths_do_not_add(tmp_path):
    paths = [write(tmp_path / str(n), np.zeros(n, np.uint32)) for n in (2, 3)]
    with pytest.raises(DamagedError, match="differ in length"):
        add_words(paths, [b"a", b"b"], io.BytesIO())


def test_every_truncation_and_any_excess_is_refused():
    for content in [WHOLE[:end] for end in range(len(WHOLE))] + [WHOLE + b"\0"]:
        with pytest.raises(DamagedError):
            Sealed.from_bytes(content)


def test_identity_ignores_order_but_not_boundaries():
    assert identity([b"ab", b"c"]) == identity([b"c", b"ab"]) != identity([b"a", b"bc"])
