import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

from fedmore.errors import FedmoreError
from site_agent.training.encrypted import EncryptedModel
from site_agent.training.trainer import augmented, build_model
from tasks.angiography.data import filled_frames
from tasks.angiography.synthetic import draw_angiogram
from tasks.intake.images import read_frames
from tasks.registry import load_task
from tests.support.dicom import write_dicom
from tests.support.plain import bits, on_grid, train_plainly

TASK = load_task({"task": "angiography", "network": "thesis"})
FRAME = draw_angiogram("RCA", np.random.default_rng(0))


def picture(path, pixels):
    Image.fromarray(pixels).save(path)
    return path


def test_the_network_has_the_parameters_of_table_5_5():
    assert sum(parameter.numel() for parameter in TASK.build_model().parameters()) == 530_561


def test_the_rearranged_first_layers_compute_what_the_listed_layers_do():
    network, frames = TASK.build_model().double().eval(), torch.randn(2, 1, 256, 256).double()
    torch.nn.init.normal_(network[0].bias)
    fast, plain = network(frames), torch.nn.Sequential(*network)(frames)
    assert torch.allclose(fast, plain, rtol=0, atol=1e-12)
    gradients = (
        torch.autograd.grad(logits.sum(), network[0].weight)[0] for logits in (fast, plain)
    )
    assert torch.allclose(*gradients, rtol=0, atol=1e-12)


@pytest.mark.parametrize("network", ["resnet", "thesis"])
def test_it_trains_on_ciphertext_bit_for_bit(key, angiograms, network):
    task, random = load_task({"task": "angiography", "network": network}), np.random.default_rng(0)
    samples = [next(task.prepare(record)) for record in task.scan(angiograms).records[:12]]
    batches = [augmented(task, samples[i::3], random) for i in range(3)]
    weights = {name: on_grid(value) for name, value in build_model(task).state_dict().items()}
    trained = EncryptedModel(task, key, weights, torch.device("cpu"), seed=3).train(batches, 0.5)
    assert bits(trained) == bits(train_plainly(task, weights, batches, seed=3, progress=0.5))


@pytest.mark.parametrize(
    "save",
    [
        lambda to: picture(to / "rgb.png", np.dstack([FRAME] * 3)),
        lambda to: picture(to / "deep.tiff", FRAME.astype(np.uint16) * 200),
        lambda to: picture(to / "deep.png", FRAME.astype(np.uint16) * 200),
        lambda to: picture(to / "large.png", FRAME.repeat(2, 0).repeat(2, 1)),
        lambda to: write_dicom(to / "no-extension", FRAME),
        lambda to: write_dicom(to / "inverted.dcm", 255 - FRAME, "MONOCHROME1"),
        lambda to: write_dicom(to / "signed.dcm", FRAME.astype(np.int16) * 9 - 2000),
        lambda to: write_dicom(to / "slope.dcm", 255 - FRAME, RescaleSlope=-2, RescaleIntercept=9),
    ],
)
def test_one_frame_however_it_is_saved(tmp_path, save):
    expected = filled_frames(picture(tmp_path / "plain.png", FRAME), most=1)
    assert torch.allclose(filled_frames(save(tmp_path), most=1), expected, atol=4e-3)


def test_a_blank_image_is_refused(tmp_path):
    with pytest.raises(FedmoreError, match="blank"):
        filled_frames(picture(tmp_path / "blank.png", np.full((64, 64), 7, np.uint8)), most=1)


def test_the_filled_frame_of_a_synthetic_cine_is_chosen(tmp_path):
    empty = np.asarray(Image.fromarray(FRAME).resize((8, 8)).resize((256, 256)))
    cine = write_dicom(tmp_path / "cine.dcm", np.stack([empty, empty, FRAME, empty]))
    expected = filled_frames(picture(tmp_path / "plain.png", FRAME), most=1)
    assert torch.equal(filled_frames(cine, most=1), expected)


def test_the_empty_start_of_a_real_cine_is_passed_over(tmp_path, real_data):
    cine = real_data / "samples" / "angiography_cine.dcm"
    start = write_dicom(tmp_path / "start.dcm", np.stack(read_frames(cine)[:20]).astype(np.uint8))
    empty = filled_frames(start, most=20)
    assert not any(torch.equal(a, b) for a in filled_frames(cine, most=5) for b in empty)


def test_augmentation_is_the_affine_map_that_pytorch_would_make():
    frames, settings = torch.randn(3, 1, 256, 256).half(), TASK.settings
    found = TASK.augment_batch({"input": frames}, np.random.default_rng(0))["input"]
    right, down, turn, zoom = torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, (3, 4))).T
    pose = torch.polar(1 + zoom * settings.max_zoom, (turn * settings.max_rotation).deg2rad())
    shift = settings.max_shift / 128
    rows = pose.real, -pose.imag, right * shift, pose.imag, pose.real, down * shift
    grid = functional.affine_grid(torch.stack(rows, 1).view(3, 2, 3), frames.shape, False)
    expected = functional.grid_sample(frames.double(), grid, "bilinear", "border", False)
    assert (found - expected).abs().max() < 3e-3


def test_augmentation_never_mirrors():
    image = torch.zeros(1, 256, 256).half()
    image[..., :128] = 1
    random = np.random.default_rng(0)
    for _ in range(30):
        moved = augmented(TASK, [{"input": image}] * 2, random)["input"]
        assert moved[..., :64].min() == 1
        assert moved[..., -64:].max() == 0


@torch.no_grad()
def test_predictions_are_calibrated_and_another_kind_of_image_has_a_caution(tmp_path, angiograms):
    task = load_task({"task": "angiography"})
    model, records = build_model(task).eval(), task.scan(angiograms).records
    model.head.bias.fill_(9)

    def infer(inputs):
        return task.infer(model, inputs)

    blobs = np.kron(np.random.default_rng(0).integers(60, 200, (8, 8)), np.ones((32, 32)))
    paths = [
        picture(tmp_path / f"{i}.png", x.astype(np.uint8)) for i, x in enumerate((FRAME, blobs))
    ]
    assert next(task.predict(infer, paths))["probability"] > 0.99
    tuned = task.tune(infer, (next(task.prepare(record)) for record in records))
    model.load_state_dict(tuned, strict=False)
    usual, other = task.predict(infer, paths)
    assert usual["probability"] < 0.65, "it calls every frame RCA, and half of them are"
    assert usual["caution"] is None
    assert "unlike the images" in other["caution"]
