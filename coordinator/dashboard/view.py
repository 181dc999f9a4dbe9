"""What the dashboard shows at this moment."""

from coordinator import queries
from coordinator.parts import Parts
from coordinator.report.experiments import gather
from coordinator.report.pages import render
from fedmore.status import JobStatus


def current_view(parts: Parts, wanted: str) -> str:
    """With the job that is wanted, or else the one that is running, or else the last."""
    overview = queries.overview(parts)
    queue = [status for status in overview.jobs if not status.state.has_ended]
    jobs = queue + [status for status in reversed(overview.jobs) if status.state.has_ended]
    names = [status.job for status in jobs]
    chosen = wanted if wanted in names else next(iter(names), "")
    return render(
        "dashboard.html",
        sites=[
            (site, *_state(parts, site, connected, queue[0] if queue else None))
            for site, connected in overview.sites.items()
        ],
        jobs=jobs,
        chosen=chosen,
        experiment=gather([queries.job_record(parts, chosen)])[0] if chosen else None,
    )


def _state(parts: Parts, site: str, connected: bool, running: JobStatus | None) -> tuple[str, str]:
    if not connected:
        return "not connected", ""
    if running and (refusal := running.refusals.get(site)):
        return "declines", refusal.reason
    if running and running.job == parts.activity.job and site in parts.activity.awaited:
        return "working", "The job needs its answer to go on."
    return "connected", ""
