"""The sites' offers, as an operator reads them and holds a job against them."""

from collections import defaultdict
from collections.abc import Mapping

from fedmore.cli.options import as_options
from fedmore.cli.output import note, say
from fedmore.errors import FedmoreError
from fedmore.operator import Operator
from fedmore.protocol.offers import Offer, Offers, no_such_data_set
from fedmore.protocol.status import by_reason, list_sites
from tasks.registry import TASKS, resolve_settings
from tasks.settings import TaskSettings


def say_federation_offers(by_site: Mapping[str, Offers]) -> None:
    alike: dict[tuple[str, str], dict[str, Offer]] = defaultdict(dict)
    for site, offers in by_site.items():
        say(f"{site}:" if offers else f"{site} has announced no data set.")
        for name, offer in offers.items():
            say("\n".join(f"  {line}" for line in offer.describe(name)))
            alike[name, offer.task][site] = offer
    for (name, task), each in alike.items():
        settings = resolve_settings({"task": task}) if task in TASKS else None
        if settings and (values := settings.using_all_of(*each.values())):
            options = as_options(({"dataset": name} if name != task else {}) | values)
            say(f"\nWith all that the data set {name} has in common at {list_sites(list(each))}:")
            say(f"  fedmore job submit {task} {options}")
    if not by_site:
        say("No site has joined yet.")


def require_fitting_offers(operator: Operator, job: TaskSettings) -> None:
    """Before it is queued, so that a slip waits for no other job and costs no site a question."""
    by_site, misfits = operator.offers(), dict[str, str]()
    connected = (site for site, is_there in operator.sites().items() if is_there)
    # The offers of a site that is away may have changed, so it is left to answer for itself.
    for site in filter(job.admits, connected):
        offers = {n: offer for n, offer in by_site.get(site, {}).items() if offer.task == job.task}
        if job.dataset_name in offers:
            misfits |= {site: why} if (why := job.misfit(offers[job.dataset_name])) else {}
        elif offers:
            misfits[site] = no_such_data_set(job.dataset_name, offers)
    if misfits and len(set(filter(job.trains_at, by_site)) - misfits.keys()) < job.quorum:
        raise FedmoreError(
            f"Too few sites' offers fit the job for its quorum of {job.quorum}. "
            + by_reason(misfits),
            "'fedmore job offers' shows what each site offers.",
        )
    for site, reason in misfits.items():
        note(f"{site} will not take part: {reason}")
