"""A site's settings. The site decides: no job can override them."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from fedmore.address import HostPortOrOff
from fedmore.errors import FedmoreError
from fedmore.limits import MAX_SITES
from fedmore.operator import MemberSettings
from fedmore.validation import Name, Strict
from tasks.catalogue import Catalogue
from tasks.dealing import even_part, skewed_part
from tasks.registry import require_installed


def _device(name: str) -> str:
    kind, colon, index = name.partition(":")
    if name in {"auto", "cpu"} or (kind == "cuda" and (index.isdecimal() or not colon)):
        return name
    raise ValueError("write auto, cpu, cuda or cuda:N")


Concentration = Annotated[float, Field(ge=0.01, le=1e6)]


class DataSource(Strict):
    path: Path
    """The data. A relative path starts from the site's folder."""
    evaluate_only: bool = False
    """Whether this data is never trained on. All of it is then test data."""
    part: tuple[PositiveInt, PositiveInt] = (1, 1)
    """[i, n] uses the i-th of n even shares of the patients, as simulated sites do."""
    label_skew: Concentration | None = None
    """For simulated sites: makes the shares uneven in their labels, the more so the lower it is."""
    size_skew: Concentration | None = None
    """Likewise in their sizes."""
    skew_seed: int = Field(default=0, ge=0)
    """Fixes those shares."""
    check_with: dict[str, Any] = Field(default_factory=dict)
    """Job settings that 'site check' assumes, such as a table's target, from 'site add --set'."""

    @model_validator(mode="after")
    def _part_exists(self) -> Self:
        if self.part[0] > self.part[1]:
            raise ValueError("in part = [i, n], i must not be more than n")
        return self

    def share_of(self, catalogue: Catalogue) -> Catalogue:
        if self.label_skew or self.size_skew:
            return skewed_part(
                catalogue, *self.part, self.label_skew, self.size_skew, self.skew_seed
            )
        return even_part(catalogue, *self.part)


class SiteSettings(MemberSettings):
    min_samples: int = Field(default=10, ge=1)
    """The fewest samples that this site will train on, or report totals on."""
    min_sites: int = Field(default=3, ge=2, le=MAX_SITES)
    """The fewest sites that this site's update may be summed with, itself included. With 2, each
    of the two can work out the other's update."""
    require_approval: bool = False
    """Whether each job waits for 'fedmore site approve'."""
    share_local_model: bool = False
    """Whether a model trained on this site's data alone may go, sealed, to the job's other sites
    for cross-site evaluation. Not being averaged, it says more of this data than an aggregate."""
    device: Annotated[str, AfterValidator(str.lower), AfterValidator(_device)] = "auto"
    """Where to train: auto (a GPU if there is one), cpu, cuda or cuda:N."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """CPU threads for training. Left out, it is one for each core."""
    monitor: HostPortOrOff = "127.0.0.1:9481"
    """Where to serve /metrics and /health, as HOST:PORT, or off. It has no authentication."""
    data: dict[Name, DataSource] = Field(default_factory=dict)
    """A table [data.TASK] for each task that this site takes part in."""

    def require_tasks(self) -> None:
        """Not a validator: removing a package must not stop a running agent's other tasks."""
        for task in self.data:
            try:
                require_installed(task)
            except FedmoreError as error:
                raise FedmoreError(
                    f"[data.{task}] in site.toml: {error.problem}", error.hint
                ) from None
