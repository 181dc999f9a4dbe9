"""The sites' offers, as an operator reads them and holds a job against them."""

from collections import defaultdict
from collections.abc import Mapping

from fedmore.cli.options import as_options
from fedmore.cli.output import say
from fedmore.protocol.offers import Offer, Offers
from fedmore.protocol.status import list_sites
from tasks.registry import TASKS, resolve_settings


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
