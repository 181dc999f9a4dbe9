"""What Flower messages carry: instructions to sites, and their replies. Never any weights."""

from enum import StrEnum
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, TypeAdapter

from fedmore.errors import FedmoreError
from fedmore.limits import MAX_SITES
from fedmore.settings import Aggregate, Identity
from fedmore.totals import Totals
from fedmore.validation import Name, Strict

PROTOCOL = 2
"""Releases with the same number work together."""

Count = Annotated[int, Field(ge=1, le=2**40)]


def _one_plain_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:500]


class Instruction(Strict):
    message_type: ClassVar[str]

    job: Name
    settings: dict[str, Any]
    key_fingerprint: str
    """Of the shared key that the job's sites hold."""
    ticket: str = ""
    """Names this one request to this one site. An upload must quote it."""


class Prepare(Instruction):
    """Check the job against local policy, and fill the vault."""

    message_type = "query.prepare"

    to_train: bool = True
    """False for the evaluation of a job that has ended."""


class Initialise(Instruction):
    """Upload the model that all sites start from."""

    message_type = "train.initialise"


class Contribute(Instruction):
    """Upload this site's part of a weighted mean."""

    samples: Count
    """What the coordinator takes this site to have."""
    total: Count
    """The samples of all invited sites."""
    invited: int


class Summarise(Contribute):
    """In place of `Initialise`: the initial model, with statistics of this site's samples."""

    message_type = "train.summarise"


class Train(Contribute):
    """Train from `parent`, and upload an update for the round after it."""

    message_type = "train.update"

    parent: Aggregate


class Evaluate(Instruction):
    message_type = "evaluate.totals"

    aggregate: Aggregate
    split: Literal["validation", "test"]
    scheduled: bool = True
    """Whether the job itself has come to this, and no operator has asked for it later."""


class TrainAlone(Instruction):
    """Train and test a model on this site's data alone. With the site's consent, upload it."""

    message_type = "train.alone"

    next_round: int
    """What the coordinator's notices say for as long as this is wanted."""


class EvaluateLocal(Instruction):
    """Test the model that another site has trained alone."""

    message_type = "evaluate.local"

    author: Name
    identity: Identity


class Ready(Strict):
    kind: Literal["ready"] = "ready"
    samples: int = Field(ge=0, le=2**40)
    """To train on. It is 0 at a site that only evaluates."""
    min_sites: int = Field(ge=2, le=MAX_SITES)
    synthetic: bool
    needs_statistics: bool = False
    version: str = Field(default="", pattern=r"^[\w.+-]{0,32}$")


class Uploaded(Strict):
    kind: Literal["uploaded"] = "uploaded"


class Evaluated(Strict):
    kind: Literal["evaluated"] = "evaluated"
    totals: Totals | None
    """None where the site has too few samples to report on."""


class Cause(StrEnum):
    AGGREGATE = "aggregate"
    APPROVAL = "approval"
    DATA = "data"
    DISK = "disk"
    DIVERGED = "diverged"
    ERROR = "error"
    KEY = "key"
    MEMORY = "memory"
    OUT_OF_RANGE = "out_of_range"
    POLICY = "policy"
    SETTINGS = "settings"
    STALE = "stale"
    TRANSFER = "transfer"

    @property
    def is_final(self) -> bool:
        """Whether nothing done at the site could help, so that waiting has no point."""
        return self in {Cause.DIVERGED, Cause.OUT_OF_RANGE, Cause.SETTINGS}


class Refusal(Strict):
    kind: Literal["refusal"] = "refusal"
    cause: Cause
    reason: Annotated[str, AfterValidator(_one_plain_line)]


class DeclinedError(FedmoreError):
    """Its text goes to the coordinator. Put anything private in the exception that caused it."""

    def __init__(self, cause: Cause, reason: str) -> None:
        super().__init__(reason)
        self.cause = cause


Reply = Ready | Uploaded | Evaluated | Refusal
REPLY: TypeAdapter[Reply] = TypeAdapter(Annotated[Reply, Field(discriminator="kind")])
