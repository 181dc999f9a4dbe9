"""A study's images and scores, in one SQLite file."""

import secrets
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedmore.errors import FedmoreError, require_format
from fedmore.system.files import require_new_file, write_atomically
from fedmore.validation import Strict

FORMAT_VERSION = 1
EVERYONE = "(all readers)"

_APPLICATION_ID = 0x464D5253
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE images (id INTEGER PRIMARY KEY, method TEXT, slice INTEGER, pixels BLOB);
CREATE TABLE readings (
    reader TEXT, position INTEGER, image INTEGER REFERENCES images,
    noise INTEGER, artefacts INTEGER, quality INTEGER,
    PRIMARY KEY (reader, position)
);
"""

Score = Annotated[int, Field(ge=1, le=5, strict=True)]


class Scores(Strict):
    noise: Score
    artefacts: Score
    quality: Score


class Study:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with self._transaction() as database:
                header = "SELECT * FROM pragma_application_id, pragma_user_version"
                kind, version = database.execute(header).fetchone()
        except sqlite3.DatabaseError:
            kind = version = None
        if kind != _APPLICATION_ID:
            raise FedmoreError(
                f"{path} is not a reader study.", "Make one with 'fedmore ct study new'."
            )
        require_format(f"The reader study {path}", version, FORMAT_VERSION)

    @classmethod
    def create(cls, path: Path, images: Mapping[str, NDArray[np.floating]]) -> Self:
        """`images` has each method's square slices, in Hounsfield units."""
        require_new_file(path)
        rows = [
            (method, index, pixels.round().clip(-1024, 2**15 - 1).astype("<i2").tobytes())
            for method, stack in images.items()
            for index, pixels in enumerate(stack)
        ]
        with closing(sqlite3.connect(":memory:")) as database:
            database.executescript(_SCHEMA)
            database.executemany(
                "INSERT INTO images (method, slice, pixels) VALUES (?, ?, ?)", rows
            )
            database.commit()
            write_atomically(path, database.serialize())
        return cls(path)

    def readers(self) -> list[str]:
        """Those who have scored a slice."""
        query = "SELECT DISTINCT reader FROM readings WHERE noise IS NOT NULL ORDER BY reader"
        with self._transaction() as database:
            return [row[0] for row in database.execute(query)]

    def progress(self, reader: str) -> list[Scores | None]:
        """A reader's scores in their own order, which is drawn when they first ask."""
        query = "SELECT noise, artefacts, quality FROM readings WHERE reader = ? ORDER BY position"
        with self._transaction() as database:
            if not database.execute(query, [reader]).fetchone():
                images = [row[0] for row in database.execute("SELECT id FROM images")]
                secrets.SystemRandom().shuffle(images)
                database.executemany(
                    "INSERT OR IGNORE INTO readings (reader, position, image) VALUES (?, ?, ?)",
                    [(reader, position, image) for position, image in enumerate(images)],
                )
            return [
                Scores(**row) if row["noise"] else None for row in database.execute(query, [reader])
            ]

    def pixels(self, reader: str, position: int) -> bytes | None:
        query = """SELECT pixels FROM readings JOIN images ON image = id
                   WHERE reader = ? AND position = ?"""
        with self._transaction() as database:
            row = database.execute(query, [reader, position]).fetchone()
        return bytes(row[0]) if row else None

    def record(self, reader: str, position: int, scores: Scores) -> bool:
        change = """UPDATE readings SET noise = :noise, artefacts = :artefacts, quality = :quality
                    WHERE reader = :reader AND position = :position"""
        with self._transaction() as database:
            values = {"reader": reader, "position": position, **scores.model_dump()}
            return database.execute(change, values).rowcount == 1

    def scores(self) -> list[dict[str, Any]]:
        """Slices and places in a reader's order count from 1."""
        query = """SELECT reader, position + 1 AS place, slice + 1 AS slice, method,
                          noise, artefacts, quality
                   FROM readings JOIN images ON image = id WHERE noise IS NOT NULL ORDER BY 1, 2"""
        with self._transaction() as database:
            return list(map(dict, database.execute(query)))

    def summary(self) -> list[dict[str, Any]]:
        """Mean scores by reader and method, then by method over all readings."""
        query = """SELECT coalesce(:everyone, reader) AS reader, method, count(*) AS images,
                          avg(noise) AS noise, avg(artefacts) AS artefacts, avg(quality) AS quality
                   FROM readings JOIN images ON image = id
                   WHERE noise IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2"""
        with self._transaction() as database:
            groups = (database.execute(query, {"everyone": name}) for name in (None, EVERYONE))
            return [dict(row) for rows in groups for row in rows]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        address = f"{self._path.absolute().as_uri()}?mode=rw"
        with closing(sqlite3.connect(address, uri=True)) as database, database:
            database.row_factory = sqlite3.Row
            database.execute("BEGIN IMMEDIATE")
            yield database
