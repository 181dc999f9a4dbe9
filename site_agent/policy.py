"""Whether this site takes part in what it is asked to do."""

from typing import Any

from fedmore.errors import FedmoreError
from fedmore.messages import Cause, Contribute, DeclinedError, Instruction, Train
from fedmore.settings import JobSettings
from site_agent.ledger import Ledger
from site_agent.settings import SiteSettings
from tasks.base import Task
from tasks.registry import find, is_installed, load_task


def admit(
    instruction: Instruction, settings: SiteSettings, ledger: Ledger, key_fingerprint: str
) -> Task[Any]:
    """The job's task, if the site may work on it. No data has been touched before this returns."""
    name = instruction.settings.get("task")
    if not isinstance(name, str) or not is_installed(name):
        raise DeclinedError(Cause.POLICY, "The site has not installed this task's package.")
    if name not in settings.data:
        raise DeclinedError(Cause.POLICY, "The site offers no data for this task.")
    _check_package(name, instruction.settings.get("package", ""))
    try:
        task = load_task(instruction.settings)
        task.settings.require_complete()
    except FedmoreError as error:
        # It speaks of the job's settings alone, which the coordinator has.
        raise DeclinedError(Cause.SETTINGS, str(error)) from None
    if instruction.key_fingerprint != key_fingerprint:
        raise DeclinedError(
            Cause.KEY,
            f"The site holds the shared key {key_fingerprint}, and the job's sites hold "
            f"{instruction.key_fingerprint:.16}. Give all sites one key with 'fedmore site rekey'.",
        )
    ledger.admit(instruction.job, task.settings)
    if settings.require_approval and not ledger.is_approved(instruction.job):
        raise DeclinedError(
            Cause.APPROVAL,
            f"The site's administrator has yet to run 'fedmore site approve {instruction.job}'.",
        )
    try:
        task.require_resources()
    except FedmoreError as error:
        raise DeclinedError(Cause.POLICY, str(error)) from None
    return task


def _check_package(task: str, wanted: object) -> None:
    try:
        installed = find(task).package
    except FedmoreError as error:
        reason = "The site cannot load this task's package. Its log has the details."
        raise DeclinedError(Cause.POLICY, reason) from error
    if installed != wanted:
        raise DeclinedError(
            Cause.POLICY,
            f"The job needs {wanted!s:.200}, and the site runs {installed}. "
            "Install the same version everywhere, and restart the agent.",
        )


def check_alone(settings: JobSettings, samples: int) -> None:
    if not (settings.cross_site and samples):
        raise DeclinedError(
            Cause.SETTINGS, "This site is to train no model of its own in this job."
        )


def check_samples(samples: int, settings: SiteSettings) -> None:
    if samples < settings.min_samples:
        raise DeclinedError(
            Cause.DATA,
            f"The site has fewer than {settings.min_samples} training samples (min_samples).",
        )


def check_round(instruction: Train, rounds: int) -> None:
    if instruction.parent.round >= rounds:
        raise DeclinedError(Cause.SETTINGS, "The job's settings allow no more rounds.")


def check_contribution(instruction: Contribute, samples: int, settings: SiteSettings) -> None:
    if instruction.samples != samples or samples > instruction.total:
        raise DeclinedError(Cause.STALE, "The site's sample count is not the one in the round.")
    if instruction.invited < settings.min_sites:
        raise DeclinedError(
            Cause.POLICY, f"The site requires {settings.min_sites} sites in a round (min_sites)."
        )
