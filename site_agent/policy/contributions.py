"""Which sums this site's update may join, and which sums it takes for a job's model."""

from collections.abc import Mapping, Sequence

from fedmore.errors import Cause, RefusalError, SealError
from fedmore.protocol.settings import Aggregate, JobSettings
from site_agent.seal.receipt import Contribution
from site_agent.settings import SiteSettings


def require_enough_to_train(patients: int, settings: SiteSettings) -> None:
    if patients < settings.min_samples:
        raise RefusalError(
            Cause.DATA,
            f"The site has fewer than {settings.min_samples} training patients (min_samples).",
        )


def require_another_round(parent: Aggregate, job: JobSettings) -> None:
    if parent.round >= job.rounds:
        raise RefusalError(Cause.SETTINGS, "The job's settings allow no more rounds.")


def require_cross_site(job: JobSettings) -> None:
    if not job.cross_site:
        raise RefusalError(Cause.SETTINGS, "This site is to train no model of its own in this job.")


def require_place(counts: Mapping[str, int], site: str, own: int, settings: SiteSettings) -> None:
    """`counts` are the invited sites' training samples, as each sealed them."""
    if counts.get(site) != own:
        raise RefusalError(Cause.STALE, "The site's sample count is not the one in the round.")
    if len(counts) < settings.min_sites:
        raise RefusalError(
            Cause.POLICY, f"The site requires {settings.min_sites} sites in a round (min_sites)."
        )


def require_jobs_sites(parts: Sequence[Contribution], job: JobSettings) -> None:
    """The administrator approved these settings, so the coordinator is held to them."""
    if len(parts) < job.quorum:
        raise SealError(f"it has {len(parts)} sites, and the job's quorum is {job.quorum}")
    if strangers := sorted(part.site for part in parts if not job.trains_at(part.site)):
        raise SealError(f"{strangers[0]} is in it, and is not one of the sites that train")
