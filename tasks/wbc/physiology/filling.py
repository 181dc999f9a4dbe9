"""The mean pressures that fill the heart: in the lungs' veins (wedge), and in the right atrium."""

import numpy as np

from tasks.wbc.physiology.circulation import Array

_OF_DIASTOLIC = 0.9
"""Healthy adults have a wedge pressure of 8.0 mmHg and a pulmonary diastolic of 8.8 (Kovacs et al.
2009). It is also the highest share at which the model's lungs still drain."""
_LEVELS_OFF_MMHG = 45
"""A high diastolic pressure is more and more often due to the lungs' own vessels."""
_RIGHT_OF_LEFT = 0.5
_LOWEST_MMHG = (3.5, 2)
"""What it takes to drive the blood through the model's veins and valves."""


def usual_filling(pulmonary_diastolic: Array) -> Array:
    """Of the shape (patients, 2): the wedge pressure, and the right atrium's."""
    wedge = (
        _OF_DIASTOLIC * pulmonary_diastolic / np.hypot(1, pulmonary_diastolic / _LEVELS_OFF_MMHG)
    )
    return np.column_stack([wedge, _RIGHT_OF_LEFT * wedge])


def filling_pressures(pulmonary_diastolic: Array, measured: Array) -> tuple[Array, Array]:
    """The patient's, which are the usual ones where `measured` has NaN; and the model's nearest."""
    own = np.where(np.isnan(measured), usual_filling(pulmonary_diastolic), measured)
    held = np.maximum(own, _LOWEST_MMHG)
    held[:, 0] = np.minimum(held[:, 0], _OF_DIASTOLIC * pulmonary_diastolic)
    return own, held
