"""Every task on a device that refuses to mix with the CPU, as a GPU does."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from tests.support import placement
from tests.support.small_tasks import TASKS


@pytest.fixture(scope="module")
def elsewhere():
    with ProcessPoolExecutor(1, get_context("spawn"), placement.start) as pool:
        yield lambda *call: pool.submit(*call).result()


def test_the_device_notices_a_tensor_that_was_left_on_the_cpu(elsewhere):
    with pytest.raises(RuntimeError, match="two devices"):
        elsewhere(placement.mix)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in TASKS),
        ("mnist", {"engine": "eigen"}),
        ("wbc", {"engine": "matrix"}),
        ("risk", {"engine": "eigen"}),
        *(("mnist", {"strategy": s}) for s in ("fedprox", "scaffold", "fedavgm", "fedadam")),
        ("ct pd", {"method": "pd-wgan"}),
    ],
    ids=str,
)
def test_a_round_and_its_evaluation_give_what_the_cpu_gives(elsewhere, tmp_path, name, settings):
    moved, apart, scores = elsewhere(placement.compare, name, settings, tmp_path)
    assert apart < moved / 20
    assert scores[0] == pytest.approx(scores[1], rel=0.01, abs=1e-4)
