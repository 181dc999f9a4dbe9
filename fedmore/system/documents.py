"""Small JSON files that say what they are, and in which version of their format."""

import json
from pathlib import Path
from typing import ClassVar, Self

from fedmore.errors import FedmoreError, require_format
from fedmore.system.files import require_new_file, write_atomically
from fedmore.validation import Strict

_MAX_BYTES = 2**16


class VersionedDocument(Strict):
    description: ClassVar[str]
    format_version: ClassVar[int] = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES)
        try:
            fields = json.loads(content)
            if fields["fedmore"] == cls.description:
                require_format(
                    f"The {cls.description} {path}", fields["version"], cls.format_version
                )
                return cls.model_validate(fields["content"])
        except (ValueError, KeyError, TypeError):
            pass
        raise FedmoreError(
            f"{path} is not a fedmore {cls.description}, or is damaged.",
            "Check the name, or ask for the file again.",
        )

    def write(self, path: Path) -> None:
        require_new_file(path)
        fields = {
            "fedmore": self.description,
            "version": self.format_version,
            "content": self.model_dump(mode="json"),
        }
        write_atomically(path, json.dumps(fields, indent=2).encode() + b"\n")
