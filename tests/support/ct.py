from fedmore.protocol.settings import Aggregate
from site_agent.storage.models import ModelFile, Provenance
from site_agent.training.trainer import build_model
from tasks.registry import load_task

SMALL = {"task": "ct", "size": 32, "angles": 40, "detectors": 48, "iterations": 2, "width": 4}


def untrained_model(**settings):
    """With the default method, it gives FBP."""
    task = load_task({**SMALL, **settings})
    origin = Aggregate(round=1, identity="0" * 64)
    provenance = Provenance(
        job="job", settings=task.settings.as_given(), aggregate=origin, synthetic=True
    )
    return ModelFile(provenance, build_model(task).state_dict())
