"""Structured logs: one JSON object a line, in a rotating file and on standard error."""

import json
import logging
import sys
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

_FILE_BYTES = 5 * 2**20
_OLD_FILES = 3


class Log:
    """Events with named fields. It stays on its machine, so it may hold paths."""

    def __init__(self, path: Path, *, echo: bool = True) -> None:
        # A log that cannot be written, on a full disk for one, must not stop the work.
        logging.raiseExceptions = False
        self._logger = logging.Logger(path.stem)
        file = RotatingFileHandler(path, maxBytes=_FILE_BYTES, backupCount=_OLD_FILES)
        file.setFormatter(_JsonFormatter())
        self._logger.addHandler(file)
        if echo:
            console = logging.StreamHandler()
            console.setFormatter(_TextFormatter() if sys.stderr.isatty() else _JsonFormatter())
            self._logger.addHandler(console)

    def info(self, event: str, **fields: Any) -> None:
        self._logger.info(event, extra={"fields": fields})

    def warning(self, event: str, **fields: Any) -> None:
        self._logger.warning(event, extra={"fields": fields})

    def error(self, event: str, **fields: Any) -> None:
        self._logger.error(event, extra={"fields": fields})

    def exception(self, event: str, **fields: Any) -> None:
        self._logger.exception(event, extra={"fields": fields})


def read_log(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines(True) if line.endswith("\n")]


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.msg,
            **vars(record)["fields"],
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = " ".join(f"{name}={value!r}" for name, value in vars(record)["fields"].items())
        return f"{self.formatTime(record, '%H:%M:%S')} {record.msg} {fields}"
