"""A synthetic table at each site of a deployment, which has answered nothing yet."""

import csv
from contextlib import suppress

from fedmore.errors import RefusalError
from site_agent.storage.samples import Dataset
from tasks.registry import load_task
from tasks.synthetic import write_synthetic_data

SIZES = {"north": 503, "south": 451, "west": 412}
JOB = {
    "task": "risk",
    "rounds": 1,
    "columns": "age,cholesterol,sex,smoking,systolic",
    "categories": {"sex": "female,male", "smoking": "current,former,never"},
}


class Cohorts:
    def __init__(self, deployment, folder):
        self._deployment = deployment
        self._folder = folder
        self.rows = {}
        for seed, (site, size) in enumerate(SIZES.items()):
            write_synthetic_data(load_task({"task": "risk"}), folder / site, size, seed)
            self.rows[site] = list(csv.DictReader(self.path(site).open()))
            self.offer(site, self.rows[site])

    def path(self, site):
        return self._folder / site / "cohort.csv"

    def write(self, site, rows):
        with self.path(site).open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)

    def offer(self, site, rows, **options):
        self.write(site, rows)
        self.offer_file(site, self.path(site), **options)

    def offer_file(self, site, path, **options):
        for kind in ("questions", "snapshot", "approved"):
            for entry in self._deployment.folder.glob(f"{site}/vault/{kind}.*"):
                entry.unlink()
        self._deployment.configure(site, data={"risk": {"path": str(path), **options}})

    def submit(self, **settings):
        return self._deployment.submit(**JOB | settings)

    def run(self, **settings):
        """The job's status once it has ended, or once a site declines."""
        job = self.submit(**settings)
        status = self._deployment.wait_for(job, lambda s: s.state.has_ended or s.refusals)
        if status.refusals and not status.state.has_ended:
            with suppress(RefusalError):  # It may have failed since.
                self._deployment.operator.cancel(job)
        return status

    def samples(self, site, split):
        """Those of the site's last job."""
        dataset = Dataset(self._deployment.sites[site].vault, "samples.risk")
        return list(dataset.samples(split, range(dataset.count(split))))
