"""What a file's name and folders say, where no table or header does."""

import re
from pathlib import Path

from tasks.dbt.data.names import VIEW_IN_FILE_NAME

_ROLE = re.compile(r"(.*?)(?:[\W_](full|mask)(?:[\W_]?\d+)?)?(?:\.[a-z]+(?:\.gz)?)?", re.IGNORECASE)


def stem_and_role(path: Path) -> tuple[str, str]:
    """The role is mask, full or nothing."""
    parts = _ROLE.fullmatch(path.name)
    return (parts[1], (parts[2] or "").casefold()) if parts else (path.name, "")


def patient_and_study(path: Path, root: Path) -> tuple[str, str]:
    """The patient ends at the first number in the path, and all but the view names the study.

    So a doubtful name merges patients, which cannot leak, and pairs no views of two of them.
    """
    folders = path.relative_to(root).parts[:-1] if path.is_relative_to(root) else ()
    folders = tuple(name for name in folders if not VIEW_IN_FILE_NAME.fullmatch(name))
    name = VIEW_IN_FILE_NAME.sub("", stem_and_role(path)[0]).strip(" _-.")
    numbered = (found[0] for part in (*folders, name) if (found := re.match(r"\D*\d+", part)))
    patient = next(numbered, name or path.absolute().parent.name)
    return patient, "/".join(filter(None, (*folders, name)))
