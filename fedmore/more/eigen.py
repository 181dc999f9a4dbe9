"""The eigen engine: ordinary PyTorch code run on MORE ciphertext, without the key.

All ciphertexts under one key share their eigenvectors, and any function of them acts on each
eigenvalue alone (Vizitiu 2020, Algorithm 5.1). So the engine finds that basis once and runs the
program in each lane. It is not told which lane holds the message, and treats them all alike.

Results are returned unmixed: a cover lane trains on noise and may diverge, and mixing it back would
destroy the message. The key holder picks its lane with `Cipher.pick`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from fedmore.more.ciphertext import Ciphertext, Encrypted, projectors_of
from fedmore.more.program import Program, Run, Tensors, require_finite

_ALIGNMENT = 64


@dataclass(frozen=True)
class LaneResult:
    tensors: Tensors
    error: Exception | None

    def unwrap(self) -> Tensors:
        if self.error:
            raise self.error
        return self.tensors


class _Lane:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._error: Exception | None = None

    def step(self, batch: Tensors) -> None:
        self._error = self.attempt(Run.train_step, batch).error

    def attempt(self, work: Callable[[Run, Any], Tensors | None], argument: object) -> LaneResult:
        """Run `work` unless a step has failed. A failure stays in its lane."""
        if self._error:
            return LaneResult({}, self._error)
        try:
            return LaneResult(work(self.run, argument) or {}, None)
        except Exception as error:
            return LaneResult({}, error)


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
        self._structure = structure
        self._projectors = projectors_of(probe)
        self._lanes = [
            _Lane(Run(program, {**part, **structure}, seed, probe.matrices.device))
            for part in self._split(weights)
        ]

    def begin_training(self, progress: float) -> None:
        for lane in self._lanes:
            lane.run.begin_training(progress)

    def train_step(self, batch: Encrypted) -> None:
        for lane, part in zip(self._lanes, self._split(batch), strict=True):
            lane.step(part)

    def weights(self) -> list[LaneResult]:
        return [lane.attempt(Run.weights, self._structure) for lane in self._lanes]

    def infer(self, inputs: Encrypted) -> list[LaneResult]:
        parts = zip(self._lanes, self._split(inputs), strict=True)
        return [lane.attempt(_finite_outputs, part) for lane, part in parts]

    def _split(self, encrypted: Encrypted) -> list[Tensors]:
        lanes = {name: value.project(self._projectors) for name, value in encrypted}
        # `.data` gives each lane its own version counter, so it may change its part in place.
        return [
            {name: _aligned(value[index].data) for name, value in lanes.items()}
            for index in range(len(self._projectors))
        ]


def _finite_outputs(run: Run, inputs: Tensors) -> Tensors:
    return require_finite(run.infer(inputs))


def _aligned(lane: Tensor) -> Tensor:
    """The CPU's kernels round by a tensor's alignment, and which lane is the message is chance."""
    return lane.clone() if lane.is_cpu and lane.data_ptr() % _ALIGNMENT else lane
