"""The tables. A change here needs a migration in `migrations/versions`."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import JSON, ForeignKey, ForeignKeyConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from fedmore.protocol.settings import Aggregate, JobSettings
from fedmore.protocol.status import JobKind, kind_of


class Base(DeclarativeBase):
    type_annotation_map = {  # noqa: RUF012 - SQLAlchemy's own convention
        dict[str, Any]: JSON(none_as_null=True),
        list[str]: JSON(none_as_null=True),
        list[int]: JSON(none_as_null=True),
    }


class CertificateRow(Base):
    """Every certificate issued to a member or an invitation. One that is not here gets nothing."""

    __tablename__ = "certificates"

    serial: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    role: Mapped[str]
    is_invitation: Mapped[bool]
    expires_at: Mapped[float]
    ended: Mapped[str | None]
    """Why it no longer counts: spent or revoked."""


class JobRow(Base):
    __tablename__ = "jobs"

    position: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    settings: Mapped[dict[str, Any]]
    submitted_by: Mapped[str]
    submitted_at: Mapped[float]
    state: Mapped[str]
    detail: Mapped[str] = mapped_column(default="")
    key_fingerprint: Mapped[str | None]
    synthetic: Mapped[bool] = mapped_column(default=False)
    test: Mapped[dict[str, Any] | None]
    repeated_round: Mapped[int] = mapped_column(default=0)
    """The furthest round whose aggregate sites have rejected."""
    repeats: Mapped[int] = mapped_column(default=0)
    evaluation: Mapped[dict[str, Any] | None]
    """If this is no training, what it evaluates. Its settings are then that job's."""
    contributors: Mapped[dict[str, Any] | None]
    intervals: Mapped[dict[str, Any] | None]
    best_round: Mapped[int | None]
    """By validation data."""
    tested_round: Mapped[int | None]
    runner_up: Mapped[int | None]
    """It stands in if the best round's aggregate is rejected."""
    lost_rounds: Mapped[list[int] | None]
    coverage: Mapped[dict[str, Any] | None]
    ranking: Mapped[dict[str, Any] | None]
    readers: Mapped[list[str] | None]
    """The sites that have trained or evaluated its model."""
    earlier_models: Mapped[list[int] | None]
    """The rounds that it had finished with when it was extended."""
    description: Mapped[dict[str, Any] | None]

    @property
    def kind(self) -> JobKind:
        return kind_of(self.settings, self.evaluation)

    def admits(self, site: str) -> bool:
        if self.evaluation:
            return site in (self.evaluation["sites"] or self.owed_the_model())
        return JobSettings.model_validate(self.settings).admits(site)

    def owed_the_model(self) -> set[str]:
        return {*(self.readers or ()), *self.settings.get("evaluation_sites", ())}

    def add_readers(self, sites: Iterable[str]) -> None:
        self.readers = sorted({*(self.readers or ()), *sites})

    def uses(self, job: str) -> bool:
        """Whether its sites need that job's aggregates."""
        return job == (
            self.evaluation["job"] if self.evaluation else self.settings.get("start_from")
        )


class RoundRow(Base):
    """A committed aggregate. Round 0 is the initial model."""

    __tablename__ = "rounds"

    job: Mapped[str] = mapped_column(ForeignKey("jobs.name"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    identity: Mapped[str]
    word_count: Mapped[int]
    sites: Mapped[list[str]]
    left_out: Mapped[dict[str, Any]]
    upload_bytes: Mapped[int]
    started_at: Mapped[float]
    closed_at: Mapped[float | None]
    """Set once any evaluation that is due has been done."""
    verified: Mapped[bool] = mapped_column(default=False)
    """Whether a site has opened it."""
    kept: Mapped[bool] = mapped_column(default=True)
    """Whether its file is still wanted."""
    validation: Mapped[dict[str, Any] | None]
    coverage: Mapped[dict[str, Any] | None]

    @property
    def aggregate(self) -> Aggregate:
        return Aggregate(round=self.number, identity=self.identity)


class ValidationRow(Base):
    """A round's validation figures, pooled and by site."""

    __tablename__ = "validations"
    __table_args__ = (
        ForeignKeyConstraint(["job", "round"], ["rounds.job", "rounds.number"], ondelete="CASCADE"),
    )

    job: Mapped[str] = mapped_column(primary_key=True)
    round: Mapped[int] = mapped_column(primary_key=True)
    result: Mapped[dict[str, Any]]


class ResultRow(Base):
    """How a job's model or a site's own did, or the subject of a later evaluation."""

    __tablename__ = "results"

    job: Mapped[str] = mapped_column(ForeignKey("jobs.name"), primary_key=True)
    model: Mapped[str] = mapped_column(primary_key=True)
    result: Mapped[dict[str, Any]]


class OfferRow(Base):
    __tablename__ = "offers"

    site: Mapped[str] = mapped_column(primary_key=True)
    offers: Mapped[dict[str, Any]]
