"""The default method, what a site keeps for it and for the others, and its scores."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from fedmore.totals import ReconstructionTotals
from site_agent.training.trainer import augmented, build_model
from tasks.base import Output
from tasks.ct.baselines import tv
from tasks.ct.model.refinement import first_images
from tasks.ct.operators import dose
from tasks.ct.operators.geometry import WATER
from tasks.ct.operators.projection import operator_norm, project
from tasks.ct.quality import psnr, soft_tissue_error
from tasks.ct.samples import cut_patches, sample_of, scanned_afresh
from tasks.ct.synthetic import draw_phantom
from tasks.inspection import inspect
from tasks.registry import load_task
from tests.support.ct import write_ct

VALUES = {"task": "ct", "size": 64, "angles": 120, "detectors": 128, "width": 8, "photons": 2000}
TASK = load_task(VALUES | {"patch": 32, "precision": "float32"})
SETTINGS, GEOMETRY = TASK.settings, TASK.settings.geometry


def phantom(seed, side=64):
    units = torch.from_numpy(draw_phantom(np.random.default_rng(seed))).float()
    return functional.adaptive_avg_pool2d(1 + units[None] / 1000, side)


@pytest.mark.parametrize("beam", ["fan", "parallel"])
def test_a_kept_sinogram_turns_and_mirrors_with_its_slice(beam):
    settings = load_task(VALUES | {"method": "pd", "beam": beam}).settings
    sample, random, seen = sample_of(phantom(0), settings), np.random.default_rng(0), set()
    for _ in range(40):
        step = scanned_afresh(sample, 1e12, random)
        seen.add(step["image"].numpy().tobytes())
        expected = dose.line_integrals(step["image"], settings.geometry)
        assert torch.allclose(step["sinogram"], expected, atol=1e-3)
    assert len(seen) == 8


@pytest.mark.parametrize("method", ["refine", "pd"])
def test_checking_data_gives_its_size_without_scanning_it(tmp_path, monkeypatch, method):
    task = load_task(VALUES | {"method": method})
    catalogue = task.scan(write_ct(tmp_path / "a.dcm").parent)
    (sample,) = task.prepare(catalogue.records[0])
    monkeypatch.delattr(dose, "project")
    assert inspect(task, catalogue).prepared_bytes == sum(x.nbytes for x in sample.values())


def test_a_patch_of_the_input_lies_where_its_target_does():
    image = torch.rand(1, 64, 64)
    sample = {"image": image, "first": image.expand(4, -1, -1)}
    patches = cut_patches(sample, SETTINGS, np.random.default_rng(0))
    assert patches["first"].shape == (SETTINGS.patches, 4, 32, 32)
    assert (patches["first"] == patches["image"]).all()


def test_the_measured_data_point_from_the_estimate_to_the_truth():
    image = phantom(0)[None]
    found = first_images(dose.scan(image, GEOMETRY, 1e6), GEOMETRY, 1e3, SETTINGS.cut_off)
    _, estimate, residual, _ = found.split(1, 1)
    assert psnr(estimate + residual / 2, image) > psnr(estimate, image) + 2


def test_the_noise_channel_follows_the_noise_that_fbp_has():
    clean, random = dose.line_integrals(phantom(0)[None], GEOMETRY), np.random.default_rng(0)
    scans = torch.cat([dose.with_noise(clean, 2000, random) for _ in range(30)])
    found = first_images(scans, GEOMETRY, 2000, SETTINGS.cut_off)
    assert np.corrcoef(found[:, 0].std(0).flatten(), found[0, 3].flatten())[0, 1] > 0.8


def test_what_it_learns_on_patches_improves_the_whole_slice_of_another_patient():
    samples = [sample_of(phantom(seed), SETTINGS) for seed in range(1, 7)]
    model, random = build_model(TASK), np.random.default_rng(0)
    sinograms, images = TASK.scanned([{"image": phantom(0)}])
    with torch.no_grad():
        before = psnr(model["generator"](sinograms), images)
    optimisers = TASK.build_optimisers(model, 0)
    for step in range(150):
        TASK.train_step(model, optimisers, augmented(TASK, samples[step % 3 :: 3], random))
    with torch.no_grad():
        assert psnr(model["generator"](sinograms), images) > before + 4


def test_any_size_and_any_values_give_a_finite_image():
    task = load_task(VALUES | {"size": 36})
    image = build_model(task)["generator"](200 * torch.randn(1, 1, 120, 128))
    assert image.shape == (1, 1, 36, 36)
    assert image.isfinite().all()


def test_tv_reaches_the_minimum_that_gradient_descent_does_not_improve():
    sinograms, weight = dose.scan(phantom(0)[None], GEOMETRY, 2000), 1e-3

    def objective(image):
        misfit = (project(image, GEOMETRY) - sinograms / WATER) / operator_norm(GEOMETRY)
        edges = sum((image - image.roll(-1, axis)).square() for axis in (2, 3))
        return misfit.square().sum() / 2 + weight * (edges + 1e-12).sqrt().sum()

    image = tv(sinograms, GEOMETRY, weight, settled=0.02).requires_grad_()
    ours, optimiser = objective(image).item(), torch.optim.Adam([image], 2e-4)
    for _ in range(200):
        optimiser.zero_grad()
        objective(image).backward()
        optimiser.step()
        image.data.clamp_(min=0)
        assert objective(image).item() > ours * 0.999
    assert objective(tv(sinograms, GEOMETRY, weight)).item() < ours * 1.01


def test_the_error_in_soft_tissue_leaves_out_air_and_bone_and_slices_without_any():
    true = torch.tensor([[0, 0.9, 1.05, 2], [0, 0, 2, 2]]).view(2, 1, 2, 2)
    errors = soft_tissue_error(true + torch.tensor([[0.5, 0.03], [-0.04, 0.5]]), true)
    assert errors.tolist() == pytest.approx([(2500 / 2) ** 0.5, np.nan], 1e-4, nan_ok=True)
    totals = ReconstructionTotals.count("model", [30, 32], [0.8, 0.9], 1, errors)
    assert totals.metrics()["soft_tissue_hu"] == pytest.approx(errors[0].item())
    assert "soft_tissue_hu" not in totals.figures(min_cell=2).metrics
    assert "soft_tissue_hu" not in totals.without(["soft_tissue_hu"]).metrics()


@pytest.mark.parametrize(("photons", "is_unlike"), [(200, True), (2000, False), (50_000, True)])
@torch.no_grad()
def test_a_sinogram_of_another_dose_has_a_caution(tmp_path, photons, is_unlike):
    sinogram, model = dose.scan(phantom(0), GEOMETRY, photons), build_model(TASK)
    assert dose.photons_in(sinogram) == pytest.approx(photons, rel=0.35)
    np.save(tmp_path / "scan.npy", sinogram)
    (row,) = TASK.predict(lambda x: TASK.infer(model, x), [tmp_path / "scan.npy"], Output(tmp_path))
    assert bool(row["caution"]) == is_unlike
