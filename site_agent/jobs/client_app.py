"""The site's Flower ClientApp. It is the only code that an instruction can reach."""

from collections.abc import Callable
from contextlib import suppress

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from pydantic import BaseModel

from fedmore.errors import Cause
from fedmore.protocol.envelope import unwrap, wrap
from fedmore.protocol.messages import Instruction, Reply
from site_agent.jobs.host import Host
from site_agent.network.heartbeat import Heartbeat
from site_agent.policy.refusals import Failure, failure_of

_NOT_AUDITED = {"settings", "key_fingerprint", "beside", "token", "form", "totals", "sums"}


Work = Callable[[Instruction, Callable[[], bool]], Reply | Failure]


class _Company(BaseModel):
    beside: tuple[str, ...] = ()


def jobs_beside(message: Message) -> tuple[str, ...]:
    """Of an instruction of any kind. What is wrong with it is left for its answer to say."""
    try:
        return _Company.model_validate_json(unwrap(message)).beside
    except ValueError:
        return ()


def build_client_app(host: Host, work: Work, heartbeat: Heartbeat) -> ClientApp:
    app, audit = ClientApp(), host.home.audit

    def answer(kind: type[Instruction], message: Message) -> Reply:
        job = None
        try:
            instruction = kind.model_validate_json(unwrap(message))
            job = instruction.job
            details = instruction.model_dump(exclude=_NOT_AUDITED, exclude_none=True)
            audit.record("asked", action=kind.__name__.lower(), **details)
            outcome = work(instruction, heartbeat.watch(*instruction.turn))
        except Exception as error:
            outcome = failure_of(error)
        if isinstance(outcome, Failure):
            return refuse(job, outcome)
        host.metrics.instructions.labels("done").inc()
        return outcome

    def refuse(job: str | None, failure: Failure) -> Reply:
        cause, reason = failure.refusal.cause, failure.refusal.reason
        fields = {"job": job, "cause": cause, "detail": failure.detail}
        if cause == Cause.ERROR:
            host.log.error("refused", **fields, traceback=failure.traceback)
        else:
            host.log.warning("refused", **fields)
        host.metrics.instructions.labels(cause).inc()
        with suppress(OSError):  # On a full disk the refusal must still get out.
            audit.record("refused", job=job, cause=cause, reason=reason)
        return failure.refusal

    def serve(kind: type[Instruction]) -> None:
        category, action = kind.message_type.split(".")

        def handle(message: Message, context: Context) -> Message:
            reply = answer(kind, message)
            return Message(wrap(reply.model_dump_json(), token=""), reply_to=message)

        getattr(app, category)(action)(handle)

    for kind in Instruction.__subclasses__():
        serve(kind)
    return app
