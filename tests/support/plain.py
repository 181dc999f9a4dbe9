"""Ordinary PyTorch, for encrypted paths to be compared with."""

from hashlib import sha256

import torch


def on_grid(tensor, step=2.0**-36):
    if not tensor.is_floating_point():
        return tensor
    return ((tensor.double() / step).round() * step + 0.0).to(tensor.dtype)


def train_plainly(task, weights, batches, seed, progress=0.0, device="cpu"):
    model = task.build_model().to(device)
    model.load_state_dict(weights)
    optimisers = task.build_optimisers(model, progress)
    torch.manual_seed(seed)
    for batch in batches:
        task.train_step(model, optimisers, {name: x.to(device) for name, x in batch.items()})
    return model.state_dict()


def weighted_mean(models, counts):
    return {
        name: sum(m[name].double() * n for m, n in zip(models, counts, strict=True)) / sum(counts)
        for name in models[0]
    }


def bits(tensors):
    """Digests, since pytest takes many minutes to show how two models' bytes differ."""
    return {name: sha256(value.cpu().numpy().tobytes()).digest() for name, value in tensors.items()}


def largest_difference(first, second):
    assert first.keys() == second.keys()
    return max((first[name].double() - second[name].double()).abs().max().item() for name in first)
