"""What a site says when it cannot do as asked.

An exception's own text may hold paths, identifiers or values, so it stays in the site's log. Only
the messages chosen here, and those of `RefusalError`, leave the site.
"""

import traceback
from typing import NamedTuple

from fedmore.errors import Cause, DivergedError, RefusalError
from fedmore.protocol.messages import Refusal
from fedmore.protocol.rpc.connection import UnreachableError
from fedmore.system.allocator import is_out_of_memory
from fedmore.system.files import is_disk_full
from site_agent.storage.vault import DamagedVaultError

MOVED_ON = "The job has been cancelled, has ended, or has moved on from this round."


class Failure(NamedTuple):
    refusal: Refusal
    detail: str
    """This and the traceback are for the site's own log."""
    traceback: str


def failure_of(error: BaseException) -> Failure:
    cause, reason = _classify(error)
    detail, lines = str(error.__cause__ or error), traceback.format_exception(error)
    return Failure(Refusal(cause=cause, reason=reason), detail, "".join(lines))


def _classify(error: BaseException) -> tuple[Cause, str]:
    if isinstance(error, RefusalError):
        if isinstance(error.cause, Cause):
            return error.cause, str(error)
        return Cause.TRANSFER, f"The coordinator refused a transfer: {error}"
    if isinstance(error, DivergedError):
        # Which of the two it was, and in which tensor, would say more of the data.
        return Cause.DIVERGED, "Training diverged or left its range. Try a lower learning_rate."
    if isinstance(error, UnreachableError):
        return Cause.TRANSFER, "A transfer broke off."
    if isinstance(error, DamagedVaultError):
        return Cause.DATA, "The site's vault is damaged. Its log has the details."
    if is_disk_full(error):
        return Cause.DISK, "The site's disk is full."
    if is_out_of_memory(error):
        return Cause.MEMORY, "The site ran out of memory. Try a smaller batch_size."
    return Cause.ERROR, "The site met an unexpected error. Its log has the details."
