"""A breast's side and the view of it, as tables, file names and DICOM spell them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydicom import Dataset

from tasks.intake.images.dicom import frame_value

SIDES = {"l": "l", "left": "l", "r": "r", "right": "r"}
CODES = {"cc": "399162004", "mlo": "399368009"}

_PROJECTIONS = {
    **dict.fromkeys(("cc", "craniocaudal", "r10242", CODES["cc"]), "cc"),
    **dict.fromkeys(("mlo", "mediolateraloblique", "r10226", CODES["mlo"]), "mlo"),
}
_VIEW = re.compile(rf"({'|'.join(SIDES)})?({'|'.join(_PROJECTIONS)})(\d?)")
VIEW_IN_FILE_NAME = re.compile(
    r"(?<![a-z])(?:(?:left|right|l|r)[\W_]?)?(?:cc|mlo)\d?(?![a-z\d])", re.IGNORECASE
)


@dataclass(frozen=True)
class ViewName:
    side: str = ""
    """l or r, or empty if it is not known."""
    projection: str = ""
    """cc or mlo, or empty."""
    repeat: str = ""
    """The digit of a view that was taken again."""

    def __str__(self) -> str:
        return f"{self.side}{self.projection}{self.repeat}"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Such as lcc, 'R MLO', LEFT_CC, rmlo1 or CC."""
        plain = re.sub(r"[\W_]", "", text.casefold())
        if found := _VIEW.fullmatch(plain):
            return cls(SIDES.get(found[1], ""), _PROJECTIONS[found[2]], found[3])
        return cls(SIDES.get(plain, "")) if plain in {"", *SIDES} else None

    @classmethod
    def of_path(cls, path: Path) -> Self:
        """By the file's name, or by a folder that is called nothing else."""
        found = VIEW_IN_FILE_NAME.search(path.name) or VIEW_IN_FILE_NAME.fullmatch(path.parent.name)
        return (cls.parse(found[0]) if found else None) or cls()

    @classmethod
    def of_header(cls, header: Dataset) -> Self:
        tags = (
            frame_value(header, 0, "FrameAnatomySequence", "FrameLaterality"),
            header.get("ImageLaterality"),
            header.get("Laterality"),
        )
        codes = [item.get("CodeValue") for item in header.get("ViewCodeSequence", [])]
        views = (cls.parse(str(text)) for text in (*codes, header.get("ViewPosition")) if text)
        return cls(
            SIDES.get(str(next(filter(None, tags), "")).casefold(), ""),
            next((view.projection for view in views if view), ""),
        )

    def or_else(self, other: Self) -> Self:
        return type(self)(self.side or other.side, self.projection or other.projection, self.repeat)
