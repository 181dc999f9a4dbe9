"""The settings of a job that starts from an earlier one."""

import pytest

from fedmore.errors import FedmoreError
from tasks.registry import settings_for


@pytest.mark.parametrize(
    ("task", "earlier", "expected"),
    [
        ("ct", {"method": "unet", "size": 64}, {"method": "unet", "size": 64}),
        ("risk", {"target": "died", "rounds": 3}, {"target": "died", "rounds": 10}),
        (
            "dbt",
            {"preset": "full", "stage": "mammogram"},
            {"pixel_mm": 0.1, "patch": 1024, "stage": "dbt"},
        ),
    ],
)
def test_it_sees_its_data_as_the_earlier_one_did(task, earlier, expected):
    settings = settings_for({"task": task}, {"task": task, **earlier})
    assert settings.model_dump(include=set(expected)) == expected


def test_it_may_change_the_scale_but_not_the_network():
    assert settings_for({"task": "dbt", "pixel_mm": 2}, {"task": "dbt"}).pixel_mm == 2
    with pytest.raises(FedmoreError, match="earlier job has method = unet"):
        settings_for({"task": "ct", "method": "pd"}, {"task": "ct", "method": "unet"})
