import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from tasks.ct.operators import gpu, projection
from tasks.ct.operators.fbp import filtered_back_projection, hann_window
from tasks.ct.operators.geometry import WATER, Geometry
from tasks.ct.operators.projection import back_project, operator_norm, project

BEAMS = ("fan", "parallel")
geometries = st.builds(
    Geometry,
    st.sampled_from(BEAMS),
    st.integers(4, 40),
    st.integers(1, 12).map(lambda quarter: 4 * quarter),
    st.integers(3, 60),
    st.floats(10, 1000),
)


def noise(geometry, dtype=torch.float32):
    random = torch.Generator().manual_seed(0)
    shapes = (geometry.size,) * 2, (geometry.angles, geometry.detectors)
    return [torch.rand(2, *shape, generator=random, dtype=dtype) - 0.4 for shape in shapes]


def disc(geometry, x, y, radius):
    """With x to the right and y down, in millimetres, and edge pixels filled in part."""
    fine = (torch.arange(4 * geometry.size) + 0.5) * geometry.pixel_mm / 4 - geometry.field_mm / 2
    inside = torch.hypot(fine[None] - x, fine[:, None] - y) < radius
    return torch.nn.functional.avg_pool2d(inside[None].float(), 4)[0]


def chords(geometry, x, y, radius):
    angle = 2 * np.pi * np.arange(geometry.angles)[:, None] / geometry.angles
    offset = (np.arange(geometry.detectors) - (geometry.detectors - 1) / 2) * geometry.cell_mm
    sideways = x * np.cos(angle) - y * np.sin(angle)
    towards_source = x * np.sin(angle) + y * np.cos(angle)
    lean = offset / geometry.source_mm
    miss = (offset - sideways - lean * towards_source) / np.hypot(1, lean)
    return torch.from_numpy(2 * np.sqrt(np.maximum(radius**2 - miss**2, 0))).float()


def assert_adjoint(geometry):
    image, sinogram = noise(geometry)
    forward, back = project(image, geometry).double(), back_project(sinogram, geometry).double()
    scale = (forward * sinogram).abs().sum()
    assert abs((forward * sinogram).sum() - (image * back).sum()) <= 1e-6 * scale
    flat = project(image.abs(), geometry).double() * sinogram.abs()
    assert flat.sum() == pytest.approx(
        (image.abs() * back_project(sinogram.abs(), geometry)).double().sum().item(), rel=1e-5
    )


@given(geometries)
def test_the_adjoint_identity(geometry):
    assert_adjoint(geometry)


def test_the_adjoint_identity_at_the_full_size_on_two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert_adjoint(Geometry("fan", 512, 1000, 1000, 256))
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("beam", BEAMS)
def test_an_off_centre_disc_projects_to_its_chords(beam):
    geometry, place = Geometry(beam, 256, 64, 200, 256), (45, -25, 60)
    found, exact = project(disc(geometry, *place), geometry), chords(geometry, *place)
    assert (found - exact).norm() < 0.005 * exact.norm()
    assert torch.allclose(found[exact > 60], exact[exact > 60], rtol=0.01)


@pytest.mark.parametrize("beam", BEAMS)
@pytest.mark.parametrize("size", [(128, 120, 180), (256, 400, 500)], ids=["sparse", "dense"])
def test_fbp_of_exact_chords_returns_water_at_0_hu_and_in_its_place(beam, size):
    geometry, place = Geometry(beam, *size, 256), (45, -25, 60)
    image = filtered_back_projection(
        WATER * chords(geometry, *place), geometry, hann_window(geometry, 0.8)
    )
    units, core = 1000 * (image - 1), disc(geometry, 45, -25, 50) == 1
    assert abs(units[core].mean()) < 3
    assert units[core].abs().quantile(0.99) < 10
    assert abs(units[disc(geometry, -60, 40, 25) == 1].mean() + 1000) < 10
    body = disc(geometry, *place)
    for axis in (0, 1):
        errors = [(image - body.roll(shift, axis)).norm() for shift in (-1, 0, 1)]
        assert errors[1] < 0.7 * errors[0] == pytest.approx(0.7 * errors[2].item(), rel=0.05)


@pytest.mark.parametrize("by_depth", [False, True])
def test_first_and_second_gradients(by_depth):
    geometry = Geometry("fan", 5, 8, 6, 256)
    image, sinogram = (x.requires_grad_() for x in noise(geometry, torch.float64))
    assert torch.autograd.gradcheck(lambda x: project(x, geometry), image)
    assert torch.autograd.gradcheck(lambda y: back_project(y, geometry, by_depth), sinogram)
    assert torch.autograd.gradgradcheck(lambda x: project(x, geometry).square(), image)


def test_the_norm_is_the_largest_singular_value():
    geometry = Geometry("fan", 16, 12, 20, 256)
    matrix = project(torch.eye(256).view(256, 16, 16), geometry).flatten(1)
    assert operator_norm(geometry) == pytest.approx(
        torch.linalg.matrix_norm(matrix, 2).item(), rel=1e-3
    )


def all_three(geometry, image, sinogram):
    backs = (back_project(sinogram, geometry, by_depth) for by_depth in (False, True))
    return [result.cpu() for result in (project(image, geometry), *backs)]


@pytest.mark.parametrize("beam", BEAMS)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_gpu_kernels_match_the_compiled_ones(beam, device, monkeypatch):
    geometry = Geometry(beam, 33, 40, 50, 256)
    expected = all_three(geometry, *noise(geometry))
    monkeypatch.setattr(projection, "_kernels_for", lambda values: gpu)
    monkeypatch.setattr(gpu, "_STEPS_AT_ONCE", 5000)
    found = all_three(geometry, *(x.to(device) for x in noise(geometry)))
    for one, other in zip(found, expected, strict=True):
        assert torch.allclose(one, other, atol=1e-3)


def test_the_gpu_kernels_keep_their_tables_and_use_no_float64(monkeypatch):
    class Types(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **options or {})
            seen.add(getattr(result, "dtype", None))
            return result

    geometry, seen = Geometry("fan", 512, 8, 1000, 256), set()
    inputs = noise(geometry)
    expected = all_three(geometry, *inputs)
    monkeypatch.setattr(projection, "_kernels_for", lambda values: gpu)
    all_three(geometry, *inputs)
    monkeypatch.delattr(gpu, "trace_rays")
    with Types():
        found = all_three(geometry, *inputs)
    assert seen & {torch.float32, torch.float64} == {torch.float32}
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() < 1e-4 * other.norm()
