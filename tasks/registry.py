"""The installed tasks, by name. A task's code is imported only when it is used."""

from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from fedmore.errors import FedmoreError, suggest
from fedmore.validation import validate
from tasks.angiography.settings import AngiographySettings
from tasks.ct.settings import CtSettings
from tasks.dbt.settings import DbtSettings
from tasks.mnist.settings import MnistSettings
from tasks.risk.settings import RiskSettings
from tasks.settings import TaskSettings
from tasks.wbc.settings import WbcSettings

if TYPE_CHECKING:
    from tasks.base import Task


@dataclass(frozen=True)
class Entry:
    settings: type[TaskSettings]
    task_class: str


TASKS = {
    "angiography": Entry(AngiographySettings, "tasks.angiography.task:Angiography"),
    "ct": Entry(CtSettings, "tasks.ct.task:Ct"),
    "dbt": Entry(DbtSettings, "tasks.dbt.task:Dbt"),
    "mnist": Entry(MnistSettings, "tasks.mnist.task:Mnist"),
    "risk": Entry(RiskSettings, "tasks.risk.task:Risk"),
    "wbc": Entry(WbcSettings, "tasks.wbc.task:Wbc"),
}


def check_task_name(name: str) -> str:
    if name not in TASKS:
        raise FedmoreError(f"There is no task called {name!r:.60}.", suggest(name, TASKS))
    return name


def resolve_settings(values: Mapping[str, Any]) -> TaskSettings:
    """Check a job's settings against its task, and fill in the task's defaults."""
    entry = TASKS[check_task_name(values["task"])]
    settings = validate(entry.settings, values, "the job's settings")
    installed = entry.settings.model_fields["task_version"].default
    if settings.task_version != installed:
        raise FedmoreError(
            f"Version {settings.task_version} of the task {settings.task} is wanted, "
            f"and version {installed} is installed.",
            "Use the same release of fedmore everywhere.",
        )
    return settings


def continuing(earlier: Mapping[str, Any], values: Mapping[str, Any]) -> TaskSettings:
    """Settings for a job that starts from an earlier one, and so takes over its model's shape."""
    before = resolve_settings(earlier)
    if before.task != values["task"]:
        raise FedmoreError(f"The job to start from is one of the task {before.task}.")
    inherited = before.model_dump(mode="json", include=set(before.shape_the_model))
    settings = resolve_settings({**inherited, **values})
    settings.require_same_model(before)
    return settings


def load_task(values: Mapping[str, Any]) -> "Task[Any]":
    settings = resolve_settings(values)
    task: Task[Any] = resolve_name(TASKS[settings.task].task_class)(settings)
    return task
