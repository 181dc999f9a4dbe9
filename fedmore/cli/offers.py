"""The sites' offers, as an operator reads them and holds a job against them."""

from collections import defaultdict
from collections.abc import Mapping

from fedmore.cli.options import as_options
from fedmore.cli.output import note, say
from fedmore.errors import FedmoreError
from fedmore.offers import Offers
from fedmore.operator import Operator
from tasks.registry import TASKS, resolve_settings
from tasks.settings import TaskSettings


def say_federation_offers(by_site: Mapping[str, Offers]) -> None:
    alike = defaultdict(list)
    for site, offers in by_site.items():
        say(f"{site}:" if offers else f"{site} has announced no data set.")
        for name, offer in offers.items():
            say("\n".join(f"  {line}" for line in offer.describe(name)))
            alike[name, offer.task].append(offer)
    for (name, task), each in alike.items():
        if task in TASKS and (values := resolve_settings({"task": task}).using_all_of(*each)):
            options = as_options(({"dataset": name} if name != task else {}) | values)
            say(f"\nWith all that the sites' {name} data sets have in common:")
            say(f"  fedmore job submit {task} {options}")
    if not by_site:
        say("No site has joined yet.")


def require_fitting_offers(operator: Operator, job: TaskSettings) -> None:
    """Before it is queued, so that a slip waits for no other job and costs no site a question."""
    by_site, misfits = operator.offers(), {}
    for site in filter(job.admits, by_site):
        offer = by_site[site].get(job.dataset_name)
        if offer and offer.task == job.task and (reason := job.misfit(offer)):
            misfits[site] = reason
    if misfits and len(set(filter(job.trains_at, by_site)) - misfits.keys()) < job.quorum:
        site = min(misfits)
        raise FedmoreError(
            f"Too few sites' offers fit the job for its quorum of {job.quorum}. "
            f"{site}: {misfits[site]}",
            "'fedmore job offers' shows what each site offers.",
        )
    for site, reason in misfits.items():
        note(f"{site} will not take part: {reason}")
