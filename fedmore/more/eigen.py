"""The eigen engine: ordinary PyTorch code run on MORE ciphertext, without the key.

All ciphertexts under one key share their eigenvectors, and any function of them acts on each
eigenvalue alone (Vizitiu 2020, Algorithm 5.1). So the engine finds that basis once and runs the
program in each lane. It is not told which lane holds the message, and treats them all alike.

Results are returned unmixed: a cover lane trains on noise and may diverge, and mixing it back would
destroy the message. The key holder picks its lane with `Cipher.pick`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fedmore.more.ciphertext import Ciphertext, Encrypted, lane_projectors
from fedmore.more.randomness import RandomState

Tensors = dict[str, Tensor]

_ALIGNMENT = 64


class Program(Protocol):
    def build_model(self) -> nn.Module: ...

    def build_optimisers(self, model: nn.Module, progress: float) -> Sequence[Optimizer]: ...

    def train_step(
        self, model: nn.Module, optimisers: Sequence[Optimizer], batch: Tensors
    ) -> Tensor: ...

    def infer(self, model: nn.Module, inputs: Tensors) -> Tensors: ...


class DivergedError(ArithmeticError):
    """A lane's loss, weights or outputs are no longer finite."""


@dataclass(frozen=True)
class LaneResult:
    tensors: Tensors
    error: Exception | None

    def unwrap(self) -> Tensors:
        if self.error:
            raise self.error
        return self.tensors


class _Lane:
    def __init__(self, program: Program, weights: Tensors, seed: int, device: torch.device) -> None:
        with RandomState(seed, device).active():
            self.model = program.build_model().to(device)
        self.model.load_state_dict(weights)
        self.random = RandomState(seed, device)
        self.optimisers: Sequence[Optimizer] = ()
        # Kept on the device, so that a step does not wait for the GPU to learn how it went.
        self.total_loss = torch.zeros((), device=device)
        self.error: Exception | None = None

    def attempt(self, work: Callable[..., Tensors], *arguments: Tensors) -> LaneResult:
        """Run `work` unless the lane has failed. A failure stays in its lane."""
        if self.error is None:
            try:
                with self.random.active():
                    return LaneResult(work(self, *arguments), None)
            except Exception as error:
                self.error = error
        return LaneResult({}, self.error)


class EigenEngine:
    """One model in each lane. Lanes are listed by the probe's eigenvalues in rising order."""

    def __init__(
        self,
        program: Program,
        probe: Ciphertext,
        weights: Encrypted,
        seed: int,
        structure: Mapping[str, Tensor] = {},
    ) -> None:
        """`structure` is what MORE cannot hold, such as indices and masks. Each lane gets it."""
        device = probe.matrices.device
        eigenvalues, vectors = torch.linalg.eig(probe.matrices.cpu())
        basis = vectors.real[:, eigenvalues.real.argsort()]
        self._program = program
        self._structure = structure
        self._projectors = lane_projectors(basis, torch.linalg.inv(basis)).to(device)
        self._lanes = [
            _Lane(program, {**part, **structure}, seed, device) for part in self._split(weights)
        ]

    def begin_training(self, progress: float) -> None:
        """Give each lane fresh optimisers. `progress` is the share of the job already done."""
        for lane in self._lanes:
            lane.optimisers = self._program.build_optimisers(lane.model, progress)

    def train_step(self, batch: Encrypted) -> None:
        for lane, part in zip(self._lanes, self._split(batch), strict=True):
            lane.attempt(self._step, part)

    def weights(self) -> list[LaneResult]:
        return [
            _checked(
                lane.attempt(lambda lane: lane.model.state_dict()),
                lane.total_loss.isfinite(),
                self._structure,
            )
            for lane in self._lanes
        ]

    def infer(self, inputs: Encrypted) -> list[LaneResult]:
        parts = zip(self._lanes, self._split(inputs), strict=True)
        return [_checked(lane.attempt(self._infer, part)) for lane, part in parts]

    def _step(self, lane: _Lane, batch: Tensors) -> Tensors:
        model = lane.model if lane.model.training else lane.model.train()
        loss = self._program.train_step(model, lane.optimisers, batch)
        lane.total_loss += loss.detach().sum()
        return {}

    def _infer(self, lane: _Lane, inputs: Tensors) -> Tensors:
        with torch.no_grad():
            return self._program.infer(lane.model.eval(), inputs)

    def _split(self, encrypted: Encrypted) -> list[Tensors]:
        lanes = {name: value.project(self._projectors) for name, value in encrypted}
        # `.data` gives each lane its own version counter, so it may change its part in place.
        return [
            {name: _aligned(value[index].data) for name, value in lanes.items()}
            for index in range(len(self._projectors))
        ]


def _aligned(lane: Tensor) -> Tensor:
    """The CPU's kernels round by a tensor's alignment, and which lane is the message is chance."""
    return lane.clone() if lane.is_cpu and lane.data_ptr() % _ALIGNMENT else lane


def require_finite(tensors: Tensors) -> Tensors:
    return _checked(LaneResult(tensors, None)).unwrap()


def _checked(
    result: LaneResult, finite: Tensor | bool = True, structure: Mapping[str, Tensor] = {}
) -> LaneResult:
    def is_sound(name: str, tensor: Tensor) -> bool:
        if tensor.isfinite().all():
            return True
        return name in structure and tensor.cpu().allclose(structure[name].cpu(), 0, 0, True)

    if result.error or (finite and all(starmap(is_sound, result.tensors.items()))):
        return result
    return LaneResult({}, DivergedError("The model's values are no longer finite."))
