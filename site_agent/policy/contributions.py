"""Which sums this site's update may join, and which sums it takes for a job's model."""

from collections.abc import Collection

from fedmore.errors import Cause, RefusalError
from fedmore.protocol.settings import Aggregate, JobSettings
from site_agent.seal.receipt import Kind
from site_agent.settings import SiteSettings

_FEWEST_OF_ALL = 3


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


def min_sites(settings: SiteSettings, job: JobSettings) -> int:
    if settings.min_sites != "all":
        return settings.min_sites
    # The operator names the sites, and must not get below the default that way.
    return max(len(set(filter(job.trains_at, job.sites))), _FEWEST_OF_ALL)


def require_named_sites(settings: SiteSettings, job: JobSettings) -> None:
    if settings.min_sites == "all" and not job.sites:
        raise RefusalError(
            Cause.POLICY,
            "The site joins only sums of all of a job's sites (min_sites). Name them in the job.",
        )


def objection_to(sites: Collection[str], job: JobSettings, kind: Kind) -> str | None:
    """The administrator approved these settings, so the coordinator is held to them."""
    if not kind.is_mean:
        return None
    if len(sites) < job.quorum:
        return f"it has {len(sites)} sites, and the job's quorum is {job.quorum}"
    if strangers := sorted(site for site in sites if not job.trains_at(site)):
        return f"{strangers[0]} is in it, and is not one of the sites that train"
    return None
