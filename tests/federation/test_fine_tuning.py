"""A model with large, frozen, tied and odd tensors, in a real federation."""

import pytest
import torch

from site_agent.training.trainer import initial_weights
from tasks.registry import load_task
from tests.support import fine_tuning
from tests.support.deployment import SITES, Deployment
from tests.support.plain import bits, largest_difference
from tests.support.strategies import datasets_of, federate_plainly

JOB = {
    "task": "fine-tuning",
    "rounds": 3,
    "learning_rate": 0.01,
    "evaluate_every": 0,
    "precision": "float32",
}
CONSTANT = ("body.weight", "body.bias", "chosen", "mask", "seed", "flags")


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, angiograms):
    folder = tmp_path_factory.mktemp("fine-tuning")
    with pytest.MonkeyPatch.context() as patch, Deployment(folder) as deployment:
        patch.syspath_prepend(package := fine_tuning.install(folder / "package"))
        deployment.packages = dict.fromkeys(SITES, package)
        deployment.add_sites(angiograms, "fine-tuning")
        deployment.start_sites()
        yield deployment


def constants(weights):
    return bits({name: weights[name] for name in CONSTANT})


@pytest.mark.parametrize("strategy", ["fedavg", "fedavgm", "fedadam", "scaffold"])
def test_only_the_head_is_uploaded_and_the_rest_comes_back_exactly(deployment, strategy):
    job = deployment.submit(**JOB, strategy=strategy)
    assert max(row.upload_bytes for row in deployment.finish(job).rounds) < 2000
    # A site that has nothing of the job needs round 0 as well as the last.
    deployment.sites["west"].vault.path(f"model.{job}").unlink()
    found, first = deployment.weights(job, "west"), initial_weights(load_task(JOB), 0)
    assert bits(found) == bits(deployment.weights(job, "north"))
    assert constants(found) == constants(first)
    assert torch.equal(found["first.weight"], found["second.weight"])
    for name in ("first.weight", "gain", "norm.running_mean", "norm.num_batches_tracked"):
        assert not torch.equal(found[name], first[name])


def test_it_is_the_plain_model_and_a_job_starts_from_it(deployment):
    deployment.finish(job := deployment.submit(**JOB))
    found, task = deployment.weights(job), load_task(JOB)
    plain = federate_plainly(task, datasets_of(deployment, task), [SITES] * 4)["north"]
    trained = ("first.weight", "head.weight", "gain", "norm.running_var")
    assert largest_difference(*({n: each[n] for n in trained} for each in (found, plain))) < 1e-4
    deployment.finish(later := deployment.submit(**JOB, start_from=job, local_epochs=0))
    assert constants(deployment.weights(later)) == constants(found)
