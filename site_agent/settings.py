"""A site's settings. The site decides: no job can override them."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from fedmore.address import HostPortOrOff
from fedmore.errors import FedmoreError
from fedmore.limits import MAX_SITES
from fedmore.operator import MemberSettings
from fedmore.validation import Strict
from tasks.registry import check_task_name


def _installed(task: str) -> str:
    try:
        return check_task_name(task)
    except FedmoreError as error:
        raise ValueError(str(error)) from None


def _device(name: str) -> str:
    kind, colon, index = name.partition(":")
    if name in {"auto", "cpu"} or (kind == "cuda" and (index.isdecimal() or not colon)):
        return name
    raise ValueError("write auto, cpu, cuda or cuda:N")


class DataSource(Strict):
    path: Path
    """The data. A relative path starts from the site's folder."""
    part: tuple[PositiveInt, PositiveInt] = (1, 1)
    """[i, n] uses the i-th of n even shares of the patients, as simulated sites do."""
    check_with: dict[str, Any] = Field(default_factory=dict)
    """Job settings that 'site check' assumes, such as a table's target, from 'site add --set'."""

    @model_validator(mode="after")
    def _part_exists(self) -> Self:
        if self.part[0] > self.part[1]:
            raise ValueError("in part = [i, n], i must not be more than n")
        return self


class SiteSettings(MemberSettings):
    min_samples: int = Field(default=10, ge=1)
    """The fewest samples that this site will train on, or report totals on."""
    min_sites: int = Field(default=3, ge=2, le=MAX_SITES)
    """The fewest sites that this site's update may be summed with, itself included. With 2, each
    of the two can work out the other's update."""
    require_approval: bool = False
    """Whether each job waits for 'fedmore site approve'."""
    device: Annotated[str, AfterValidator(str.lower), AfterValidator(_device)] = "auto"
    """Where to train: auto (a GPU if there is one), cpu, cuda or cuda:N."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """CPU threads for training. Left out, it is one for each core."""
    monitor: HostPortOrOff = "127.0.0.1:9481"
    """Where to serve /metrics and /health, as HOST:PORT, or off. It has no authentication."""
    data: dict[Annotated[str, AfterValidator(_installed)], DataSource] = Field(default_factory=dict)
    """A table [data.TASK] for each task that this site takes part in."""
