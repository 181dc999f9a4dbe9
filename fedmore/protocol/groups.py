"""What a site and the coordinator say while a sum is gathered, inside one instruction."""

from enum import StrEnum

from pydantic import Field

from fedmore.protocol.limits import MAX_RECEIPT_BYTES, MAX_SITES, MAX_UPLOAD_BYTES
from fedmore.protocol.messages import Message


class Stage(StrEnum):
    """Of one ticket."""

    WAITING = "waiting"
    NAMED = "named"
    """Its group is named, and wants its words."""
    WHOLE = "whole"
    """All the members' words are there, and the group wants its receipt."""
    BROKEN = "broken"
    """A member has failed. The sum wants a new ticket."""
    OVER = "over"
    """The sum wants nothing more of this site."""


class Application(Message):
    """A site's place in a sum. It is sent again and again, and answered once there is news."""

    token: str = Field(max_length=64)
    """The instruction's."""
    ticket: bytes = Field(max_length=MAX_RECEIPT_BYTES)
    min_sites: int = Field(ge=1, le=MAX_SITES)
    layout: str = Field(max_length=64)
    """A digest of the tensors' names and shapes."""
    most_words: int = Field(ge=0, le=MAX_UPLOAD_BYTES // 4)
    known: Stage = Stage.WAITING
    receipt: bytes = Field(default=b"", max_length=MAX_RECEIPT_BYTES)


class Standing(Message):
    stage: Stage
    tickets: tuple[bytes, ...] = ()
    upload: str = ""
    """The name under which to upload."""
