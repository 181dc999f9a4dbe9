"""What a site keeps of a slice, and what a training step takes from that."""

import torch
from numpy.random import Generator
from torch import Tensor

from tasks.base import Tensors
from tasks.ct.model.refinement import first_images
from tasks.ct.operators import dose
from tasks.ct.settings import CtSettings


def sample_of(image: Tensor, settings: CtSettings) -> Tensors:
    """With all that takes the projector, so that no step has to simulate a scan."""
    if not settings.learns_on_patches:
        return {"image": image, "clean": dose.line_integrals(image, settings.geometry)}
    sinogram = dose.scan(image, settings.geometry, settings.photons)[None]
    first = first_images(sinogram, settings.geometry, settings.photons, settings.cut_off)
    # Half precision is within a Hounsfield unit in soft tissue.
    return {"image": image, "first": first[0].half()}


def blank_sample_of(image: Tensor, settings: CtSettings) -> Tensors:
    """As large as `sample_of` gives, without the seconds that the projector takes."""
    if settings.learns_on_patches:
        return {"image": image, "first": torch.empty(4, *image.shape[1:], dtype=torch.half)}
    return {"image": image, "clean": torch.empty(1, settings.angles, settings.detectors)}


def scanned_afresh(sample: Tensors, photons: float, random: Generator) -> Tensors:
    """Turning or mirroring a slice only reorders its rays."""
    turns = int(random.integers(4))
    image = sample["image"].rot90(turns, (1, 2))
    clean = sample["clean"].roll(turns * sample["clean"].shape[1] // 4, 1)
    if random.random() < 0.5:
        image, clean = image.flip(2), clean.flip(1, 2).roll(1, 1)
    return {"image": image[None], "sinogram": dose.with_noise(clean, photons, random)[None]}


def cut_patches(sample: Tensors, settings: CtSettings, random: Generator) -> Tensors:
    """Turned and mirrored at random. One that would overhang is moved in, so corners are seen."""
    side, patches = min(settings.patch, settings.size), []
    image, first = sample["image"], sample["first"]
    middles = random.integers(settings.size, size=(settings.patches, 2))
    for top, left in (middles - side // 2).clip(0, settings.size - side):
        patch = torch.cat([x[:, top : top + side, left : left + side] for x in (image, first)])
        patch = patch.rot90(int(random.integers(4)), (1, 2))
        patches.append(patch.flip(2) if random.random() < 0.5 else patch)
    stacked = torch.stack(patches)
    return {"image": stacked[:, :1], "first": stacked[:, 1:]}
