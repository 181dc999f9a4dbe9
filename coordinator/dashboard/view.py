"""What the dashboard shows at this moment."""

from coordinator.jobs.status import Status
from fedmore.protocol.status import JobStatus, Listing
from fedmore.report.experiments import gather
from fedmore.report.pages import render


def current_view(source: Status, wanted: str) -> str:
    """With the job that is wanted, or else the one that is running, or else the last."""
    overview = source.overview(Listing())
    queue = [status for status in overview.jobs if not status.state.has_ended]
    jobs = queue + [status for status in reversed(overview.jobs) if status.state.has_ended]
    names = [status.job for status in jobs]
    chosen = wanted if wanted in names else next(iter(names), "")
    return render(
        "dashboard.html",
        sites=[
            (site, *_state(source, site, connected, queue[0] if queue else None))
            for site, connected in overview.sites.items()
        ],
        jobs=jobs,
        chosen=chosen,
        experiment=gather([source.record(chosen)])[0] if chosen else None,
    )


def _state(
    source: Status, site: str, connected: bool, running: JobStatus | None
) -> tuple[str, str]:
    if not connected:
        return "not connected", ""
    if running and (refusal := running.refusals.get(site)):
        return "declines", refusal.reason
    if running and (activity := source.activities.get(running.job)) and site in activity.awaited:
        return "working", "The job needs its answer to go on."
    return "connected", ""
