"""The site's Flower ClientApp. It is the only code that an instruction can reach."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedmore.audit import AuditLog
from fedmore.errors import Cause
from fedmore.protocol.envelope import unwrap, wrap
from fedmore.protocol.messages import (
    Evaluate,
    EvaluateLocal,
    Initialise,
    Instruction,
    Prepare,
    Publish,
    Reply,
    Summarise,
    Train,
    TrainAlone,
)
from fedmore.system.logs import Log
from site_agent.jobs.worker import Worker
from site_agent.metrics import SiteMetrics
from site_agent.policy.refusals import refusal_for
from site_agent.storage.samples import LostSamplesError

Kind = TypeVar("Kind", bound=Instruction)

_MOST_PACKS_MADE_AGAIN = 8
"""For one instruction. A disk that keeps on damaging them needs its administrator."""
_NOT_AUDITED = {"settings", "key_fingerprint", "token", "form", "totals"}


def build_client_app(worker: Worker, audit: AuditLog, log: Log, metrics: SiteMetrics) -> ClientApp:
    app = ClientApp()

    def with_sound_samples(work: Callable[[Kind], Reply], instruction: Kind) -> Reply:
        for _ in range(_MOST_PACKS_MADE_AGAIN):
            try:
                return work(instruction)
            except LostSamplesError as error:
                log.warning("preparing_again", job=instruction.job, detail=error.problem)
                worker.forget_samples()
        return work(instruction)

    def answer(kind: type[Kind], work: Callable[[Kind], Reply], message: Message) -> Reply:
        job = None
        try:
            instruction = kind.model_validate_json(unwrap(message))
            job = instruction.job
            details = instruction.model_dump(exclude=_NOT_AUDITED, exclude_none=True)
            audit.record("asked", action=kind.__name__.lower(), **details)
            reply = with_sound_samples(work, instruction)
        except Exception as error:
            refusal = refusal_for(error)
            report = log.exception if refusal.cause == Cause.ERROR else log.warning
            report("refused", job=job, cause=refusal.cause, detail=str(error.__cause__ or error))
            metrics.instructions.labels(refusal.cause).inc()
            with suppress(OSError):  # On a full disk the refusal must still get out.
                audit.record("refused", job=job, cause=refusal.cause, reason=refusal.reason)
            return refusal
        metrics.instructions.labels("done").inc()
        return reply

    def serve(kind: type[Kind], work: Callable[[Kind], Reply]) -> None:
        category, action = kind.message_type.split(".")

        def handle(message: Message, context: Context) -> Message:
            reply = answer(kind, work, message)
            return Message(wrap(reply.model_dump_json(), token=""), reply_to=message)

        getattr(app, category)(action)(handle)

    serve(Prepare, worker.prepare)
    serve(Initialise, worker.initialise)
    serve(Summarise, worker.summarise)
    serve(Train, worker.train)
    serve(Evaluate, worker.evaluate)
    serve(Publish, worker.publish)
    serve(TrainAlone, worker.train_alone)
    serve(EvaluateLocal, worker.evaluate_local)
    return app
