"""The deployed system, started on one machine. Read `run.py` first."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedmore.simulation.run import simulate

__all__ = ["simulate"]


def __getattr__(name: str) -> Any:
    # On demand, since a simulation's coordinator imports this package and must not load torch.
    if name != "simulate":
        raise AttributeError(name)
    from fedmore.simulation.run import simulate

    return simulate
