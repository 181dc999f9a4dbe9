"""A synthetic tomosynthesis volume of a real one's size, read and searched on ciphertext.

Settings may follow, as KEY=VALUE.
"""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.support.federation import peak_memory
from fedmore.cli.options import job_values
from fedmore.more.key import SharedKey
from fedmore.system import allocator
from site_agent.training.device import checked_device
from site_agent.training.encrypted import EncryptedModel
from site_agent.training.trainer import initial_weights
from tasks.dbt.data.entries import Entry
from tasks.dbt.data.names import ViewName
from tasks.dbt.synthetic.imaging import expose
from tasks.dbt.synthetic.tissue import Breast
from tasks.dbt.synthetic.writing import Acquisition, write_volume
from tasks.intake.images import resize
from tasks.registry import load_task

SLICES, ROWS, COLUMNS = 70, 2457, 1996
PIXEL_MM = 0.1


def write(path: Path) -> None:
    random = np.random.default_rng(0)
    phantom = expose(Breast.grow(random), 45, True, random).pixels.astype(np.float32)
    frames = (
        resize(phantom[index * len(phantom) // SLICES], ROWS, COLUMNS) for index in range(SLICES)
    )
    noisy = (
        (f * random.uniform(0.95, 1.05, f.shape)).clip(0, 1023).astype(np.uint16) for f in frames
    )
    write_volume(path, noisy, Acquisition("synthetic", "1", ViewName("l", "mlo"), 45, PIXEL_MM))


def main() -> None:
    allocator.keep_freed_memory()
    task = load_task(job_values("dbt", None, sys.argv[1:]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "volume.dcm")
        # In another process, so that making it does not count towards this one's memory.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write, (path,))
        began, size = time.perf_counter(), path.stat().st_size
        (sample,) = task.prepare(Entry(path, "synthetic").to_record())
    read = time.perf_counter()
    model = EncryptedModel(
        task, SharedKey.generate(), initial_weights(task, seed=0), checked_device("auto")
    )
    task.evaluate(model.infer, [sample])
    searched = "x".join(map(str, sample["image"].shape))
    print(
        f"{SLICES}x{ROWS}x{COLUMNS} in {size / 1e6:.0f} MB: read in {read - began:.0f} s, "
        f"searched as {searched} in {time.perf_counter() - read:.0f} s; "
        f"{peak_memory(psutil.Process()) / 1e9:.2f} GB at the peak"
    )


if __name__ == "__main__":
    main()
